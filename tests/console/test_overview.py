from datetime import timedelta

import pytest
from django.db.models.functions import Now

from jobs import Expect, InputFile, Job, Pipeline, chunked, tasklet
from jobs.alerts import alerts
from jobs.models import JobExecution, Process
from jobs.operations.launch import launch
from jobs.readers import CsvReader
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.console.support import signed_in, texts, words, work_off
from tests.support.defining import OPERATOR, Line
from tests.testapp.models.engine import Row


@pytest.fixture(autouse=True)
def _services(db):
    Process.objects.create(name="w", kind="worker", slots=2, queues=[""])
    Process.objects.create(name="s", kind="scheduler")


def listed(client, section="attention"):
    return texts(client.get("/"), f"//*[@id='{section}']//a[@class='name']")


def launch_late(**options):
    class Slow(Job, name="slow", **options):
        overdue_after = timedelta(minutes=20)

        @tasklet()
        def wait(self): ...

    late = launch(OPERATOR, "slow")
    JobExecution.objects.filter(pk=late.pk).update(created_at=Now() - timedelta(minutes=21))
    alerts.review()
    return late


def test_an_overdue_run_needs_attention_until_it_ends(as_viewer):
    timely, late = launch(OPERATOR, "uppercase_words"), launch_late()

    assert (listed(as_viewer), listed(as_viewer, "running")) == ([str(late)], [str(timely)])
    assert "1 thing needs attention" in words(as_viewer.get("/"))
    assert "It was launched over 20 min ago" in words(as_viewer.get("/"))
    work_off()
    assert listed(as_viewer) == []


def test_an_overdue_run_is_not_shown_to_those_who_may_not_see_its_job(as_viewer):
    late = launch_late(groups=["Payroll"])

    assert (listed(as_viewer), listed(signed_in("Viewer", "Payroll"))) == ([], [str(late)])


@pytest.mark.parametrize(
    ("key", "later_supplier", "is_overtaken"), [("id", "a", True), ("id", "b", False), (None, "a", False)]
)
def test_a_held_run_needs_attention_until_a_later_one_has_replaced_its_values(
    as_operator, csv_file, key, later_supplier, is_overtaken
):
    class Feed(Job, name="feed"):
        supplier: str
        source: InputFile

        @chunked(expect=Expect(at_least=2))
        def load(self):
            return Pipeline(
                reader=CsvReader(self.source, Line),
                processor=lambda line: {"id": line.number, "number": 0},
                writer=ModelWriter(Row, key=key),
            )

    run_job(Feed, {"supplier": "a", "source": csv_file([4, 5], "sunday.csv")})
    held = run_job(Feed, {"supplier": "a", "source": csv_file([1], "monday.csv")}).execution
    assert listed(as_operator) == [str(held)]

    later = run_job(Feed, {"supplier": later_supplier, "source": csv_file([2, 3], "tuesday.csv")}).execution

    assert listed(as_operator) == ([] if is_overtaken else [str(held)])
    assert ("No failure is waiting" in words(as_operator.get("/failures/"))) == is_overtaken
    page = words(as_operator.get(f"/executions/{held.pk}/"))
    assert (f"#{later.pk} has loaded newer values" in page, "Restart…" in page) == (is_overtaken, not is_overtaken)
