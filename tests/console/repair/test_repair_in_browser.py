"""An operator's tasks, in Chromium, against real workers."""

import csv
import json

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.processes import wait_for
from tests.support.repairing import retyped

LAUNCH_FORTY = """
from jobs.testing import run_job
for day in range(40): run_job("call_bank", {"day": day})
"""


@pytest.fixture
def site(install, page):
    site = install(apps=["tests.console.repair.site"])
    console = site.up()
    site.url = console.url
    expect.set_options(timeout=30_000)
    page.goto(f"{console.url}/accounts/login/?next=/skips/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(console.password)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{console.url}/skips/")
    return site


def load(site, job, ages):
    lines = (f"{number:03},{age},p{number}@example.com\n" for number, age in enumerate(ages, 1))
    (site.cwd / "people.csv").write_text("first_name,age,email\n" + "".join(lines))
    return json.loads(site.run("job", "run", job, "source=people.csv", "--queue", "--json").stdout)["id"]


def people(site):
    return site.sql("SELECT first_name, age FROM examples_person ORDER BY first_name")


def check_accessible(page):
    for width, scheme in ((375, "dark"), (1360, "light")):
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        found = Axe().run(page).response["violations"]
        assert [(each["id"], each["nodes"]) for each in found if each["impact"] in ("serious", "critical")] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def replay(page, opener, count):
    button(page, opener).click()
    page.get_by_role("dialog").get_by_role("button", name=f"Replay {count} record").dblclick()


def test_an_operator_opens_a_skipped_chunk_and_sees_its_range_its_cause_and_its_records(site, page):
    number = load(site, "load_teams", [30] * 7 + ["forty"] + [30] * 7)

    page.goto(f"{site.url}/executions/{number}/steps/load/")
    page.get_by_role("link", name="Chunk 2", exact=True).click()

    expect(page.get_by_role("heading", level=1)).to_have_text("Chunk 2 Skipped whole")
    expect(page.get_by_text("Lines 7 to 11 of people.csv")).to_be_visible()
    expect(page.get_by_text("Cause: age is not a whole number")).to_be_visible()
    expect(page.get_by_role("rowheader")).to_have_text(["7", "8", "9", "10", "11"])
    expect(page.locator(".bad-value")).to_have_text("forty")
    check_accessible(page)

    replay(page, "Replay all 5", 5)

    expect(page.locator("#last-replay")).to_contain_text("It repaired 4 records; 1 failed again.")
    assert len(people(site)) == 14

    # An edit that is left for the button is saved first.
    button(page, "forty").click()
    page.locator(".editor textarea").fill("40")
    replay(page, "Replay it", 1)
    expect(page.locator("#last-replay")).to_contain_text("It repaired 1 record.")
    assert len(people(site)) == 15


