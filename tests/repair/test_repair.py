from functools import partial

import pytest

from jobs.models import AuditEntry, SkipCause
from jobs.operations.launch import launch
from jobs.operations.refusals import Forbidden, NotFound, Refusal
from jobs.repair import editing
from jobs.repair.corrections import apply_corrections
from jobs.repair.rejects import rejects_csv
from jobs.repair.rejects_workbook import rejects_workbook
from jobs.repair.replay import plan_replay, replay
from jobs.repair.selection import Seen, Selection
from jobs.repair.trial import try_record
from jobs.testing import run_execution, run_job
from tests.support.defining import OPERATOR, at_once, numbers
from tests.support.repairing import at_line, fix, fix_numbers, loader, member, replayed, states

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def run(csv_file):
    lines = ["x1,Léa", '"x""2",a\\b', "-3,number", "4,too,many", "x5,50% (net)"]
    return run_job(loader(groups=["Finance", "Viewer"]), {"source": csv_file(lines)})


def lines(selection):
    found = list(selection.records().order_by("id").values_list("line", flat=True))
    assert selection.count() == len(found)
    return found


def test_an_edit_keeps_the_original_and_typing_the_original_takes_it_back(run):
    fix(2, number="1")
    fix(2, text="Lea")
    assert (at_line(2).fields, at_line(2).edits) == ({"number": "x1", "text": "Léa"}, {"number": "1", "text": "Lea"})

    fix(2, number="x1", text="Léa")

    assert at_line(2).edits is None


def test_an_unknown_field_or_a_closed_record_cannot_be_edited(run):
    with pytest.raises(Refusal, match="no field named age"):
        fix(2, age="1")
    stale = at_line(2)
    editing.dismiss(OPERATOR, Selection(run.execution), "Test data")

    with pytest.raises(Refusal, match="already dismissed by operator"):
        editing.edit(OPERATOR, stale, {"number": "1"})


def test_a_field_is_set_in_all_matching_records_that_have_it(run):
    assert editing.set_field(OPERATOR, Selection(run.execution, field="number", chunk=1), "number", "7") == 2
    assert editing.set_field(OPERATOR, Selection(run.execution), "text", "a\0b") == 4

    assert [at_line(line).edits for line in (3, 5, 6)] == [{"number": "7", "text": "a\0b"}, None, {"text": "a\0b"}]


def test_a_dismissal_needs_a_reason_is_done_once_and_can_be_taken_back(run):
    chosen = Selection(run.execution, ids=[at_line(2).pk])
    with pytest.raises(Refusal, match="Say why"):
        editing.dismiss(OPERATOR, chosen, " ")

    outcomes = at_once([partial(editing.dismiss, OPERATOR, chosen, "Test data", seen=Seen(1))] * 3)

    assert sorted(getattr(each, "code", "done") for each in outcomes) == ["done", "no_records", "no_records"]
    assert (states()[:2], at_line(2).note, at_line(2).closed_by) == (["dismissed", "open"], "Test data", "operator")
    assert (editing.reopen(OPERATOR, chosen), states(), at_line(2).note) == (1, ["open"] * 5, "")


def test_records_that_a_live_replay_has_chosen_cannot_be_changed_but_others_can(run):
    live = replay(OPERATOR, Selection(run.execution, ids=[at_line(2).pk]), inline=True)
    everything = Selection(run.execution)

    for change in (
        partial(fix, 2, number="1"),
        partial(editing.set_field, OPERATOR, everything, "number", "1"),
        partial(editing.dismiss, OPERATOR, everything, "No"),
    ):
        with pytest.raises(Refusal, match=f"{live} is replaying this record"):
            change()
    fix(3, number="2")

    assert (at_line(2).edits, at_line(3).edits, states()) == (None, {"number": "2"}, ["open"] * 5)


def test_a_record_is_either_dismissed_or_written_when_operators_race(csv_file):
    run = run_job(loader(), {"source": csv_file([f"x{number},t" for number in range(12)])})
    fix_numbers()
    dismissals = [
        partial(editing.dismiss, OPERATOR, Selection(run.execution, chunk=chunk), "No") for chunk in (1, 3, 5)
    ]

    outcomes = at_once([*dismissals, partial(replayed, run)])

    assert all(isinstance(each, Refusal) for each in outcomes if isinstance(each, Exception))
    assert numbers() == [number for number, state in enumerate(states()) if state != "dismissed"]


def test_totals_stay_exact_when_records_are_dismissed_while_the_job_is_still_skipping(csv_file):
    source = csv_file(["x,t", "-1,t", "1,a,b"] * 20)
    loader(size=3)
    execution = launch(OPERATOR, "load", {"source": source}, inline=True)

    def dismiss_while_live():
        while execution.instance.executions.live().exists():
            if SkipCause.objects.filter(open__gt=0).exists():
                editing.dismiss(OPERATOR, Selection(execution), "No")

    finished, error = at_once([partial(run_execution, execution), dismiss_while_live])

    assert (error, finished.steps["load"].retries, len(states())) == (None, 0, 60)
    assert "dismissed" in states()


@pytest.mark.parametrize(
    ("text", "found"),
    [("LÉA", [2]), ('x"2', [3]), ("\\", [3]), ("number", [4]), ("% (", [6]), (".*", []), ('": "', []), ("fixed", [2])],
)
def test_search_looks_at_values_and_corrections_but_not_at_field_names(run, text, found):
    fix(2, text="Léa fixed")

    assert lines(Selection(run.execution, search=text)) == found


def test_filters_combine(run):
    fix(6, number="5")
    select = partial(Selection, run.execution)

    assert lines(select(cause=at_line(2).cause_id)) == [2, 3, 6]
    assert lines(select(cause=at_line(2).cause_id, chunk=1)) == [2, 3]
    assert (lines(select(corrected=True)), lines(select(step="other")), lines(select(ids=[]))) == ([6], [], [])


def test_every_operation_needs_its_permission_and_a_hidden_job_does_not_exist(run):
    selection, record = Selection(run.execution), at_line(2)
    operations = [
        lambda actor: editing.skipped_record(actor, record.pk),
        lambda actor: editing.edit(actor, record, {"number": "1"}),
        lambda actor: try_record(actor, record, {}),
        lambda actor: editing.set_field(actor, selection, "number", "1"),
        lambda actor: editing.dismiss(actor, selection, "No"),
        lambda actor: editing.reopen(actor, selection),
        lambda actor: rejects_csv(actor, selection),
        lambda actor: rejects_workbook(actor, selection),
        lambda actor: apply_corrections(actor, run.execution, None, "rejects.csv"),
        lambda actor: plan_replay(actor, selection),
        lambda actor: replay(actor, selection),
    ]

    for actor, refusal in ((member("vi", "Viewer"), Forbidden), (member("out", "Operator"), NotFound)):
        for operation in operations:
            with pytest.raises(refusal):
                operation(actor)


def test_the_audit_trail_says_what_was_done_without_any_value(run):
    fix(2, text="private")
    editing.set_field(OPERATOR, Selection(run.execution), "text", "private too")
    editing.dismiss(OPERATOR, Selection(run.execution), "Not ours")

    assert list(AuditEntry.objects.exclude(action="launch").order_by("id").values_list("action", "detail")) == [
        ("edit record", "rows.csv, line 2: text."),
        ("set field", "text, in 4 records."),
        ("dismiss records", "5 records. Not ours"),
    ]
