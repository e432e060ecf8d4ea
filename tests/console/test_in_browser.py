"""A newcomer's and an operator's tasks, in Chromium, against `up` and its real worker."""

import csv
import json
import re
import shutil
from datetime import date, timedelta

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.installation import Console, Installation

expect.set_options(timeout=30_000)

APPS = ["tests.console.site"]
LONG_NAME = "reconcile_the_accounts_of_every_subsidiary_with_the_general_ledger_and_report_differences"


@pytest.fixture(scope="module")
def site(migrated_cluster, tmp_path_factory):
    """One `up` for all the tests that leave it running. Each brings data that no other uses."""
    folder = tmp_path_factory.mktemp("console")
    site = Installation(folder / "home", folder, apps=APPS)
    shutil.copytree(migrated_cluster, site.postgres.cluster.data)
    try:
        site.console = site.up()
        yield site
    finally:
        site.close()


@pytest.fixture
def visit(site, page):
    log_in(page, site.console)
    return lambda path: page.goto(site.console.url + path)


@pytest.fixture(autouse=True)
def _nothing_breaks_the_content_security_policy(page):
    refused = []
    page.on("console", lambda message: "Content Security Policy" in message.text and refused.append(message.text))
    yield
    assert not refused


def log_in(page, console):
    page.goto(console.url)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(console.password)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{console.url}/")


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def heading(page):
    return page.get_by_role("heading", level=1)


def upload(page, name, content):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})
    expect(page.get_by_role("radio", name=re.compile(f"{name} uploaded"))).to_be_checked()


def download(page, name):
    with page.expect_download() as started:
        link(page, name).click()
    assert started.value.suggested_filename == name
    return list(csv.DictReader(started.value.path().read_text(encoding="utf-8-sig").splitlines()))


def confirm(page, action):
    button(page, f"{action}…").click()
    button(page.get_by_role("dialog"), action).click()


def people(name, count, bad=()):
    lines = (f"{name},{'n/a' if number in bad else 30},p{number}@example.com\n" for number in range(1, count + 1))
    return f"first_name,age,email\n{''.join(lines)}".encode()


def test_a_newcomer_runs_the_sample_restarts_a_failure_and_finds_both_after_ctrl_c(install, page):
    site = install(fresh=True)
    console = site.up()
    log_in(page, console)

    link(page, "people_etl").click()
    link(page, "Launch").click()
    page.get_by_label("10,000 people").check()
    expect(page.get_by_text("This will be a new run.")).to_be_visible()
    button(page, "Launch").dblclick()
    expect(heading(page)).to_have_text("people_etl #1 With skips")
    assert sum(int(row["people"]) for row in download(page, "ages.csv")) == 9994
    link(page, "Review 6 skipped").click()
    expect(page.get_by_text("forty").first).to_be_visible()

    link(page, "Jobs").click()
    link(page, "Launch people_etl").click()
    upload(page, "mine.csv", people("Mine", 3000, bad=range(2100, 2201)))
    button(page, "Launch").click()
    expect(page.locator("#story")).to_contain_text("Failed in load at line 2,201 of mine.csv. 2,000 records are")
    expect(page.locator("#story .bad-value")).to_have_text("n/a")
    link(page, "Restart…").click()
    upload(page, "mine.csv", people("Mine", 3000))
    button(page, "Restart").click()
    expect(heading(page)).to_have_text("people_etl #3 Completed")
    assert site.sql("SELECT count(*), count(DISTINCT email) FROM examples_person WHERE first_name = 'Mine'") == [
        (3000, 3000)
    ]
    link(page, "load").click()
    expect(page.get_by_text("2,000 by earlier attempts")).to_be_visible()

    console.process.press_ctrl_c()
    assert console.process.wait(60) == 0
    page.goto(f"{site.up().url}/executions/")
    expect(page.locator("main tbody th a")).to_have_text(["people_etl #3", "#2, attempt 1", "people_etl #1"])


