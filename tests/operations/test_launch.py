import enum
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from pathlib import Path
from time import sleep
from typing import Literal
from zoneinfo import ZoneInfo

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import IntegrityError

from jobs import InputFile, InputFolder, Job, Pipeline, Skip, chunked, param, tasklet
from jobs.definition.job import declared
from jobs.models import AuditEntry, JobExecution, JobInstance, StoredFile
from jobs.operations import control
from jobs.operations.launch import launch, plan_launch
from jobs.operations.refusals import BadParameters
from jobs.operations.restart import restart
from jobs.readers import CsvReader
from jobs.testing import run_execution, run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Fuse, Line, at_once, numbers, refusal_of
from tests.support.repairing import loader
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


def month(text):
    if len(text) != 7:
        raise ValueError("give a month, such as 2026-12.")
    return text.replace("/", "-")


@pytest.fixture
def typed():
    seen = []

    class Typed(Job, name="typed", time_zone="Europe/Paris"):
        text: str = "none"
        whole: int = 0
        exact: Decimal = Decimal(0)
        rough: float = 0.0
        yes: bool = False
        day: date = param(default=lambda: date(2000, 1, 1))
        at: time | None
        moment: datetime | None
        size: Literal["S", "XL"] = "S"
        colour: Colour = Colour.RED
        words: list[str] = param(default=[])
        days: list[date] | None
        period: str | None = param(clean=month)
        note: str = param(default="", identifying=False)

        @tasklet()
        def work(self):
            seen.append(self)

    return seen


@pytest.fixture
def load():
    class Load(Job, name="load"):
        source: InputFile
        region: str = "north"

        @chunked(size=2, skip=Skip(limit=1))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    return Load


@pytest.fixture
def stored_files(settings):
    listing = lambda: {path for path in Path(settings.MEDIA_ROOT).rglob("*") if path.is_file()}  # noqa: E731
    before = listing()
    return lambda: listing() - before


