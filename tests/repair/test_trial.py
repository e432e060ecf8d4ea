"""A corrected record is tried as a replay would take it."""

import pytest

from jobs import BadRecord
from jobs.repair.trial import try_record
from jobs.writers import LogWriter
from tests.support.defining import OPERATOR, numbers, trace, traces
from tests.support.repairing import at_line, loader, run_job

pytestmark = pytest.mark.django_db(transaction=True)


def process(line):
    trace("called")
    if line.number == 13:
        raise BadRecord("Unlucky")
    return line if 100 // line.number != 50 else None


@pytest.mark.parametrize(
    ("number", "result", "fault"),
    [
        ("1", "written", ""),
        ("2", "filtered", ""),
        ("1.5", "refused", "not a whole number"),
        ("13", "refused", "Unlucky"),
        ("-1", "refused", "row_number_is_not_negative"),
        ("99999999999", "refused", "99999999999"),
        ("0", "refused", "A replay would fail. ZeroDivisionError"),
    ],
)
def test_it_goes_through_the_conversion_the_processor_and_the_table_and_nothing_is_kept(
    csv_file, number, result, fault
):
    run_job(loader(processor=process), {"source": csv_file(["x,t"])})

    trial = try_record(OPERATOR, at_line(2), {"number": number})

    assert (trial.result, fault in trial.fault) == (result, True)
    assert (numbers(), traces(), at_line(2).edits) == ([], [], None)


@pytest.mark.parametrize("options", [{"side_effects": True}, {"rate": 5}, {"writer": lambda _: LogWriter()}])
def test_a_step_with_effects_is_not_tried_and_the_record_is_not_called_valid(csv_file, options):
    calls = []
    run_job(loader(processor=calls.append, **options), {"source": csv_file(["x,t"])})

    assert (try_record(OPERATOR, at_line(2), {"number": "-1"}).result, calls) == ("converts", [])
