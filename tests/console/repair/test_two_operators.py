"""Two people in two browsers, on the same records."""

import pytest
from playwright.sync_api import expect

from jobs import Skip
from jobs.models import AuditEntry, Failure
from tests.console.repair.test_repair_in_browser import button, check_accessible
from tests.console.support import work_off
from tests.support.defining import numbers
from tests.support.repairing import edits, file_of, loader, member, rows_of, run_job, states


@pytest.fixture
def sign_in(browser, live_server, client, monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", len)
    contexts, errors = [], []

    def page_of(name):
        client.cookies.clear()
        client.force_login(member(name, "Operator").user, "django.contrib.auth.backends.ModelBackend")
        contexts.append(context := browser.new_context(base_url=live_server.url))
        context.add_cookies(
            [{"name": key, "value": each.value, "url": live_server.url} for key, each in client.cookies.items()]
        )
        context.on("weberror", lambda error: errors.append(error.error))
        return context.new_page()

    yield page_of
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def pages(sign_in, csv_file):
    run = run_job(loader(), {"source": csv_file([1, "two,a", "three,b", "-4,c", "5,too,many"])})
    both = sign_in("day"), sign_in("night")
    for page in both:
        page.goto(f"/skips/?execution={run.execution.pk}")
    return both


def type_into(page, old, new):
    button(page, old).click()
    page.locator(".editor textarea:focus").fill(new)


def save(page, old, new):
    type_into(page, old, new)
    page.keyboard.press("Enter")
    expect(button(page, new)).to_be_visible()


def download(page, name="As CSV"):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return rows_of(started.value.path().read_bytes())


def upload(page, rows, *changes):
    content = file_of([row | change for row, change in zip(rows, changes, strict=False)])
    button(page, "Upload corrections").click()
    page.get_by_label("Corrected file").set_input_files({"name": "r.csv", "mimeType": "text/csv", "buffer": content})
    button(page, "Upload").click()
    expect(page.get_by_text("Nothing is loaded until you replay.").and_(page.get_by_role("status"))).to_be_visible()


@pytest.mark.parametrize(("key", "kept"), [("Enter", "22"), ("Escape", "2")])
def test_the_second_to_save_a_cell_sees_the_first_value_and_decides(pages, key, kept):
    day, night = pages
    type_into(night, "two", "22")
    save(day, "two", "2")

    night.keyboard.press("Enter")
    expect(night.locator(".editor")).to_contain_text("Not saved. day has just made it “2”.")
    expect(night.locator(".editor textarea")).to_be_focused()
    assert edits()[0] == {"number": "2"}
    night.keyboard.press(key)

    expect(button(night, kept)).to_be_visible()
    assert edits()[0] == {"number": kept}


@pytest.mark.parametrize(("choice", "kept"), [("Save mine", "22"), ("Discard mine", "2")])
def test_a_collision_can_be_decided_without_a_keyboard(pages, choice, kept):
    day, night = pages
    type_into(night, "two", "22")
    save(day, "two", "2")
    night.get_by_role("heading", level=1).click()

    button(night, choice).click()

    expect(button(night, kept)).to_be_visible()
    assert edits()[0] == {"number": kept}


def test_valid_does_not_stand_under_a_text_that_could_not_be_checked(pages):
    day, _ = pages
    type_into(day, "two", "2")
    expect(day.locator(".editor")).to_contain_text("Valid")
    day.context.set_offline(True)

    day.locator(".editor textarea").fill("junk")

    expect(day.locator(".verdict")).to_have_text("Enter saves, Esc cancels.")


def test_a_value_that_changed_behind_the_replay_dialog_is_shown_before_it_is_loaded(pages):
    day, night = pages
    save(day, "two", "2")
    button(day, "Replay all 4").click()
    expect(button(day, "Replay 4 records")).to_be_visible()
    save(night, "two", "22")

    button(day, "Replay 4 records").click()
    expect(day.locator("#unseen")).to_contain_text("night, in rows.csv, line 3: number from “2” to “22”")
    check_accessible(day)
    button(day, "Replay 4 records").click()
    expect(day.locator("#last-replay")).to_be_visible()
    work_off()

    assert numbers() == [1, 22]


def test_two_uploads_are_merged_and_what_collides_is_decided_cell_by_cell(pages):
    day, night = pages
    rows = download(day)
    upload(day, rows, {"number": "2"}, {"number": "3"})
    upload(night, rows, {"number": "22"}, {"number": "33"}, {"number": "4"})

    expect(night.locator(".comparison tbody tr").first).to_contain_text(
        "two 22 Use this 2 day, just now", use_inner_text=True
    )
    check_accessible(night)
    button(night, "Use 33 in rows.csv, line 4").click()
    expect(night.get_by_text("Corrected 1 record.")).to_be_visible()
    assert edits()[:3] == [{"number": "2"}, {"number": "33"}, {"number": "4"}]

    night.get_by_role("link", name="Changes").click()
    check_accessible(night)
    night.get_by_role("link", name="Used values that had been left out").click()
    button(night, "Take it back…").click()
    button(night, "Take it back").click()
    expect(night.get_by_text("Took the change back in 1 record.")).to_be_visible()
    assert edits()[1] == {"number": "3"}
    night.get_by_role("link", name="rows.csv, line 4").click()


def test_a_line_that_was_split_meanwhile_does_not_land_in_its_first_field(pages):
    day, night = pages
    type_into(day, "5,too,many", "5,mine")
    upload(night, download(night), {}, {}, {}, {"number": "5", "text": "theirs", "(text)": ""})

    day.keyboard.press("Enter")

    expect(day.locator("#records")).to_contain_text("Not saved: “5,mine”. night has given this record other fields.")
    assert edits()[3] == {"number": "5", "text": "theirs"}


def test_a_second_note_on_a_cause_keeps_the_first(sign_in, csv_file):
    run_job(loader(skip=Skip(limit=1)), {"source": csv_file([1, "x,t", "y,t"])})
    day, night = sign_in("day"), sign_in("night")
    for page, note in ((day, "Asked the supplier"), (night, "Raise the limit")):
        page.goto("/failures/")
        button(page, "Acknowledge…").click()
        page.get_by_label("Note").fill(note)
    day.keyboard.press("Enter")
    expect(day.get_by_text("Acknowledged the failure")).to_be_visible()

    night.keyboard.press("Enter")
    expect(night.get_by_role("dialog")).to_contain_text("day has just written “Asked the supplier”")
    button(night, "Acknowledge").click()
    expect(night.get_by_text("Acknowledged the failure")).to_be_visible()
    assert Failure.objects.get().note == "day: Asked the supplier / Raise the limit"

    button(night, "Restart it…").click()
    expect(night.get_by_role("dialog")).to_contain_text("the limit is 1.")
    night.get_by_label("New skip limit").fill("2")
    button(night, "Restart it").click()
    expect(night.get_by_text("Restarted 1 execution.")).to_be_visible()
    assert work_off().status == "COMPLETED"


@pytest.mark.parametrize("arrives", [False, True], ids=["request lost", "answer lost"])
def test_a_save_that_the_network_cut_says_so_until_it_is_made(pages, arrives):
    day, _ = pages
    type_into(day, "two", "2")
    expect(day.locator(".editor")).to_contain_text("Valid")
    day.route("**/0/?version=*", lambda route: (arrives and route.fetch(), route.abort()), times=1)

    day.keyboard.press("Enter")
    expect(day.get_by_text("Not saved, as far as is known")).to_be_visible()
    expect(day.get_by_text("Valid")).to_be_hidden()
    save(day, "three", "3")
    button(day, "Replay all 4").click()
    expect(day.locator(".editor textarea")).to_be_focused()
    expect(day.get_by_text("Not saved, as far as is known")).to_be_visible()

    day.keyboard.press("Enter")
    expect(button(day, "2")).to_be_visible()
    assert (edits()[:2], AuditEntry.objects.filter(action="edit record").count()) == (
        [{"number": "2"}, {"number": "3"}],
        2,
    )


def test_setting_a_field_spares_sound_values_unless_it_is_asked_to(pages):
    day, _ = pages
    button(day, "Set a field…").click()
    expect(day.get_by_label("Field", exact=True)).to_have_value("number")
    expect(button(day, "Set it in 3 records")).to_be_enabled()
    day.get_by_label("Value", exact=True).fill("new")

    day.get_by_label("Field", exact=True).select_option("text")
    expect(button(day, "Set it in 0 records")).to_be_disabled()
    day.get_by_label("Also replace it in 3 records where it is sound or already corrected").check()
    expect(button(day, "Set it in 3 records")).to_be_enabled()
    button(day, "Set it in 3 records").click()

    expect(day.get_by_text("text is set in 3 records")).to_be_visible()
    assert edits() == [{"text": "new"}] * 3 + [None]


def test_ticks_last_across_pages_and_a_list_that_was_emptied_leads_on(sign_in, csv_file):
    run = run_job(loader(), {"source": csv_file([1, *(f"x{number},t" for number in range(26))])})
    day = sign_in("day")
    day.goto(f"/skips/?execution={run.execution.pk}&state=open")
    day.get_by_label("Choose rows.csv, line 3", exact=True).check()
    day.get_by_role("link", name="Next").click()
    day.get_by_label("Choose rows.csv, line 28").check()
    assert [row["number"] for row in download(day)] == ["x0", "x25"]

    for count in (2, 24):
        button(day, "Dismiss…").click()
        day.get_by_label("Reason").fill("Not ours")
        button(day, f"Dismiss {count} records").click()
        expect(day.get_by_text(f"Dismissed {count} records.")).to_be_visible()
        expect(day.get_by_role("rowheader")).to_have_count(24 if count == 2 else 0)

    day.get_by_role("link", name="All 26").click()
    button(day, "Reopen all 26").click()
    button(day, "Reopen 26 records").click()
    expect(day.get_by_text("Reopened 26 records.")).to_be_visible()
    assert set(states()) == {"open"}