def test_a_failures_line_is_one_click_from_the_overview_and_its_restart_three(site, page, visit):
    (site.cwd / "night.csv").write_bytes(people("Night", 1500, bad=range(1100, 1250)))
    site.run("job", "run", "people_etl", "source=night.csv", "--queue", expect=1)

    visit("/")
    row = page.locator("#attention li", has_text="night.csv, line 1,201")
    row.get_by_role("link", name="people_etl").click()
    expect(page.locator("#story tbody td")).to_have_text(["1,201", "Night", "n/a", "p1200@example.com"])

    visit("/")
    link(row, "Restart…").click()
    expect(page.get_by_text("It goes on in load at line 1,002 of night.csv.")).to_be_visible()
    page.get_by_label("Skip limit").fill("150")
    button(page, "Restart").click()
    expect(page.locator("#story")).to_contain_text("1,350 written, 0 filtered, 150 skipped")


def test_an_unclear_file_is_previewed_given_its_options_and_dry_run_before_its_launch(site, page, visit):
    visit("/jobs/load_visits/launch/")
    upload(page, "visits.csv", "first_name:day\nZoë:03/04/2026\nZoë:never\n".encode("cp1252"))
    plan = page.locator("#plan")

    expect(plan).to_contain_text("encoding")
    page.get_by_label("Encoding").fill("cp1252")
    page.keyboard.press("Tab")
    expect(plan).to_contain_text("delimiter option")
    page.get_by_label("Separator").fill(":")
    page.keyboard.press("Tab")
    expect(plan).to_contain_text("date_order option")
    page.get_by_label("Date order").select_option("Day first")
    expect(plan.locator("tbody tr").first.locator("td")).to_have_text(["2", "Zoë", "03/04/2026"])

    button(page, "Dry run").click()
    expect(plan).to_contain_text("2 read = 1 written + 0 filtered + 1 bad")
    visitors = "SELECT first_name, age FROM examples_person WHERE email = 'visitor@example.com'"
    assert site.sql(visitors) == []
    button(page, "Launch").click()
    expect(heading(page)).to_contain_text("With skips")
    assert site.sql(visitors) == [("Zoë", 4)]

    link(page, "Launch again…").click()
    confirm(page, "Run again")
    expect(heading(page)).to_contain_text("With skips")
    assert site.sql(visitors) == [("Zoë", 4)] * 2


def test_last_tuesdays_run_is_found_by_a_value_and_launched_again_with_one_changed(site, page, visit):
    tuesday = date.today() - timedelta((date.today().weekday() - 2) % 7 + 1)
    for day in (tuesday, tuesday + timedelta(1)):
        site.run("job", "run", "send_report", f"day={day}", "region=north", "limit=2.125")

    visit("/executions/")
    page.get_by_label("Parameter value").fill(str(tuesday))
    page.keyboard.press("Enter")
    expect(page.locator("main tbody tr")).to_have_count(1)
    page.get_by_role("link", name="send_report").click()
    link(page, "Launch again…").click()
    expect(page.locator("#plan")).to_contain_text("already complete")
    page.get_by_label("region").select_option("south")
    expect(page.locator("#plan")).to_contain_text("This will be a new run.")
    button(page, "Launch").click()

    expect(page.locator("#log")).to_contain_text(f"Sent {tuesday} for south to ['Lee, Ann', 'Bo'], up to 2.125")


def test_a_running_steps_log_is_read_and_searched_and_its_output_downloaded(site, page, visit):
    gate = site.cwd / "gate"
    visit(f"/jobs/watch/launch/?gate={gate}")
    button(page, "Launch").click()
    log = page.locator("#log-tail")
    expect(log).to_contain_text("Beat 3")

    log.get_by_text("Waiting for the gate").select_text()
    lines = log.locator("time").count()
    page.wait_for_timeout(2500)
    assert (log.locator("time").count(), page.evaluate("String(getSelection())")) == (
        lines,
        "Warning: Waiting for the gate",
    )
    page.get_by_label("Search the log").fill("waiting")
    expect(log.locator("time")).to_have_count(1)

    polls = []
    page.on("request", lambda request: polls.append(request.url))
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.wait_for_timeout(200)
    polls.clear()
    page.wait_for_timeout(1500)
    assert polls == []
    page.evaluate("delete document.hidden")

    gate.touch()
    expect(heading(page)).to_contain_text("Completed")
    assert download(page, "result.csv") == [{"gate": "open"}]
    expect(page.get_by_label("Search the log")).to_have_value("waiting")
    expect(page.locator("[data-live]")).to_have_count(0)
    polls.clear()
    page.wait_for_timeout(1500)
    assert polls == []


