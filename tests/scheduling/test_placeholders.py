from datetime import UTC, date, datetime

import pytest
from django.core.checks import run_checks

from jobs import Job, Schedule, tasklet
from jobs.models import JobExecution
from jobs.operations.refusals import BadParameters
from jobs.scheduling import schedules
from tests.support.defining import OPERATOR


@pytest.fixture(autouse=True)
def report(scheduler):
    class Report(Job, name="report"):
        day: date | None
        label: str = ""

        @tasklet()
        def note(self): ...

    scheduler.set_clock(datetime(2026, 1, 1, tzinfo=UTC))
    return Report


def daily(values):
    return schedules.create(OPERATOR, "report", "0 8 * * *", values=values)


@pytest.mark.parametrize(
    "text", ["{today-1}", "a-{today+1d:%Y}", "{ today }", "{Today-1}", "{today", "{today:}", "{today:YYYY}", "{now:%Q}"]
)
def test_what_begins_like_a_placeholder_is_never_launched_as_text(text):
    with pytest.raises(BadParameters, match=r"is not a placeholder|has no strftime layout"):
        daily(values={"label": text})


@pytest.mark.parametrize(
    ("text", "launched"),
    [
        ("{{today-1}}", "{today-1}"),
        ("{today:%-d%%}", "1%"),
        *((each, each) for each in ('{"today": 1}', "{a,b}", "x{3}")),
    ],
)
def test_other_braces_stay_text(scheduler, text, launched):
    daily(values={"label": text})
    scheduler.tick(datetime(2026, 1, 1, 8, tzinfo=UTC))

    assert JobExecution.objects.get().parameters["label"] == launched


@pytest.mark.parametrize("day", [1, 12, 20])
def test_a_value_that_some_firing_could_not_use_is_refused_on_whichever_day_it_is_saved(scheduler, day):
    scheduler.set_clock(datetime(2026, 1, day, tzinfo=UTC))

    with pytest.raises(BadParameters) as refused:
        daily(values={"day": "{today:%d/%m/%Y}"})

    assert list(refused.value.errors) == ["values.day"]
    daily(values={"day": "{today:%Y-%m-01}", "label": "{today:%d/%m/%Y}"})


def test_a_declared_value_that_some_firing_could_not_use_is_a_warning(report):
    report.schedules = [Schedule("@daily", values={"day": "{today:%d/%m/%Y}"})]

    (warning,) = run_checks(tags=["batch_schedules"])

    assert warning.msg.startswith("The schedule of report: The firing on ")
