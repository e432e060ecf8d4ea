"""Two people correct the same skipped records."""

import io
import random
from functools import partial

import pytest
from django.db.models import Q

from jobs import Skip
from jobs.models import CellChange, Change, SkippedRecord
from jobs.operations.collisions import Colliding
from jobs.operations.refusals import Refusal
from jobs.repair import editing, history
from jobs.repair.corrections import apply_corrections, replay_corrections
from jobs.repair.replay import replay
from jobs.repair.selection import Seen, Selection
from jobs.repair.versions import Since
from jobs.testing import run_execution
from tests.support.defining import OPERATOR, at_once, numbers
from tests.support.repairing import at_line, edits, file_of, loader, member, rejects, rows_of, run_job, states

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def day():
    return member("day", "Operator")


@pytest.fixture
def night():
    return member("night", "Operator")


@pytest.fixture
def run(csv_file):
    return run_job(loader(), {"source": csv_file([1, "two,a", "three,b", "4,too,many"])}).execution


def changed(download, *changes):
    """Each change is to the row in its place."""
    return io.BytesIO(file_of([row | change for row, change in zip(rows_of(download), changes, strict=False)]))


def upload(actor, run, download, *changes):
    return apply_corrections(actor, run, changed(download, *changes), "rejects.csv")


def last_change():
    return Change.objects.latest("id")


def test_two_uploads_of_one_download_keep_each_others_corrections(run, day, night):
    download = rejects(run)

    first = upload(day, run, download, {"number": "2"}, {}, {})
    second = upload(night, run, download, {"text": "A"}, {"number": "3"}, {})
    untouched = upload(night, run, download, {}, {}, {})

    assert edits() == [{"number": "2", "text": "A"}, {"number": "3"}, None]
    assert [(each.changed, each.collisions) for each in (first, second, untouched)] == [(1, []), (2, []), (0, [])]


def test_a_cell_that_both_changed_keeps_the_first_value_until_the_second_is_chosen(run, day, night):
    download = rejects(run)
    upload(day, run, download, {"number": "2"}, {"number": "3"})

    second = upload(night, run, download, {"number": "22"}, {"number": "3"})

    assert [(each.field, each.yours, each.theirs, each.by) for each in second.collisions] == [
        ("number", "22", "2", "day")
    ]
    assert (edits()[0], second.open) == ({"number": "2"}, [at_line(4).pk])
    history.accept(night, second.change, Q(), version=second.change.pk)
    assert edits()[0] == {"number": "22"}


def test_a_value_is_not_chosen_over_one_that_came_after_the_page_was_drawn(run, day, night):
    download = rejects(run)
    upload(day, run, download, {"number": "2"})
    second = upload(night, run, download, {"number": "22"}).change
    editing.edit(day, at_line(3), {"number": "222"})

    assert history.accept(night, second, Q(), version=second.pk).collided == 1
    assert edits()[0] == {"number": "222"}


def test_an_operator_may_go_on_in_one_file_and_a_new_download_may_replace_anything(run, day, night):
    download = rejects(run)
    upload(day, run, download, {"number": "2x"})

    upload(day, run, download, {"number": "2"})
    assert edits()[0] == {"number": "2"}
    upload(night, run, rejects(run), {"number": "two"})
    assert edits()[0] is None


def test_a_file_that_is_replayed_at_once_leaves_out_the_records_that_collide(run, day, night):
    download = rejects(run)
    editing.edit(day, at_line(3), {"number": "2"})

    with pytest.raises(Colliding, match='day has changed number to "2"'):
        replay_corrections(night, run, changed(download, {"number": "22"}), "r.csv", inline=True)
    run_execution(
        replay_corrections(night, run, changed(download, {"number": "22"}, {"number": "3"}), "r", inline=True)[1]
    )

    assert (numbers(), states()) == ([1, 3], ["open", "repaired", "open"])


