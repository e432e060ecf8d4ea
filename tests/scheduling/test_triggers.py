import os
from dataclasses import make_dataclass
from datetime import UTC, datetime, timedelta

import pytest

from jobs import InputFile, Job, Pipeline, Trigger, chunked
from jobs.files import storage
from jobs.models import Firing, JobExecution, StoredTrigger
from jobs.readers import CsvReader
from jobs.scheduling import schedules
from jobs.testing import run_job
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line, numbers
from tests.testapp.models.engine import Row


def jan(day, hour=0):
    return datetime(2026, 1, day, hour, tzinfo=UTC)


@pytest.fixture
def feed(scheduler, inbox):
    def declare(pattern="*.csv", **options):
        class Feed(Job, name="feed"):
            source: InputFile
            triggers = [Trigger(pattern, **{"settle": 0, **options})]

            @chunked(size=2)
            def load(self):
                return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        scheduler.tick(jan(1))

    return declare


def outcomes():
    firings = Firing.objects.filter(job_name="feed").order_by("id")
    return [f"{each.outcome}{'!' * each.needs_attention}" for each in firings]


def test_a_file_is_loaded_only_once_it_has_stopped_changing(scheduler, feed, drop):
    feed(settle=30)
    for seconds, lines in ((0, [1]), (20, [1, 2]), (40, None)):
        if lines:
            drop("rows.csv", lines)
        scheduler.tick(jan(1) + timedelta(seconds=seconds))
    assert numbers() == []

    scheduler.tick(jan(1, 1))
    scheduler.tick(jan(1, 2))

    assert (numbers(), outcomes()) == ([1, 2], ["launched"])
    assert JobExecution.objects.get().launched_by == "trigger *.csv"


@pytest.mark.parametrize("archive", ["", "loaded"])
def test_a_repeat_of_the_last_file_is_passed_over_but_a_b_a_is_loaded_each_time(scheduler, feed, drop, inbox, archive):
    feed("**/*.csv", archive=archive)
    for content in ([1], [1], [2], [1], [1]):
        drop("rows.csv", content)
        scheduler.tick()
        scheduler.tick()

    assert numbers() == [1, 2, 1]
    assert outcomes() == ["launched", "passed_over", "launched", "launched", "passed_over"]
    assert (len(list(inbox.glob("loaded/*-rows.csv"))), (inbox / "rows.csv").exists()) == (
        (5, False) if archive else (0, True)
    )


def test_a_file_that_someone_has_just_loaded_by_hand_is_passed_over(scheduler, feed, drop):
    feed()
    run_job("feed", {"source": drop("rows.csv", [1])})
    scheduler.tick()

    assert (numbers(), outcomes()) == ([1], ["passed_over"])


def test_files_are_loaded_oldest_first_and_one_at_a_time(scheduler, feed, drop):
    feed()
    drop("b.csv", [1])
    drop("a.csv", [2])
    scheduler.tick(run=False)
    scheduler.tick(run=False)
    assert JobExecution.objects.count() == 1

    scheduler.work()
    scheduler.tick()

    assert numbers() == [1, 2]


def test_a_waiting_file_whose_mode_changes_keeps_its_place(scheduler, feed, drop):
    feed()
    files = []
    for number in (1, 2, 3):
        files.append(drop(f"{number}.csv", [number]))
        scheduler.tick(run=False)
    files[1].chmod(0o640)

    for _ in range(5):
        scheduler.tick()

    assert numbers() == [1, 2, 3]


def test_files_are_not_loaded_again_when_their_mode_changes_or_their_folder_comes_back(scheduler, feed, drop, inbox):
    feed()
    files = [drop("a.csv", [1]), drop("b.csv", [2])]
    for change in (
        lambda: None,
        lambda: [file.chmod(0o640) for file in files],
        lambda: inbox.rename(inbox.with_name("away")),
        lambda: inbox.with_name("away").rename(inbox),
    ):
        change()
        for _ in range(3):
            scheduler.tick()

    assert (numbers(), outcomes()) == ([1, 2], ["launched", "launched"])


def test_a_refused_file_is_noted_once_and_stays_until_it_is_corrected(scheduler, feed, drop):
    feed(archive="loaded")
    path = drop("rows.csv", [1], header="nombre,text")
    for _ in range(3):
        scheduler.tick()
    refused = Firing.objects.get()
    assert (outcomes(), path.exists()) == (["refused!"], True)
    assert "number" in refused.detail
    assert "nombre" not in refused.reason

    schedules.retry(OPERATOR, refused.pk)
    scheduler.tick()
    drop("rows.csv", [1])
    scheduler.tick()

    assert (outcomes(), numbers()) == (["refused", "refused", "launched"], [1])


def test_a_corrected_copy_of_a_half_loaded_file_is_refused_and_doubles_nothing(scheduler, feed, drop):
    feed()
    drop("rows.csv", [1, 2, "x"])
    scheduler.tick()
    drop("rows.csv", [1, 2, 3])
    scheduler.tick()

    assert (outcomes(), numbers()) == (["launched", "refused!"], [1, 2])


def test_a_crash_between_launch_and_archive_loads_the_file_once(scheduler, feed, drop, inbox, monkeypatch):
    feed(archive="loaded")
    drop("rows.csv", [1])
    with monkeypatch.context() as patch:
        patch.setattr("shutil.move", lambda *_: pytest.fail("crash"))
        with pytest.raises(pytest.fail.Exception):
            scheduler.tick()

    scheduler.tick(name="another")

    assert (outcomes(), numbers(), os.listdir(inbox)) == (["launched"], [1], ["loaded"])  # noqa: PTH208