def test_a_step_that_ignores_a_stop_is_forced_and_then_abandoned(site, page, visit):
    gate = site.cwd / "stubborn"
    visit(f"/jobs/watch/launch/?gate={gate}&stubborn=yes")
    button(page, "Launch").click()
    expect(heading(page)).to_contain_text("Running")

    button(page, "Stop…").click()
    page.keyboard.press("Escape")
    confirm(page, "Stop")
    expect(heading(page)).to_contain_text("Stopping")
    confirm(page, "Force stop")
    expect(heading(page)).to_contain_text("Stopped")
    gate.touch()
    confirm(page, "Abandon")
    expect(heading(page)).to_contain_text("Abandoned")


def test_no_worker_is_seen_at_a_glance_and_a_queued_run_says_why(install, page):
    site = install()
    site.env["DJANGO_SUPERUSER_PASSWORD"] = "a password"
    site.run("createsuperuser", "--no-input", "--username=admin", "--email=admin@example.com")
    server = site.start("serve", "--port=0")
    url = re.search(r"(http://\S+)/", server.output)[1]
    log_in(page, Console(url, "a password", server))
    expect(page.locator(".health")).to_contain_text("No worker")

    link(page, "Launch uppercase_words").click()
    button(page, "Launch").click()
    expect(page.locator("#story")).to_contain_text("No worker is running. Start one with batchadmin worker")
    site.start("worker", "--concurrency=1")
    expect(heading(page)).to_contain_text("Completed")

    link(page, "Overview").click()
    expect(page.locator(".health")).to_contain_text("1 worker")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The console cannot be reached")


def test_the_pages_are_accessible_and_fit_a_phone_in_light_and_dark(site, page, visit):
    failed = site.run("job", "run", LONG_NAME, "parts=14", "--json", expect=1)
    number = json.loads(failed.stdout)["id"]
    step = f"/executions/{number}/steps/compare_each_subsidiary_with_the_general_ledger_line_by_line/"
    paths = [
        *("/", f"/jobs/{LONG_NAME}/", "/jobs/expand_states/launch/?source=sample&source.sheet=1", "/executions/"),
        *(f"/executions/{number}/{rest}" for rest in ("", "restart/")),
        *(step, f"{step}2/", "/executions/all/abandon/", "/workers/", "/audit/", "/accounts/login/"),
    ]
    for path in paths:
        for width, scheme in ((375, "dark"), (1360, "light")):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            visit(path)
            if "launch" in path:
                expect(page.locator("#preview")).to_be_visible()
            found = Axe().run(page).response["violations"]
            serious = [(each["id"], each["nodes"][0]) for each in found if each["impact"] in ("serious", "critical")]
            assert serious == [], (path, scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path


@pytest.mark.long
def test_a_killed_workers_step_needs_attention_long_before_its_lease_expires(install, page):
    site = install(apps=APPS, BATCHADMIN_LEASE_SECONDS="600", DJANGO_SUPERUSER_PASSWORD="a password")
    site.run("createsuperuser", "--no-input", "--username=admin", "--email=admin@example.com")
    server, worker = site.start("serve", "--port=0"), site.start("worker", "--concurrency=1")
    url = re.search(r"(http://\S+)/", server.output)[1]
    log_in(page, Console(url, "a password", server))
    site.run("job", "run", "watch", "gate=never", "--detach")
    page.goto(f"{url}/workers/")
    expect(page.locator("main")).to_contain_text("1 of 1 slot busy")

    for process in [*worker.descendants(), worker]:
        process.kill()

    expect(page.locator("#silent")).to_contain_text("Lost")
    expect(page.locator("#deserted")).to_contain_text("watch #1")
    assert page.get_by_text("Running outside the workers").count() == 0
    link(page, "Overview").click()
    expect(page.locator("#attention li", has_text="watch #1")).to_contain_text("has gone silent")
