import random
from dataclasses import dataclass
from datetime import date
from functools import partial

import pytest

from jobs import BadRecord, InputFile, InputFolder, Job, Pipeline, Skip, by_file, chunked, param
from jobs.models import AuditEntry, JobExecution, SkippedRecord
from jobs.operations import control
from jobs.operations.refusals import Refusal
from jobs.operations.reports import report
from jobs.operations.restart import restart
from jobs.readers import CsvReader, QueryReader
from jobs.repair import editing
from jobs.repair.replay import replay
from jobs.repair.selection import Seen, Selection
from jobs.testing import run_execution
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line, RowWriter, at_once, counts, numbers
from tests.support.repairing import at_line, fix, fix_numbers, loader, replayed, run_job, states
from tests.testapp.models.engine import Owner, Pet, Row

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_corrected_record_goes_through_conversion_processor_and_writer_in_a_linked_execution(csv_file):
    run = run_job(loader(processor=lambda line: Line(line.number * 10, "")), {"source": csv_file([1, "two,t", 3])})
    fix(3, number=" 2 ")

    again = replayed(run)

    assert (again.status, counts(again.steps["load"]), numbers()) == ("COMPLETED", (1, 1, 0, 0), [10, 30, 20])
    assert (again.execution.original, again.execution.instance) == (run.execution, run.execution.instance)
    record = at_line(3)
    assert (record.state, record.closed_by, record.fields["number"]) == ("repaired", "operator", "two")
    assert (states(), report(OPERATOR, run.execution).open_skips) == (["repaired"], 0)
    assert AuditEntry.objects.get(action="replay").detail == f"1 record of {run.execution}."


def test_a_record_that_fails_again_stays_open_with_the_new_error_and_no_limit_applies(csv_file):
    run = run_job(loader(skip=Skip(limit=2)), {"source": csv_file([1, "two,t", "x,t"])})
    fix(3, number="-2")

    assert [counts(replayed(run).steps["load"]) for _ in range(2)] == [(2, 0, 0, 2)] * 2

    record = at_line(3)
    assert (record.phase, record.fields["number"], record.edits) == ("write", "two", {"number": "-2"})
    assert "two" not in record.message
    assert (record.cause != at_line(4).cause, states()) == (True, ["open", "open"])


def test_a_record_needs_no_edit_once_what_it_referred_to_exists(csv_file):
    job = loader(processor=lambda line: {"number": 1, "owner_id": line.number}, writer=lambda _: ModelWriter(Pet))
    run = run_job(job, {"source": csv_file([7])})
    Owner.objects.create(id=7)

    replayed(run)

    assert (Pet.objects.get().owner_id, states()) == (7, ["repaired"])


def test_only_the_chosen_records_are_replayed_and_a_filtered_one_is_closed_with_a_note(csv_file):
    job = loader(processor=lambda line: line if line.number else None)
    run = run_job(job, {"source": csv_file(["x0,t", "x1,t", "x2,t"])})
    fix_numbers()

    again = replayed(run, ids=[at_line(2).pk, at_line(4).pk])

    assert (counts(again.steps["load"]), numbers(), states()) == ((2, 1, 1, 0), [2], ["repaired", "open", "repaired"])
    assert at_line(2).note == "It was filtered out."


def test_a_line_that_could_not_be_split_is_corrected_as_text(csv_file):
    run = run_job(loader(), {"source": csv_file([1, "2,Lee, Ann"])})
    fix(3, **{"(text)": '2,"Lee, Ann"'})

    replayed(run)

    assert Row.objects.get(number=2).text == "Lee, Ann"


def test_a_correction_is_read_in_the_date_order_that_the_file_showed(tmp_path):
    @dataclass
    class Dated:
        day: date

    written = []
    (tmp_path / "days.csv").write_text("day\n03/04/2024\n31/01/2024\nsoon\n")
    run = run_job(loader(record=Dated, writer=lambda _: written.extend), {"source": tmp_path / "days.csv"})
    fix(4, day="01/02/2024")

    replayed(run)

    assert written[-1] == Dated(date(2024, 2, 1))


