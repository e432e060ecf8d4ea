"""The order of runs and its conflicts, through each face, with real processes."""

import json
import signal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from tests.support.processes import wait_for

expect.set_options(timeout=30_000)


@pytest.fixture
def site(install):
    site = install(apps=["tests.ordered.app"], BATCHADMIN_LEASE_SECONDS=3)
    site.sql(
        "CREATE TABLE prices (code integer PRIMARY KEY, day integer); CREATE TABLE names (code integer, name text)"
    )
    return site


def days(site):
    return {day for (day,) in site.sql("SELECT day FROM prices")}


def statuses(site):
    return [status for (status,) in site.sql("SELECT status FROM batch_jobexecution ORDER BY id")]


def fail_monday_and_load_tuesday(site):
    (down := site.cwd / "down-1").touch()
    site.run("job", "run", "prices", "day=1", expect=1)
    site.run("job", "run", "prices", "day=2")
    down.unlink()


def test_later_runs_leave_the_workers_free_while_they_wait_and_outlast_a_killed_worker(site):
    site.start("scheduler")
    worker = site.start("worker", "--concurrency=2")
    (slow := site.cwd / "slow-1").touch()
    for day in (1, 3, 2):
        site.run("job", "run", "prices", f"day={day}", "--detach")
    wait_for(lambda: site.sql("SELECT count(*) FROM batch_stepexecution WHERE status = 'WAITING'") == [(2,)])
    site.run("job", "run", "uppercase_words", "words=free", "--queue")

    worker.kill()
    slow.unlink()
    site.start("worker", "--concurrency=2")

    wait_for(lambda: statuses(site) == ["COMPLETED"] * 4)
    assert days(site) == {3}


def test_a_command_waits_for_an_earlier_one_says_so_and_goes_on_when_that_is_killed(site):
    (site.cwd / "slow-1").touch()
    monday = site.start("job", "run", "prices", "day=1")
    wait_for(lambda: days(site))
    stopped, tuesday = (site.start("job", "run", "prices", f"day={day}") for day in (3, 2))
    for command in (stopped, tuesday):
        command.wait_for_output("an earlier run")

    stopped.send_signal(signal.SIGINT)
    assert (stopped.wait(60), "STOPPED" in stopped.output) == (1, True)
    monday.kill()

    assert (tuesday.wait(60), days(site)) == (0, {2})


def test_the_command_line_names_its_own_flags_and_runs_the_later_ones_again(site):
    fail_monday_and_load_tuesday(site)

    refused = site.run("job", "restart", 1, "--json", expect=2)

    assert refused.stderr.splitlines()[1:] == [
        "  To end with the newest values, run it, then the later ones again: add --rerun-later",
        "  If the older values are what you want, run it anyway: add --waive stale",
        "  To give this run up, abandon prices #1: job abandon 1",
    ]
    assert [conflict["code"] for conflict in json.loads(refused.stdout)["conflicts"]] == ["stale"]
    assert "prices #4 followed it. Completed" in site.run("job", "restart", 1, "--rerun-later").stderr
    assert (statuses(site), days(site)) == (["FAILED", *["COMPLETED"] * 3], {2})


def test_the_api_gives_conflicts_as_data_and_takes_a_waiver_by_its_code(site):
    fail_monday_and_load_tuesday(site)
    console = site.up()
    token = site.run("apitoken", "create", "admin", "test").stdout.strip()

    def restart(query):
        url = f"{console.url}/api/v1/executions/1/restart?{query}"
        try:
            answer = urlopen(Request(url, method="POST", headers={"Authorization": f"Bearer {token}"}))
        except HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, json.load(answer)

    status, refusal = restart("waive=short_input")
    (conflict,) = refusal["conflicts"]
    assert (status, conflict["code"], conflict["facts"]) == (409, "stale", {"step": "load", "later_instances": [2]})
    assert [remedy["action"] for remedy in conflict["remedies"]] == ["rerun_later", "waive", "abandon"]
    assert (restart("waive=everything")[0], restart("waive=stale")[0]) == (422, 201)
    wait_for(lambda: statuses(site)[-1] == "COMPLETED")
    assert days(site) == {1}


def test_an_operator_runs_the_later_ones_again_and_sees_how_a_new_file_would_be_read(site, page):
    fail_monday_and_load_tuesday(site)
    (site.cwd / "names.csv").write_text("code,name\nx,José\n", encoding="cp1252")
    site.run("job", "run", "names", "source=names.csv", "source.encoding=cp1252", expect=1)
    console = site.up()
    page.goto(f"{console.url}/executions/1/restart/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(console.password)
    page.keyboard.press("Enter")

    page.get_by_role("button", name="Run it, then the later ones again…").click()
    page.get_by_role("dialog").get_by_role("button", name="Run it, then the later ones again").click()
    wait_for(lambda: statuses(site)[3:] == ["COMPLETED"] * 2)
    assert days(site) == {2}

    page.goto(f"{console.url}/executions/3/restart/")
    corrected = {"name": "names.csv", "mimeType": "text/csv", "buffer": "code,name\n1,José\n".encode()}
    page.locator("[type=file]").set_input_files(corrected)
    expect(page.locator("#preview")).to_contain_text("José")
    page.get_by_role("button", name="Restart", exact=True).click()
    assert wait_for(lambda: site.sql("SELECT name FROM names")) == [("José",)]