def test_a_file_replays_no_value_that_it_does_not_show(run, day, night):
    download = rejects(run)
    editing.edit(day, at_line(3), {"text": "unseen"})
    editing.edit(day, at_line(4), {"number": "3"})

    with pytest.raises(Colliding, match="leaves out 1 record that someone else has corrected"):
        replay_corrections(night, run, changed(download, {"number": "2"}), "r.csv", inline=True)
    found, made = replay_corrections(night, run, changed(download, {"number": "2"}, {"number": "3"}), "r", inline=True)
    run_execution(made)

    assert (numbers(), edits()[0]) == ([1, 3], {"number": "2", "text": "unseen"})
    assert found.summary == "The file holds 1 record to replay, and corrects 1."
    run_execution(replay_corrections(night, run, changed(rejects(run), {}), "r", inline=True)[1])
    assert sorted(numbers()) == [1, 2, 3]


def test_using_all_that_collided_spares_a_cell_that_was_changed_again(run, day, night):
    download = rejects(run)
    upload(day, run, download, {"number": "2"}, {"number": "3"})
    second = upload(night, run, download, {"number": "22"}, {"number": "33"}).change
    editing.edit(day, at_line(3), {"number": "222"})

    assert history.accept_all(night, second, "collided").collided == 1
    assert edits()[:2] == [{"number": "222"}, {"number": "33"}]


def test_using_all_that_look_reformatted_spares_a_cell_that_someone_has_corrected(csv_file, day, night):
    run = run_job(loader(), {"source": csv_file([1, "x,007", "y,008"])}).execution
    download = rejects(run)
    editing.edit(day, at_line(3), {"text": "Bond"})
    left_out = upload(night, run, download, {"text": "7"}, {"text": "8"}).change

    assert history.accept_all(night, left_out, "lookalike").collided == 1
    assert edits() == [{"text": "Bond"}, {"text": "8"}]


def test_a_fields_value_is_not_put_into_a_line_that_is_no_longer_split(run, day, night):
    split = upload(day, run, rejects(run), {}, {}, {"number": "4", "text": "x", "(text)": ""}).change
    download = rejects(run)
    history.take_back(day, split)
    late = upload(night, run, download, {}, {}, {"number": "5"}).change

    assert (history.accept(night, late, Q()).records, edits()[2]) == (0, None)


def test_setting_a_field_where_it_is_at_fault_spares_its_corrections(csv_file, day, night):
    run = run_job(loader(), {"source": csv_file([1, "w,a", "x,b", "y,c", "z,d"])}).execution
    editing.edit(night, at_line(3), {"number": "2"})
    editing.edit(night, at_line(4), {"text": "B"})

    assert editing.set_field(day, Selection(run), "number", "0", only_at_fault=True) == 3
    assert edits() == [{"number": "2"}, {"number": "0", "text": "B"}, {"number": "0"}, {"number": "0"}]
    assert [cell.record.line for cell in last_change().cells.order_by("id")] == [4, 5, 6]


def test_of_several_who_save_one_cell_at_once_one_wins_and_the_others_are_told(run):
    actors = [member(str(number), "Operator") for number in range(4)]

    outcomes = at_once([partial(editing.edit, each, at_line(3), {"number": each.name}, version=0) for each in actors])

    winner = actors[outcomes.index(None)].name
    assert [(each.collisions[0].by, each.collisions[0].theirs) for each in outcomes if each] == [(winner, winner)] * 3
    assert edits()[0] == {"number": winner}


@pytest.mark.parametrize("split_first", [True, False])
def test_an_edit_of_a_line_and_its_splitting_collide_in_either_order(run, day, night, split_first):
    split = partial(upload, night, run, rejects(run), {}, {}, {"number": "4", "text": "x", "(text)": ""})
    edit = partial(editing.edit, day, at_line(5), {"(text)": "4,y"}, version=0)

    if split_first:
        split()
        with pytest.raises(Colliding, match="number=4, text=x"):
            edit()
    else:
        edit()
        assert len(split().collisions) == 1

    assert edits()[2] == ({"number": "4", "text": "x"} if split_first else {"(text)": "4,y"})


def test_a_replay_loads_only_what_was_confirmed(run, day, night):
    editing.edit(day, at_line(3), {"number": "2"})
    seen, chosen = Seen(1, Change.version_of(run.instance_id)), Selection(run, ids=[at_line(3).pk])
    editing.edit(night, at_line(3), {"number": "22"})

    with pytest.raises(Colliding) as refused:
        replay(day, chosen, seen=seen)
    assert [(each.yours, each.theirs, each.by) for each in refused.value.collisions] == [("2", "22", "night")]

    seen = Seen(1, Change.version_of(run.instance_id))
    editing.edit(night, at_line(4), {"number": "3"})
    run_execution(replay(day, chosen, seen=seen, inline=True))
    assert numbers() == [1, 22]