def test_a_chunk_that_was_set_aside_is_replayed_and_only_its_bad_record_stays_open(csv_file):
    job = loader(size=3, skip=Skip(limit=1, whole_chunk=True))
    run = run_job(job, {"source": csv_file([1, 2, 3, 4, "x5,t", 6])})

    replayed(run, chunk=2)

    assert (numbers(), states()) == ([1, 2, 3, 4, 6], ["repaired", "open", "repaired"])


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("chunks", [0, 1, 2])
def test_a_crash_in_mid_replay_loses_and_repeats_nothing(csv_file, chunks, atomic):
    run = run_job(loader(atomic=atomic), {"source": csv_file([f"x{number},t" for number in range(5)])})
    fix_numbers()

    crashed = replayed(run, crash_after=chunks)
    assert (crashed.status, states().count("repaired")) == ("FAILED", len(numbers()))
    finished = crashed.restart()

    assert (finished.status, counts(finished.steps["load"])) == ("COMPLETED", (5, 5, 0, 0))
    assert (numbers(), states()) == ([0, 1, 2, 3, 4], ["repaired"] * 5)


def test_of_several_operators_who_replay_at_once_one_wins(csv_file):
    run = run_job(loader(), {"source": csv_file(["x1,t", "x2,t", "x3,t"])})
    fix_numbers()

    outcomes = at_once([partial(replayed, run)] * 4)

    refusals = [each.code for each in outcomes if isinstance(each, Refusal)]
    assert (len(refusals), set(refusals) <= {"already_running", "no_records"}) == (3, True)
    assert (numbers(), states()) == ([1, 2, 3], ["repaired"] * 3)


def test_a_repeated_request_gives_the_same_replay(csv_file):
    selection = Selection(run_job(loader(), {"source": csv_file(["x,t"])}).execution)

    first = run_execution(replay(OPERATOR, selection, request_key="click", inline=True)).execution

    assert replay(OPERATOR, selection, request_key="click", inline=True) == first


def test_a_replay_is_refused_if_the_records_are_no_longer_as_many_as_were_confirmed(csv_file):
    run = run_job(loader(), {"source": csv_file(["x,t", "y,t"])})

    with pytest.raises(Refusal, match="changed from 1 to 2"):
        replay(OPERATOR, Selection(run.execution), seen=Seen(1))

    assert JobExecution.objects.count() == 1