def test_an_operator_corrects_records_in_place_many_at_once_and_in_a_spreadsheet_and_each_is_loaded_once(site, page):
    number = load(site, "people_etl", [30, "forty", "", "", "", "5O", "6O", "test"])
    heading = page.get_by_role("heading", level=1)
    page.reload()
    check_accessible(page)
    page.get_by_role("link", name=f"Repair people_etl #{number}").click()
    expect(heading).to_have_text("7 records are still open")

    # In place, with the keyboard alone.
    button(page, "forty").press("Enter")
    expect(page.get_by_role("textbox", name="age of people.csv, line 3")).to_be_focused()
    page.keyboard.type("4x")
    expect(page.locator(".editor")).to_contain_text("not a whole number")
    page.keyboard.press("Escape")
    expect(button(page, "forty")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".editor textarea")).to_be_focused()
    page.keyboard.type("40")
    expect(page.locator(".editor")).to_contain_text("Valid · was “forty”")
    check_accessible(page)
    page.keyboard.press("Enter")
    expect(button(page, "40")).to_be_focused()
    page.get_by_label("Choose people.csv, line 3").check()
    replay(page, "Replay 1 chosen", 1)
    expect(heading).to_have_text("6 records are still open")

    # Many at once.
    page.get_by_role("link", name="age is empty").click()
    button(page, "Set a field…").click()
    page.get_by_label("Value", exact=True).fill("18")
    check_accessible(page)
    button(page, "Set it in 3 records").click()
    expect(page.get_by_text("age is set in 3 records")).to_be_visible()
    replay(page, "Replay all 3", 3)
    expect(page.locator("#last-replay")).to_contain_text("It repaired 3 records.")

    # In a spreadsheet, which drops leading zeros and saves with semicolons.
    page.get_by_role("link", name="Open 3").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="As CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with (site.cwd / "corrected.csv").open("w", encoding="utf-8-sig", newline="") as file:
        corrected = [[skip, int(name), age.replace("O", "0"), *rest] for skip, name, age, *rest in rows[:2]]
        csv.writer(file, delimiter=";").writerows([header, *corrected])
    button(page, "Upload corrections").click()
    page.get_by_label("Corrected file").set_input_files(site.cwd / "corrected.csv")
    button(page, "Upload").click()
    expect(page.get_by_text("It changed 2 records, and left out 2 values.")).to_be_visible()
    check_accessible(page)
    page.get_by_role("link", name="Go to the records").click()

    # In the workbook, whose text needs no such care.
    with page.expect_download() as download:
        page.get_by_role("link", name="Download rejects").click()
    workbook = site.cwd / download.value.suggested_filename
    for name, outcome in ((77, "holds the number 77, and not text"), ("0077", "and corrects 1")):
        workbook.write_bytes(retyped(download.value.path().read_bytes(), {rows[0][1]: name}))
        if name == 77:
            button(page, "Upload corrections").click()
        page.get_by_label("Corrected file").set_input_files(workbook)
        button(page, "Upload").click()
        expect(page.get_by_text(outcome)).to_be_visible()
    replay(page, "Replay all 2", 2)
    expect(page.locator("#last-replay")).to_contain_text("It repaired 2 records.")

    # The last is dismissed from its own page.
    page.get_by_role("link", name="Open 1").click()
    page.get_by_role("link", name="9", exact=True).click()
    check_accessible(page)
    button(page, "Dismiss…").click()
    page.get_by_label("Reason").fill("A test entry")
    button(page, "Dismiss 1 record").dblclick()
    expect(heading).to_have_text("people.csv, line 9 Dismissed")

    assert people(site) == [("001", 30), ("002", 40), ("003", 18), ("004", 18), ("005", 18), ("007", 60), ("0077", 50)]
    assert site.run("job", "output", number, "ages.csv").stdout.split()[1:] == ["18,3", "30,1", "40,1", "50,1", "60,1"]
    assert site.sql("SELECT count(*) FROM batch_jobexecution") == [(4,)]


def test_an_operator_sees_that_forty_failures_have_one_cause_acknowledges_it_and_restarts_them_all(site, page):
    site.run("shell", "--command", LAUNCH_FORTY)

    page.get_by_role("link", name="Failures").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("40 failures have 1 cause")
    button(page, "Acknowledge…").click()
    page.get_by_label("Note").fill("The bank is down until 3.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("rowheader")).to_contain_text("admin, just now: The bank is down until 3.")
    check_accessible(page)

    (site.cwd / "bank-is-up").touch()
    page.get_by_role("link", name="ConnectionError in call").click()
    check_accessible(page)
    button(page, "Restart all 40…").click()
    page.get_by_role("dialog").get_by_role("button", name="Restart all 40").dblclick()

    expect(page.get_by_text("Restarted 40 executions.")).to_be_visible()
    statuses = "SELECT status, count(*) FROM batch_jobexecution GROUP BY 1 ORDER BY 1"
    wait_for(lambda: site.sql(statuses) == [("COMPLETED", 40), ("FAILED", 40)])