def test_a_file_that_is_written_to_while_it_is_copied_waits_again(scheduler, feed, drop, monkeypatch):
    feed()
    drop("rows.csv", [1])
    copies, store = [], storage.store

    def store_while_the_sender_writes(*arguments):
        copies.append(store(*arguments))
        drop("rows.csv", [1, 2])
        return copies[-1]

    with monkeypatch.context() as patch:
        patch.setattr(storage, "store", store_while_the_sender_writes)
        scheduler.tick()
    scheduler.tick()

    assert (outcomes(), numbers()) == (["launched"], [1, 2])
    assert not storage.backend().exists(copies[0].path)


def test_a_file_that_cannot_be_archived_needs_attention_and_is_not_loaded_again(scheduler, feed, drop, inbox):
    feed(archive="loaded")
    (inbox / "loaded").touch()
    drop("rows.csv", [1])
    scheduler.tick()
    scheduler.tick()

    assert (outcomes(), numbers()) == (["launched!"], [1])


def test_unfinished_uploads_and_links_that_lead_outside_are_left_alone(scheduler, feed, drop, inbox, csv_file):
    feed("*")
    for name in (".rows.csv", "rows.csv.part", "~$rows.csv", "folder/rows.csv"):
        drop(name, [1])
    (inbox / "link.csv").symlink_to(csv_file([2]))
    drop(os.fsdecode(b"caf\xe9.csv"), [3])
    for _ in range(3):
        scheduler.tick()

    assert (outcomes(), numbers()) == (["launched"], [3])


def test_a_file_that_has_not_come_by_its_deadline_needs_attention_until_it_does(scheduler, feed, drop):
    feed(deadline="0 6 * * *")
    drop("first.csv", [1])
    for moment in (jan(1, 2), jan(1, 6), jan(2, 6), jan(2, 7)):
        scheduler.tick(moment)
    assert outcomes() == ["launched", "missed!"]

    drop("late.csv", [2])
    scheduler.tick(jan(2, 8))
    scheduler.tick(jan(3, 6))
    assert outcomes()[1:] == ["missed", "launched", "missed!"]

    drop("in_time.csv", [3])
    scheduler.tick(jan(4, 2))
    scheduler.tick(jan(4, 6))
    assert outcomes()[3:] == ["missed", "launched"]


@pytest.mark.parametrize(("content", "expected"), [([1], ["passed_over", "missed!"]), ([2], ["launched"])])
@pytest.mark.parametrize("seconds_early", [3600, 10])
def test_a_repeat_does_not_meet_the_deadline_and_a_new_file_does_even_if_it_settles_after_it(
    scheduler, feed, drop, content, expected, seconds_early
):
    feed(deadline="0 6 * * *", settle=30)
    drop("rows.csv", [1])
    for moment in (jan(1, 2), jan(1, 3), jan(1, 6)):
        scheduler.tick(moment)

    drop("rows.csv", content)
    for seconds in (-seconds_early, 0, 60, 120):
        scheduler.tick(jan(2, 6) + timedelta(seconds=seconds))

    assert outcomes() == ["launched", *expected]


def test_a_repeat_neither_undoes_a_deadline_that_was_met_nor_makes_up_for_one_that_was_missed(scheduler, feed, drop):
    feed(deadline="0 6 * * *")
    for moment in (jan(1, 2), jan(1, 3)):
        drop("rows.csv", [1])
        scheduler.tick(moment)
    scheduler.tick(jan(1, 6))
    scheduler.tick(jan(2, 6))

    drop("rows.csv", [1])
    scheduler.tick(jan(2, 7))

    assert outcomes() == ["launched", "passed_over", "missed!", "passed_over"]


def test_a_paused_trigger_takes_nothing_and_misses_nothing(scheduler, feed, drop):
    feed(deadline="0 6 * * *")
    trigger = schedules.pause(OPERATOR, StoredTrigger.objects.get(job_name="feed"))
    drop("rows.csv", [1])
    scheduler.tick(jan(3))
    assert outcomes() == []

    schedules.resume(OPERATOR, trigger)
    scheduler.tick()
    assert outcomes() == ["launched"]


def test_pausing_a_trigger_during_an_outage_keeps_the_deadline_that_was_missed(scheduler, feed):
    feed(deadline="0 6 * * *")
    scheduler.set_clock(jan(1, 7))

    schedules.resume(OPERATOR, schedules.pause(OPERATOR, StoredTrigger.objects.get(job_name="feed")))
    scheduler.tick()

    assert outcomes() == ["missed!"]


def test_a_file_that_lacks_a_usual_column_is_held_and_the_next_whole_one_is_loaded(scheduler, drop):
    class Feed(Job, name="feed"):
        source: InputFile
        triggers = [Trigger("*.csv", settle=0)]

        @chunked()
        def load(self):
            record = make_dataclass("Line", [("number", int), ("text", str, "")])
            return Pipeline(reader=CsvReader(self.source, record), writer=ModelWriter(Row))

    scheduler.tick(jan(1))
    for day, header in enumerate(["number,text", "number,words", "number,text"], 2):
        drop("rows.csv", [day], header)
        scheduler.tick(jan(day))
        scheduler.tick(jan(day, 1))

    assert numbers() == [2, 4]
    assert JobExecution.objects.get(status="FAILED").failures.get().conflict == "missing_column"