def test_a_bug_fails_the_replay_and_a_new_replay_takes_its_place(csv_file):
    job = loader(size=1, processor=lambda line: Line(6 // line.number, ""))
    run = run_job(job, {"source": csv_file(["x1,t", "x0,t"])})
    fix_numbers()
    failed = replayed(run)
    assert failed.error.startswith("rows.csv, line 3: ZeroDivisionError")
    fix(3, number="2")

    assert replayed(run).status == "COMPLETED"

    failed.execution.refresh_from_db()
    assert (failed.status, numbers(), states()) == ("ABANDONED", [6, 3], ["repaired"] * 2)
    assert failed.execution.instance.outcome == "COMPLETED"


def test_records_of_a_failed_run_can_be_replayed_and_its_restart_does_not_load_them_again(csv_file):
    run = run_job(loader(skip=Skip(limit=1)), {"source": csv_file([1, "x2,t", "x3,t", 4])})
    fix_numbers()

    assert (run.status, replayed(run).status) == ("FAILED", "COMPLETED")
    finished = run.restart({"source": csv_file([1, 2, 3, 4])})

    assert (finished.status, numbers(), states()) == ("COMPLETED", [1, 2, 3, 4], ["repaired"])


def test_what_a_restarts_corrected_file_holds_for_skipped_lines_is_replayed(csv_file):
    run = run_job(loader(skip=Skip(limit=2)), {"source": csv_file(["x1,t", "2,a,b", "x3,t"])})
    stopped = replayed(run, stop_after=0)

    finished = run.restart({"source": csv_file([1, 2, 3])})
    replayed(finished)

    stopped.execution.refresh_from_db()
    assert (stopped.status, numbers()) == ("ABANDONED", [3, 1, 2])


def test_records_of_an_abandoned_run_can_be_replayed_and_it_stays_abandoned(csv_file):
    run = run_job(loader(skip=Skip(limit=1)), {"source": csv_file([1, "x2,t", "x3,t"])})
    control.abandon(OPERATOR, run.execution)
    fix_numbers()

    instance = replayed(run).execution.instance

    instance.refresh_from_db()
    assert (numbers(), instance.outcome) == ([1, 2], "ABANDONED")


def test_only_the_partitions_with_chosen_records_run_each_with_its_own_file(csv_file):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(size=1, skip=Skip(limit=3), partitions=by_file("folder"), max_parallel=1)
        def load(self):
            named = lambda line: Line(line.number, self.partition.name)  # noqa: E731
            return Pipeline(reader=CsvReader(self.partition, Line), processor=named, writer=ModelWriter(Row))

    csv_file([2], "in/b.csv"), csv_file(["x3,t", "x4,t"], "in/c.csv")
    run = run_job(Load, {"folder": csv_file(["x1,t"], "in/a.csv").parent})
    fix_numbers()

    again = replayed(run, crash_after=2).restart()

    assert (counts(again.steps["load"]), again.steps["load"].partition_count) == ((3, 3, 0, 0), 2)
    written = list(Row.objects.order_by("id").values_list("number", "text"))
    assert written == [(2, "b.csv"), (1, "a.csv"), (3, "c.csv"), (4, "c.csv")]


def test_records_from_several_files_keep_their_places(csv_file):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked(skip=Skip(limit=3))
        def load(self):
            return Pipeline(reader=CsvReader(self.folder, Line), writer=ModelWriter(Row))

    csv_file([2, "x3,t"], "in/b.csv")
    run = run_job(Load, {"folder": csv_file(["x1,t"], "in/a.csv").parent})
    fix_numbers()

    entries = replayed(run).steps["load"].chunk_entries.order_by("number")

    assert (numbers(), list(entries.values_list("source", "first_line"))) == ([2, 1, 3], [("a.csv", 2), ("b.csv", 3)])


def test_an_iterables_record_keeps_its_type_and_its_key_for_outside_systems():
    calls = []

    def send(chunk):
        calls.extend(zip(chunk.record_keys, chunk, strict=True))
        return {index: BadRecord("Refused") for index, line in enumerate(chunk) if line.number < 0}

    class Send(Job, name="send"):
        @chunked(size=2, skip=Skip(limit=1))
        def send(self):
            return Pipeline(reader=(Line(number, "t") for number in (1, 2, -3, 4)), writer=send)

    run = run_job(Send)
    fix(3, number="3")

    replayed(run)

    assert calls[4:] == [(calls[2][0], Line(3, "t"))]


def test_a_querys_record_is_replayed_as_its_row_is_now_with_the_edits_over_it():
    def checked(row):
        if row.text != "good":
            raise BadRecord("Not good")
        return {"id": row.number}

    class Copy(Job, name="copy"):
        @chunked(skip=Skip(limit=3))
        def copy(self):
            return Pipeline(reader=QueryReader(Row.objects.all()), processor=checked, writer=ModelWriter(Owner))

    Row.objects.bulk_create(Row(number=number, text="bad") for number in (1, 2, 3))
    run = run_job(Copy)
    Row.objects.filter(number=1).update(text="good")
    fix(2, text="good")
    Row.objects.filter(number=3).delete()

    replayed(run)

    assert (sorted(Owner.objects.values_list("id", flat=True)), states()) == ([1, 2], ["repaired", "repaired", "open"])


def test_a_secret_that_was_blanked_out_of_a_record_is_not_written_as_a_blank(csv_file):
    class Load(Job, name="load"):
        source: InputFile
        token: str = param(secret=True)

        @chunked(skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    run = run_job(Load, {"source": csv_file(["x1,hunter2"]), "token": "hunter2"})
    fix_numbers()

    replayed(run)

    assert (numbers(), at_line(2).cause.text) == ([], "text held a secret")


def test_a_replay_is_refused_when_the_job_has_lost_the_step(csv_file, monkeypatch):
    run = run_job(loader(), {"source": csv_file(["x,t"])})
    monkeypatch.delitem(OPERATOR.job("load").steps, "load")

    with pytest.raises(Refusal, match="no longer has the step load"):
        replayed(run)


class TestStaleValues:
    @pytest.fixture
    def job(self):
        keyed = lambda line: {"id": 1, "number": line.number}  # noqa: E731
        return loader(processor=keyed, writer=lambda _: ModelWriter(Row, key="id"))

    def test_replaying_an_update_after_a_newer_run_is_refused_unless_overridden(self, job, csv_file):
        old, new = (run_job(job, {"source": csv_file([line])}) for line in ("x1,t", 2))
        fix_numbers()

        with pytest.raises(Refusal, match=f"{new.execution} has completed it since") as raised:
            replayed(old)
        assert (raised.value.code, numbers()) == ("stale", [2])

        again = replayed(old, override=True)
        assert (numbers(), AuditEntry.objects.get(action="override").execution_number) == ([1], again.execution.pk)

    def test_so_is_restarting_after_a_newer_run_that_failed_midway(self, job, csv_file):
        old = run_job(job, {"source": csv_file([1, 2, 3], "old.csv")}, crash_after=1)
        new = run_job(job, {"source": csv_file([4, 5, 6], "new.csv")}, crash_after=1)

        with pytest.raises(Refusal, match=f"{new.execution} has done part of it since"):
            restart(OPERATOR, old.execution)

    def test_so_is_restarting_a_replay_that_had_not_begun(self, job, csv_file):
        old = run_job(job, {"source": csv_file(["x1,t"])})
        stopped = replayed(old, stop_after=0)
        run_job(job, {"source": csv_file([2])})

        with pytest.raises(Refusal, match="bring back older values"):
            restart(OPERATOR, stopped.execution)

    def test_a_step_that_only_inserts_is_never_stale(self, csv_file):
        job = loader()
        old, _ = (run_job(job, {"source": csv_file([line])}) for line in ("x1,t", 2))
        fix_numbers()

        assert (replayed(old).status, numbers()) == ("COMPLETED", [2, 1])


@pytest.mark.parametrize("seed", range(4))
def test_whatever_operators_do_and_whenever_replays_crash_each_record_is_written_at_most_once(csv_file, seed):
    dice = random.Random(seed)
    job = loader(size=dice.randint(1, 4), writer=lambda _: RowWriter())
    run = run_job(job, {"source": csv_file([f"x{number},t" for number in range(30)])})

    for _ in range(8):
        if not (waiting := list(SkippedRecord.objects.open().order_by("id"))):
            break
        for record in dice.sample(waiting, min(len(waiting), 6)):
            editing.edit(OPERATOR, record, {"number": dice.choice([str(record.position)] * 2 + ["-1"])})
        chosen = [record.pk for record in waiting if dice.random() < 0.8] or [waiting[0].pk]
        how = {dice.choice(["crash_after", "stop_after"]): dice.randint(0, 6)}
        again = replayed(run, ids=chosen, **how)
        if again.status != "COMPLETED" and dice.random() < 0.5:
            again.restart()
        repaired = [position for position, state in enumerate(states()) if state == "repaired"]
        assert sorted(numbers()) == repaired

    assert numbers()