def test_parameters_arrive_typed(typed):
    given = {
        "text": " a b ",
        "whole": "012",
        "exact": "1.234,50",
        "rough": "0.5",
        "yes": "Yes",
        "day": "2008/01/31",
        "at": "08:30",
        "moment": "2026-07-01 12:00",
        "size": "xl",
        "colour": "Blue",
        "period": "2026/12",
        "words": 'a, "b, c"\nd',
        "days": ["2026-01-02", date(2026, 1, 3)],
    }

    run_job("typed", given)

    assert {name: getattr(typed[0], name) for name in given} == {
        "text": "a b",
        "whole": 12,
        "exact": Decimal("1234.50"),
        "rough": 0.5,
        "yes": True,
        "day": date(2008, 1, 31),
        "at": time(8, 30),
        "size": "XL",
        "colour": Colour.BLUE,
        "period": "2026-12",
        "moment": datetime(2026, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris")),
        "words": ["a", "b, c", "d"],
        "days": [date(2026, 1, 2), date(2026, 1, 3)],
    }


def test_defaults_fill_in_what_is_left_out(typed):
    run_job("typed", {"text": ""})

    job = typed[0]
    assert (job.text, job.day, job.at, job.words, job.colour, job.yes) == (
        "none",
        date(2000, 1, 1),
        None,
        [],
        Colour.RED,
        False,
    )


def test_an_instance_is_its_identifying_parameters_as_typed_values_in_any_order(typed):
    first = run_job("typed", {"day": "2008/01/01", "exact": "1.50", "moment": "2026-01-01 13:00", "note": "a"})

    same = {"note": "b", "moment": "2026-01-01T12:00Z", "exact": Decimal("1.5"), "day": date(2008, 1, 1), "whole": "0"}
    refusal = refusal_of(run_job, "typed", same)

    assert (refusal.code, refusal.execution) == ("already_complete", first.execution)
    assert run_job("typed", {**same, "exact": "15"}).status == "COMPLETED"


def test_a_file_counts_by_its_content_and_is_copied_at_launch(load, csv_file):
    source = csv_file([1, 2])
    execution = launch(OPERATOR, "load", {"source": source}, inline=True)
    upload = SimpleUploadedFile("renamed.csv", source.read_bytes())
    csv_file([8, 9])

    run_execution(execution)

    assert numbers() == [1, 2]
    assert refusal_of(run_job, load, {"source": upload}).code == "already_complete"
    assert (run_job(load, {"source": source}).status, numbers()) == ("COMPLETED", [1, 2, 8, 9])


def test_new_makes_another_instance_with_the_given_parameters(load, csv_file):
    values = {"source": csv_file([1]), "region": "south"}
    first = run_job(load, values, new=True)

    again = run_execution(launch(OPERATOR, "load", like=first.execution, new=True, inline=True))

    assert again.execution.instance != first.execution.instance
    assert (again.execution.parameters, numbers()) == (first.execution.parameters, [1, 1])
    assert refusal_of(run_job, load, values).execution == first.execution


def test_an_abandoned_instance_is_not_launched_again(load, csv_file):
    values = {"source": csv_file([1, 2, 3])}
    run = run_job(load, values, stop_after=1)
    control.abandon(OPERATOR, run.execution)

    assert refusal_of(run_job, load, values).code == refusal_of(run.restart).code == "abandoned"
    assert numbers() == [1, 2]


def test_only_a_failed_or_stopped_execution_can_be_abandoned(load, csv_file):
    stopped = run_job(load, {"source": csv_file([1, 2, 3])}, stop_after=1)
    completed = stopped.restart()

    assert "was restarted" in str(refusal_of(control.abandon, OPERATOR, stopped.execution))
    assert "Only a failed or stopped" in str(refusal_of(control.abandon, OPERATOR, completed.execution))
    assert "is not running" in str(refusal_of(control.stop, OPERATOR, completed.execution))


def test_a_job_with_no_identifying_parameter_gets_a_new_instance_at_each_launch():
    class Nightly(Job, name="nightly"):
        note: str = param(default="", identifying=False)

        @tasklet()
        def work(self):
            pass

    assert [run_job(Nightly).status for _ in range(2)] == ["COMPLETED"] * 2
    assert JobInstance.objects.count() == 2


def test_launching_a_stopped_instance_restarts_it(load, csv_file, stored_files):
    values = {"source": csv_file([1, 2, 3])}
    first = run_job(load, values, stop_after=1)
    assert plan_launch(OPERATOR, "load", values).restarts == first.execution

    second = run_job(load, values)

    assert (second.execution.instance, second.execution.attempt, numbers()) == (first.execution.instance, 2, [1, 2, 3])
    assert len(stored_files()) == 1


def test_a_job_that_is_not_restartable_is_refused():
    class Once(Job, name="once", restartable=False):
        day: int

        @tasklet()
        def work(self):
            Fuse()()

    run = run_job(Once, {"day": 1})

    assert refusal_of(run_job, Once, {"day": 1}).code == refusal_of(run.restart).code == "not_restartable"


@pytest.mark.parametrize("restarting", [False, True])
def test_of_simultaneous_launches_and_restarts_one_wins(load, csv_file, stored_files, restarting):
    values = {"source": csv_file([1, 2, 3])}
    calls = [partial(launch, OPERATOR, "load", values, inline=True)] * 8
    if restarting:
        stopped = run_job(load, values, stop_after=1).execution
        calls[:4] = [partial(restart, OPERATOR, OPERATOR.execution(stopped.pk), inline=True) for _ in range(4)]

    outcomes = at_once(calls)

    assert sorted(getattr(each, "code", type(each).__name__) for each in outcomes) == [
        "JobExecution",
        *["already_running"] * 7,
    ]
    assert (JobExecution.objects.live().count(), len(stored_files())) == (1, 1)


def test_the_database_itself_allows_one_live_execution_per_instance(typed):
    execution = launch(OPERATOR, "typed", inline=True)

    with pytest.raises(IntegrityError, match="batch_one_live_execution"):
        JobExecution.objects.create(instance=execution.instance, attempt=2, stored_graph={})


def test_a_repeated_request_launches_once(typed):
    outcomes = at_once([partial(launch, OPERATOR, "typed", new=True, inline=True, request_key="click")] * 4)

    assert set(outcomes) == {JobExecution.objects.get()}


def test_bad_parameters_are_refused_field_by_field(typed):
    given = {
        "whole": "1.5",
        "day": "01/02/2024",
        "size": "M",
        "colur": "red",
        "text": "a\0",
        "period": "x",
        "words": '"a',
    }

    errors = refusal_of(run_job, "typed", given).errors

    assert errors.keys() == given.keys()
    assert errors["whole"] == 'whole is "1.5", which is not a whole number.'
    assert errors["colur"] == 'typed has no parameter "colur". Did you mean colour?'
    assert errors["period"] == "period: give a month, such as 2026-12."


@pytest.mark.parametrize(
    ("content", "options", "problem"),
    [
        (None, {}, "No such file or directory"),
        (b"number,txet\n1,a\n", {}, "text"),
        (b"", {}, "empty"),
        (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n", {}, "rows.csv"),
        (b"number,text\n1,a\n", {"source.encoding": "klingon"}, "an encoding that is known"),
        (b"number,text\n1,a\n", {"source.encoding": "rot13"}, "an encoding that is known"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_leaves_nothing_behind(
    load, tmp_path, stored_files, content, options, problem
):
    source = tmp_path / "rows.csv"
    if content is not None:
        source.write_bytes(content)

    with pytest.raises(BadParameters, match=problem) as refused:
        run_job(load, {"source": source, **options})

    assert list(refused.value.errors) == list(options or ["source"])
    assert [model.objects.count() for model in (JobInstance, StoredFile, AuditEntry)] == [0, 0, 0]
    assert not stored_files()


def test_an_operator_may_set_a_files_read_options(load, tmp_path):
    source = tmp_path / "rows.csv"
    source.write_text("number\ttext\n1\té\n", encoding="cp1252")

    run_job(load, {"source": source, "source.encoding": "Windows-1252", "source.delimiter": "tab"})

    assert Row.objects.get().text == "é"


def test_a_file_named_like_an_unfinished_instances_is_refused(load, csv_file):
    failed = run_job(load, {"source": csv_file([1, 2, "x,t", "y,t"])})

    refusal = refusal_of(run_job, load, {"source": csv_file([7, 8])})

    assert (refusal.code, refusal.execution) == ("unfinished", failed.execution)
    assert "restart" in str(refusal)
    assert run_job(load, {"source": csv_file([7, 8]), "region": "south"}).status == "COMPLETED"


def test_a_namesake_is_loaded_if_the_failed_run_wrote_nothing_and_that_run_cannot_double_it(load, csv_file):
    failed = run_job(load, {"source": csv_file(["x,t", "y,t", 3, 4, 5])})

    corrected = run_job(load, {"source": csv_file([1, 2, 3, 4, 5])})
    assert (failed.status, corrected.status) == ("FAILED", "COMPLETED")

    refusal = refusal_of(restart, OPERATOR, failed.execution, skip_limit=5)
    assert (refusal.execution, "abandon" in str(refusal), numbers()) == (corrected.execution, True, [1, 2, 3, 4, 5])


def test_if_the_namesake_was_new_data_the_failed_run_is_restarted_by_an_override(load, csv_file):
    failed = run_job(load, {"source": csv_file([1, 2])}, crash_after=0)
    run_job(load, {"source": csv_file([3, 4])})

    run_execution(restart(OPERATOR, failed.execution, override=True, inline=True))

    assert numbers() == [3, 4, 1, 2]


def test_a_namesake_is_refused_if_the_failed_run_may_have_sent_records_outside(csv_file):
    job = loader(writer=lambda _: Fuse())
    run_job(job, {"source": csv_file([1, 2])})

    assert refusal_of(run_job, job, {"source": csv_file([1, 3])}).code == "unfinished"


@pytest.mark.parametrize("corrected", [[1, 2, 3, 4], ["01,t", 2], [0, 1, 2, 3, 4, 5]])
def test_a_file_whose_first_records_are_already_loaded_is_refused_before_any_write(load, csv_file, corrected):
    first = run_job(load, {"source": csv_file([1, 2, "three,t", 4])})
    values = {"source": csv_file(corrected, "corrected.csv")}

    refusal = refusal_of(run_job, load, values)

    assert (refusal.code, refusal.execution, numbers()) == ("already_loaded", first.execution, [1, 2, 4])
    assert [remedy.action for remedy in refusal.conflicts[0].remedies] == ["replay", "waive"]
    assert run_job(load, values, new=True).status == "COMPLETED"


def test_a_file_of_just_the_corrected_lines_is_not_taken_for_a_double(load, csv_file):
    run_job(load, {"source": csv_file([1, 2, "three,t", 4])})

    assert (run_job(load, {"source": csv_file([3], "rest.csv")}).status, numbers()) == ("COMPLETED", [1, 2, 4, 3])


def test_a_double_that_was_launched_before_its_original_ran_fails_before_any_write(load, csv_file):
    first = launch(OPERATOR, "load", {"source": csv_file([1, 2, 3])}, inline=True)
    second = launch(OPERATOR, "load", {"source": csv_file([1, 2, 3, 4], "longer.csv")}, inline=True)

    run_execution(first)

    assert ("already loaded" in run_execution(second).error, numbers()) == (True, [1, 2, 3])


def test_a_folder_is_read_in_name_order_from_a_list_fixed_at_launch_and_loaded_files_are_passed_over(csv_file):
    class Load(Job, name="load"):
        folder: InputFolder = param(pattern="*.csv")

        @chunked()
        def load(self):
            return Pipeline(reader=CsvReader(self.folder, Line), writer=ModelWriter(Row))

    csv_file([2], "in/b.CSV"), csv_file([9], "in/notes.txt"), csv_file([9], "in/.hidden.csv")
    values = {"folder": csv_file([1], "in/a.csv").parent}
    execution = launch(OPERATOR, "load", values, inline=True)
    csv_file([0], "in/0.csv")
    run_execution(execution)
    assert numbers() == [1, 2]

    run = run_job(Load, values)

    assert (numbers(), run.execution.parameters["folder"]["passed_over"]) == ([1, 2, 0], 2)
    assert refusal_of(run_job, Load, values).code == "already_complete"


def test_a_folder_that_holds_one_file_twice_is_refused_unless_it_is_empty(csv_file):
    class Load(Job, name="load"):
        folder: InputFolder

        @chunked()
        def load(self):
            return Pipeline(reader=CsvReader(self.folder, Line), writer=ModelWriter(Row))

    csv_file([], "in/empty.csv"), csv_file([], "in/void.csv"), csv_file([1], "in/a.csv")
    copy = csv_file([1], "in/b.csv")
    assert "b.csv is a copy of a.csv" in str(refusal_of(run_job, Load, {"folder": copy.parent}))

    copy.unlink()

    assert (run_job(Load, {"folder": copy.parent}).status, numbers()) == ("COMPLETED", [1])


@pytest.mark.parametrize("atomic", [False, True])
def test_of_two_copies_that_start_at_once_only_one_is_loaded(csv_file, atomic):
    loader(size=100, atomic=atomic, processor=lambda line: sleep(0.1) or line)
    files = csv_file([1, 2, 3, 4], "a.csv"), csv_file([1, 2, 3, 5], "b.csv")
    executions = [launch(OPERATOR, "load", {"source": file}, inline=True) for file in files]

    runs = at_once([partial(run_execution, execution) for execution in executions])

    assert (sorted(run.status for run in runs), len(numbers())) == (["COMPLETED", "FAILED"], 4)


def test_a_job_that_gains_a_parameter_with_a_default_keeps_its_instances(load, csv_file):
    values = {"source": csv_file([1])}
    run_job(load, values)
    declared.remove(load)

    class Deployed(load, name="load"):
        youngest: int = 18

    assert refusal_of(run_job, Deployed, values).code == "already_complete"