def test_a_record_that_was_reopened_in_place_of_another_is_not_replayed_unseen(run, day, night):
    editing.dismiss(night, Selection(run, ids=[at_line(3).pk]), "No")
    seen = Seen(2, Change.version_of(run.instance_id))
    editing.reopen(night, Selection(run))
    editing.dismiss(night, Selection(run, ids=[at_line(4).pk]), "No")

    with pytest.raises(Colliding):
        replay(day, Selection(run), seen=seen)


def test_setting_a_field_merges_with_other_fields_and_stops_at_its_own(run, day, night):
    editing.edit(night, at_line(3), {"text": "A"})
    assert editing.set_field(day, Selection(run), "number", "7", seen=Seen(3, 0)) == 2

    with pytest.raises(Colliding):
        editing.set_field(day, Selection(run), "text", "B", seen=Seen(3, 0))
    assert edits() == [{"number": "7", "text": "A"}, {"number": "7"}, None]


def test_taking_a_change_back_leaves_what_was_changed_since_and_is_done_once(run, day, night):
    editing.edit(day, at_line(4), {"number": "3"})
    editing.set_field(day, Selection(run), "number", "7")
    setting = last_change()
    editing.edit(night, at_line(3), {"number": "2"})

    back = history.take_back(day, setting)

    assert (edits(), back.records, back.collided) == ([{"number": "2"}, {"number": "3"}, None], 1, 1)
    history.take_back(day, back)
    assert edits()[1] == {"number": "7"}
    with pytest.raises(Refusal, match="nothing to take back"):
        history.take_back(day, back)


def test_a_restarts_file_changes_only_the_cells_that_it_corrects(csv_file, day):
    failed = run_job(loader(skip=Skip(limit=2)), {"source": csv_file(["one,a", "two,b", "three,c"])})
    editing.edit(day, at_line(2), {"text": "A"})
    editing.edit(day, at_line(3), {"number": "22"})

    assert failed.restart({"source": csv_file(["1,a", "2,b", "3,c"])}).status == "COMPLETED"

    assert edits() == [{"number": "1", "text": "A"}, {"number": "22"}]
    assert [(cell.outcome, cell.new) for cell in last_change().cells.order_by("id")] == [
        ("applied", "1"),
        ("collided", "2"),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_done_each_earlier_version_can_be_told_and_no_value_is_dropped(run, day, night, seed):
    pick, past = random.Random(seed), []
    for turn in range(25):
        now = {each.pk: each.as_skipped().corrected for each in SkippedRecord.objects.all()}
        past.append((Change.version_of(run.instance_id), now, rejects(run)))
        actor, field, value = pick.choice([day, night]), pick.choice(["number", "text"]), f"v{turn}é,"
        if pick.random() < 0.25 and (earlier := Change.objects.filter(records__gt=0).order_by("id")):
            at_once([partial(history.take_back, actor, pick.choice(list(earlier)))])
            continue
        download, changes = pick.choice(past)[2], [{}, {}, {}]
        is_split = "(text)" not in rows_of(download)[0]
        place = pick.randrange(3)
        changes[place] = {field: value} if place < 2 or is_split else {"number": value, "text": value, "(text)": ""}
        upload(actor, run, download, *changes)
        assert value in str([cell.new for cell in CellChange.objects.all()])

    for version, then, _ in past:
        since = Since((each, version) for each in SkippedRecord.objects.all())
        assert {each.pk: since.before(each).corrected for each in SkippedRecord.objects.all()} == then


def test_the_count_of_records_that_have_a_field_is_not_fooled_by_their_values(csv_file):
    run_job(loader(), {"source": csv_file(['x,", ""other"": "', "1,2,3"])})

    assert [SkippedRecord.objects.having(name).count() for name in ("number", "text", "other", "ext")] == [1, 1, 0, 0]
    assert editing.set_field(OPERATOR, Selection(at_line(2).step.execution), "text", "t") == 1
