import csv
import io
from datetime import date

import pytest
from python_calamine import CalamineWorkbook

from batchadmin.examples import SAMPLES
from batchadmin.examples.models import Call, Customer, Order, Person, WebRequest
from jobs.operations.refusals import Refusal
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


def test_load_web_logs_loads_each_file_as_a_partition_and_sets_the_bad_chunk_aside():
    run = run_job("load_web_logs", {"folder": "sample", "date": "2008/01/01"})

    step = run.steps["load"]
    assert (run.status, step.partition_count, counts(step)) == ("COMPLETED", 3, (1_500, 1_400, 0, 100))
    assert {(skip.source, skip.line) for skip in run.skips} == {("web2.log", line) for line in range(201, 301)}
    assert WebRequest.objects.filter(batch_date=date(2008, 1, 1)).count() == 1_400


def test_expand_states_fails_midway_and_goes_on_in_the_corrected_file():
    run = run_job("expand_states", {"source": "sample"})
    assert run.error.startswith('orders.txt, line 482: state is "ZZ", which is not a known code.')
    assert Order.objects.count() == 450

    run = run.restart({"source": "sample:orders_corrected.txt"})

    line = (SAMPLES / "orders.txt").read_text().splitlines()[0]
    first = Order.objects.get(number="A-0000001")
    assert (run.status, Order.objects.count(), len(first.state) > 2) == ("COMPLETED", 1_000, True)
    assert (first.quantity, first.amount * 100) == (int(line[21:25]), int(line[25:]))


def test_monthly_billing_prices_every_call_once_and_reports_the_statements():
    run = run_job("monthly_billing", {"month": "2026/1"}, crash_after=4).restart()

    assert (run.status, run.steps["price_calls"].partition_count) == ("COMPLETED", 4)
    assert counts(run.steps["price_calls"]) == (20_000, 20_000, 0, 0)
    owed = sum(-(-call.seconds // 60) * (90 if call.abroad else 5) for call in Call.objects.all())
    _, *rows = (
        CalamineWorkbook.from_filelike(io.BytesIO(run.output("statements.xlsx")))
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert (len(rows), round(sum(total for _, _, total in rows) * 100)) == (400, owed)
    assert (run.steps["check_totals"].exit_code, len(run.output("unusual.csv").split()) > 1) == ("UNUSUAL", True)
    with pytest.raises(Refusal, match="already complete"):
        run_job("monthly_billing", {"month": "2026-01"})
