import csv
import io

import pytest

from batchadmin.examples.models import Customer, Person
from jobs.testing import run_job
from tests.support.defining import counts

pytestmark = pytest.mark.django_db


def test_people_etl_loads_its_sample_and_reports_the_ages():
    run = run_job("people_etl", {"source": "sample"})

    assert (run.status, counts(run.steps["load"])) == ("COMPLETED", (10_000, 9_994, 0, 6))
    assert [(skip.line, skip.field) for skip in run.skips[:4]] == [
        (1204, "age"),
        (3877, "age"),
        (4812, "email"),
        (6532, "age"),
    ]
    ages = list(csv.DictReader(io.StringIO(run.output("ages.csv").decode("utf-8-sig"))))
    assert sum(int(row["people"]) for row in ages) == Person.objects.count() == 9_994
    assert ages[0] == {"age": "18", "people": str(Person.objects.filter(age=18).count())}


def test_people_etls_damaged_sample_fails_midway_and_goes_on_with_a_higher_limit():
    run = run_job("people_etl", {"source": "sample:people_damaged.csv"})
    assert (run.status, Person.objects.count()) == ("FAILED", 3_000)

    run = run.restart(skip_limit=200)

    assert (run.status, counts(run.steps["load"]), Person.objects.count()) == (
        "COMPLETED",
        (5_000, 4_880, 0, 120),
        4_880,
    )


def test_import_customers_skips_bad_records_and_repeated_ids():
    run = run_job("import_customers", {"source": "sample"})

    assert (counts(run.steps["load"]), Customer.objects.count()) == ((2_000, 1_995, 0, 5), 1_995)
    assert "id is 1203, which already exists." in [skip.message for skip in run.skips]


def test_import_customers_keeps_only_the_given_country():
    step = run_job("import_customers", {"source": "sample", "country": "kenya"}).steps["load"]

    assert list(Customer.objects.values_list("country", flat=True).distinct()) == ["Kenya"]
    assert (step.written, step.filtered > 1_500) == (Customer.objects.count(), True)


def test_uppercase_words_writes_to_the_log():
    assert run_job("uppercase_words", {"words": "straße, two words"}).log == ["STRASSE", "TWO WORDS"]
