"""What the first release stored opens whole, and goes on.

These tests use only what that release's manual documents. If one fails, mend the product or add a migration: the
fixture and the app stand for what users have, and cannot change. Each test acts on runs that no other test changes.
"""

import json
import re
import tarfile
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.support.installation import CHECKOUT
from tests.support.processes import wait_for
from tests.upgrade.client import FIXTURE, SECRET, Site, items_csv, sha256

SHOWN = json.loads((FIXTURE / "shown.json").read_bytes())
RUNS, TOKENS, UNBROKEN = SHOWN["runs"], SHOWN["tokens"], SHOWN["unbroken"]
EXECUTIONS = [execution["id"] for execution in SHOWN["documents"]["/executions?limit=1000"]["items"]]

SENTENCES = {"summary", "message", "cause", "advice", "reason", "words", "text"}
"""Keys whose text may be reworded, but not lost."""
DEPENDS_ON_TODAY = {"next_firings"}


@dataclass
class FirstLook:
    documents: dict
    downloads: dict
    job_show: dict
    pages: dict


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("upgrade"))) as site:
        with tarfile.open(FIXTURE / "files.tar.gz") as archive:
            for entry in archive:
                (site.cwd / entry.name).parent.mkdir(parents=True, exist_ok=True)
                (site.cwd / entry.name).write_bytes(archive.extractfile(entry).read())
        site.sql((FIXTURE / "database.sql").read_bytes())
        site.run("migrate")
        site.token = TOKENS["admin"]
        site.serve()
        yield site


@pytest.fixture(scope="module")
def first_look(upgraded):
    """What is shown after the upgrade, before any worker or test has changed it."""
    return FirstLook(
        documents={path: upgraded.api(path) for path in SHOWN["documents"]},
        downloads={path: sha256(upgraded.download(path)) for path in SHOWN["downloads"]},
        job_show=json.loads(upgraded.run("job", "show", SHOWN["job_show"]["id"], "--json").stdout),
        pages=console_pages(upgraded),
    )


@pytest.fixture(scope="module")
def site(upgraded, first_look):
    upgraded.start("scheduler")
    upgraded.start("worker", "--concurrency=2")
    return upgraded


def console_pages(site):
    """The lists, each execution's page, and the pages of its steps that it links to."""
    page = site.sign_in("admin")
    lists = ["/", "/jobs/", "/executions/", "/skips/", "/failures/", "/schedules/", "/audit/", "/tokens/"]
    pages = {path: page(path) for path in [*lists, *(f"/executions/{number}/" for number in EXECUTIONS)]}
    details = r'href="(/executions/\d+/steps/\w+/|/(?:schedules|triggers)/\d+/|/skips/\?execution=\d+)"'
    linked = {path for _, text in pages.values() for path in re.findall(details, text)}
    return pages | {path: page(path) for path in sorted(linked)}


def differences(old, new, place=""):
    """Where `new` has lost or changed something that `old` has."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - DEPENDS_ON_TODAY:
            if key not in new:
                yield f"{place} {key}: is gone"
            elif not (key in SENTENCES and "/log" not in place and old[key] and new[key]):
                yield from differences(old[key], new[key], f"{place} {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif old != new:
        yield f"{place}: was {old!r}, is {new!r}"


def address(label):
    return f"/executions/{RUNS[label]['id']}"


def launch_again(site, label, **changes):
    return site.finish(f"/jobs/{RUNS[label]['job']}/launch", RUNS[label]["values"] | changes)


def refusal(site, *arguments):
    return json.loads(site.run("job", *arguments, "--json", expect=2).stdout)["error"]


def firings(site, job, outcome):
    """The oldest first."""
    found = site.api(f"/firings?job={job}&limit=1000")["items"]
    return sorted((each for each in found if each["outcome"] == outcome), key=lambda each: each["due_at"])


def output(site, execution, name):
    assert site.ended(execution)["status"] == "COMPLETED"
    return site.download(f"/executions/{execution}/outputs/{name}").decode()


def numbers(rows):
    return [int(row.split("|")[0]) for row in rows]


@pytest.mark.parametrize(
    ("app", "released"),
    [
        ("jobs", "bf4f159dbadd2910c2d9e097420eb9d0bdcfa41ae63f273bbf8badb5b339124d"),
        ("batchadmin/examples", "acf81394f0b64598c71b977e197e38848807378fddab66e1b258a4105b05313a"),
    ],
)
def test_a_released_migration_is_never_rewritten(app, released):
    source = (CHECKOUT / app / "migrations/0001_initial.py").read_text(encoding="utf-8")

    assert sha256(source.encode()) == released


def test_documents_keep_their_keys_and_values(first_look):
    assert list(differences(SHOWN["documents"], first_look.documents)) == []


def test_the_command_line_shows_an_execution_as_it_did(first_look):
    assert list(differences(SHOWN["job_show"], first_look.job_show)) == []


def test_stored_inputs_and_outputs_keep_their_bytes(first_look):
    assert first_look.downloads == SHOWN["downloads"]


def test_the_console_opens_every_execution_and_its_steps(first_look):
    assert {path: status for path, (status, _) in first_look.pages.items() if status != 200} == {}
    assert f"{address('csv')}/steps/load/" in first_look.pages


def test_stored_advice_names_no_flag_of_the_command_line(first_look):
    status, page = first_look.pages[f"{address('held')}/"]
    story = page[page.index('id="story"') : page.index('id="steps"')]

    assert (status, "override the expectation as you restart." in story) == (200, True)


def test_no_document_or_page_shows_a_stored_secret(first_look):
    assert [path for path, shown in (first_look.documents | first_look.pages).items() if SECRET in str(shown)] == []


@pytest.mark.parametrize("label", SHOWN["labels"]["restart"])
def test_a_restart_ends_with_the_unbroken_result(site, label):
    restarted = site.finish(f"{address(label)}/restart")

    assert site.result(label, restarted) == UNBROKEN[label], restarted["failures"]


@pytest.mark.parametrize("label", ["queued", "handed_over"])
def test_a_run_that_waited_for_a_worker_ends_with_the_unbroken_result(site, label):
    assert site.result(label, site.ended(RUNS[label]["id"])) == UNBROKEN[label]


@pytest.mark.parametrize("label", SHOWN["labels"]["launch_again"])
def test_the_same_launch_restarts_a_failed_instance(site, label):
    restarted = launch_again(site, label)

    assert (restarted["instance"], restarted["attempt"]) == (SHOWN["documents"][address(label)]["instance"], 2)
    assert site.result(label, restarted) == UNBROKEN[label]


def test_a_restart_does_not_show_the_secret_that_it_takes_from_the_context(site):
    path = f"/executions/{site.finish(address('secret') + '/restart')['id']}"

    log = site.download(f"{path}/log").decode()
    states = [site.download(f"{path}/steps/{step['id']}/state").decode() for step in site.api(f"{path}/steps")]

    for text in (log, "".join(states)):
        assert "Bearer" in text
        assert SECRET not in text


@pytest.mark.parametrize("label", ["completed", "pruned"])
def test_the_same_launch_of_a_completed_instance_is_refused(site, label):
    assert refusal(site, "run", "load_file", f"label={label}", "source=inputs/short.csv") == "already_complete"


@pytest.mark.parametrize("label", ["completed_parameters", "completed_folder", "abandoned"])
def test_the_api_refuses_the_same_launch_of_a_finished_instance(site, label):
    status, _ = site.request(f"/jobs/{RUNS[label]['job']}/launch", RUNS[label]["values"])

    assert status == 409


@pytest.mark.parametrize("label", ["completed", "pruned"])
def test_a_corrected_copy_of_a_loaded_file_is_refused(site, label):
    (site.inputs / "copy.csv").write_bytes((site.inputs / "short.csv").read_bytes().replace(b"4.50", b"4.75"))

    status, answer = site.request("/jobs/load_file/launch", {"label": label, "source": "copy.csv"})

    assert (status, json.loads(answer).get("error")) == (409, "already_loaded")


def test_a_folders_loaded_files_are_not_loaded_again(site):
    (site.inputs / "grown").mkdir()
    (site.inputs / "grown/first.csv").write_bytes((site.inputs / "daily/first.csv").read_bytes())
    (site.inputs / "grown/second.csv").write_bytes(items_csv(range(6, 11)))

    launch_again(site, "growing_folder", folder="grown")

    assert numbers(site.rows("growing_folder")) == list(range(1, 11))


def test_an_older_upsert_restarts_only_with_the_override(site):
    def newer_rows():
        return [number for (number,) in site.sql("SELECT number FROM upgrade_price WHERE name ~ 'Newer' ORDER BY 1")]

    older = RUNS["older_upsert"]["id"]
    assert refusal(site, "restart", older) == "stale"
    assert len(newer_rows()) == 29

    site.run("job", "restart", older, "--override")

    assert newer_rows() == list(range(1, 17))
    assert site.sql("SELECT count(*) FROM upgrade_price") == [(30,)]


def test_a_held_run_goes_on_only_with_the_override(site):
    again = site.finish(f"{address('held')}/restart")
    assert (again["status"], site.rows("held")) == ("FAILED", [])

    overridden = site.finish(f"/executions/{again['id']}/restart?override=true")

    assert site.result("held", overridden) == UNBROKEN["held"]


@pytest.mark.parametrize("label", ["file_skips", "query_skips", "sql_skips", "iterable_skips"])
def test_a_replay_loads_the_stored_corrections(site, label):
    replay = site.finish(f"{address(label)}/skips/replay")

    assert site.result(label, replay) == UNBROKEN[label]


@pytest.mark.parametrize("user", SHOWN["users"])
def test_a_token_has_its_users_permissions(site, user):
    caller = site.api("/me", token=TOKENS[user])

    assert caller["name"] == user
    assert set(caller["permissions"]) >= set(SHOWN["users"][user]["permissions"])


def test_a_revoked_token_stays_revoked(site):
    assert site.request("/me", token=TOKENS["revoked"])[0] == 401


def test_a_viewer_still_may_not_operate(site):
    assert site.request("/jobs/close_year/launch", {"day": "2000-12-31"}, token=TOKENS["vera"])[0] == 403


def test_only_its_group_sees_a_job(site):
    assert [site.request("/jobs/call_partner", token=TOKENS[user])[0] for user in ("olga", "vera")] == [200, 404]


def test_a_declared_schedule_catches_up_from_where_it_was(site):
    first = wait_for(lambda: firings(site, "close_year", "launched"), "a firing")[0]

    assert output(site, first["execution_id"], "day.txt") == "2024-12-31"


def test_a_missed_firing_runs_with_its_own_day_and_the_stored_secret(site):
    missed = SHOWN["documents"]["/firings"]["items"]
    first = min((each for each in missed if each["job_name"] == "call_partner"), key=lambda each: each["due_at"])

    execution = site.api(f"/firings/{first['id']}/retry", {}, token=TOKENS["olga"])["execution"]

    assert output(site, execution["id"], "call.txt") == f"2025-01-01 {sha256(SECRET.encode())}"


def test_an_operators_schedule_fires_with_the_stored_secret(site):
    (schedule,) = (each for each in SHOWN["documents"]["/schedules"]["items"] if each["name"] == "second")
    path = f"/schedules/{schedule['id']}"

    def launched():
        return [each for each in firings(site, "call_partner", "launched") if each["schedule_id"] == schedule["id"]]

    site.api(path, {"cron": "* * * * * *"}, method="PATCH", token=TOKENS["olga"])
    firing = wait_for(launched, "a firing")[0]
    site.api(f"{path}/pause", {})

    assert output(site, firing["execution_id"], "call.txt") == f"2020-02-02 {sha256(SECRET.encode())}"


def test_a_trigger_loads_only_the_file_that_it_has_not_had(site):
    for name, content in (("repeat.csv", items_csv(range(1, 6))), ("second.csv", items_csv(range(6, 11)))):
        (site.inputs / name).write_bytes(content)
        arrived = (site.inputs / name).rename(site.inputs / "arrivals" / name)
        wait_for(lambda arrived=arrived: not arrived.exists(), f"the trigger to archive {name}")

    launched = firings(site, "load_arrivals", "launched")
    site.ended(launched[-1]["execution_id"])

    assert [firing["file_name"] for firing in launched] == ["first.csv", "second.csv"]
    assert numbers(site.rows("arrivals")) == list(range(1, 11))
