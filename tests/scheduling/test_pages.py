from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from jobs import InputFile, Job, Pipeline, Trigger, chunked, param, tasklet
from jobs.alerts import alerts
from jobs.models import Firing, JobExecution, StoredSchedule, StoredTrigger
from jobs.readers import CsvReader
from jobs.scheduling import schedules
from jobs.testing import Run, run_job
from jobs.writers import ModelWriter
from tests.console.support import texts
from tests.support.defining import OPERATOR, Line
from tests.testapp.models.engine import Row

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def signed_in(client, member):
    def sign_in(group):
        client.force_login(member(group.lower(), group).user, "django.contrib.auth.backends.ModelBackend")
        return client

    return sign_in


def test_an_operator_makes_pauses_runs_edits_and_deletes_a_schedule(live_server, page, member, monkeypatch):
    monkeypatch.setattr("jobs.engine.claims.dispatch._send", lambda steps: None)
    member("operator", "Operator")
    page.goto(f"{live_server.url}/schedules/")
    page.get_by_label("Username").fill("operator")
    page.get_by_label("Password").fill("password")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing is scheduled")

    page.get_by_role("link", name="New schedule").click()
    page.get_by_role("link", name="uppercase_words").click()
    page.get_by_label("Cron line").fill("0 30 2 ? * MON-FRI")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(page.locator("#preview")).to_contain_text("At 02:30 on Monday through Friday")
    expect(page.locator("#preview")).to_contain_text("02:30:00 JST")
    page.get_by_label("words", exact=True).fill("{yesterdy}")
    page.get_by_role("button", name="Save schedule").click()
    expect(page.get_by_text("{yesterdy} is not a placeholder")).to_be_visible()
    page.get_by_label("words", exact=True).fill("year, {today:%Y}")
    page.get_by_role("button", name="Save schedule").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Paused")

    here = page.url
    page.get_by_role("button", name="Run now").click()
    page.get_by_role("dialog").get_by_role("button", name="Run now").click()
    page.wait_for_url("**/executions/*/")
    zone = StoredSchedule.objects.get().zone
    assert JobExecution.objects.get().parameters == {"words": ["year", str(timezone.localdate(timezone=zone).year)]}

    page.goto(here)
    expect(page.get_by_text("Run by operator.")).to_be_visible()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Cron line").fill("@daily")
    page.get_by_role("button", name="Save schedule").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("At 00:00 every day")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing is scheduled")


def test_a_missed_firing_needs_attention_until_it_is_acknowledged(scheduler, signed_in):
    client = signed_in("Operator")
    scheduler.set_clock(timezone.now() - timedelta(days=3))
    schedule = schedules.create(OPERATOR, "uppercase_words", "0 8 * * *", name=MARKUP, values={"words": MARKUP})
    scheduler.tick((timezone.now() - timedelta(days=1)).replace(hour=23))
    alerts.review()

    for url in ("/", "/schedules/", f"/schedules/{schedule.pk}/", "/alerts/"):
        html = client.get(url).text
        assert "No scheduler was there to fire it." in html
        assert MARKUP not in html

    client.post(f"/schedules/{schedule.pk}/change/?up_to={Firing.objects.latest('id').pk}", {"action": "acknowledge"})
    assert "No scheduler was there" not in client.get("/").text


def test_the_overview_and_a_jobs_page_say_when_it_runs_next(scheduler, signed_in):
    client = signed_in("Viewer")
    schedule = schedules.create(OPERATOR, "uppercase_words", "0 8 29 2 *")

    assert f'datetime="{schedule.next_at.isoformat()}"' in client.get("/").text
    assert "At 08:00 on February 29" in client.get("/jobs/uppercase_words/").text


@pytest.mark.parametrize(("group", "sees_header"), [("Viewer", False), ("Operator", True)])
def test_only_those_who_may_see_records_read_what_a_refused_file_holds(scheduler, signed_in, drop, group, sees_header):
    class Feed(Job, name="feed"):
        source: InputFile
        triggers = [Trigger("*.csv", settle=0)]

        @chunked()
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    drop("rows.csv", [1], header="private,text")
    scheduler.tick()
    html = signed_in(group).get(f"/triggers/{StoredTrigger.objects.get(job_name='feed').pk}/").text

    assert "The file cannot be read." in html
    assert ("private" in html, "Try again" in html) == (sees_header, sees_header)


def test_the_form_never_shows_a_secret_and_saving_it_untouched_changes_nothing(signed_in):
    class Upload(Job, name="upload"):
        token: str = param(secret=True)
        tags: list[str] = param(default=[])

        @tasklet()
        def send(self): ...

    client = signed_in("Operator")
    refused = client.post("/schedules/new/?job=upload", {"cron": "no", "time_zone": "UTC", "values.token": "s3cret"})
    schedule = schedules.create(OPERATOR, "upload", "@daily", values={"token": "s3cret", "tags": '"a, b", c'})
    form = client.get(f"/schedules/{schedule.pk}/edit/")
    assert "s3cret" not in refused.text + form.text + client.get(f"/schedules/{schedule.pk}/").text

    untouched = {"cron": "@daily", "time_zone": "UTC", "values.tags": form.context["values"]["tags"].value()}
    assert client.post(f"/schedules/{schedule.pk}/edit/", untouched).status_code == 302
    assert StoredSchedule.objects.get().values == schedule.values


def test_the_number_of_queries_does_not_grow_with_the_schedules(scheduler, signed_in):
    client, counts = signed_in("Operator"), []
    for more in (1, 5):
        for _ in range(more):
            schedules.run_now(OPERATOR, schedules.create(OPERATOR, "uppercase_words", "@daily"))
        with CaptureQueriesContext(connection) as queries:
            client.get("/schedules/")
        counts.append(len(queries))

    assert counts[0] == counts[1]


def test_a_held_run_says_so_and_an_operator_can_override_it(signed_in):
    client = signed_in("Operator")
    url = f"/executions/{run_job('sync_prices', {'source': 'sample:prices_short.csv'}).execution.pk}/"

    assert "Held before writing. prices_short.csv has 8 records" in client.get(url).text
    assert "Load it as it is" in client.get(f"{url}restart/").text
    client.post(f"{url}restart/", {"_choice": "short_input"})

    assert JobExecution.objects.get(attempt=2).waived == ["short_input"]


def test_loading_a_held_run_as_it_is_does_not_let_it_overwrite_a_later_one(signed_in):
    held = run_job("sync_prices", {"source": "sample:prices_short.csv"}).execution
    run_job("sync_prices", {"source": "sample"})

    text = signed_in("Operator").post(f"/executions/{held.pk}/restart/", {"_choice": "short_input"}).text

    assert ("would bring back older values" in text, held.instance.executions.count()) == (True, 1)


def test_the_heading_counts_a_trigger_as_something_that_runs(scheduler, signed_in):
    scheduler.tick()
    schedules.resume(OPERATOR, StoredTrigger.objects.get(job_name="sync_prices"))

    assert "Watching for files" in signed_in("Viewer").get("/schedules/").text


def test_the_launch_page_counts_a_single_step(signed_in):
    class Sweep(Job, name="sweep"):
        @tasklet()
        def tidy(self): ...

    plan = signed_in("Operator").post("/jobs/sweep/launch/", {"_action": "check"}, headers={"HX-Request": "true"})

    assert "It has the step tidy." in plan.text


def test_a_firing_whose_run_was_restarted_shows_the_restart(scheduler, signed_in):
    class Flaky(Job, name="flaky"):
        fails: bool = param(default=True, identifying=False)

        @tasklet()
        def work(self):
            assert not self.fails

    schedule = schedules.create(OPERATOR, "flaky", "@daily")
    failed = schedules.run_now(OPERATOR, schedule)
    scheduler.work()
    restart = Run(JobExecution.objects.get()).restart({"fails": False}).execution
    client = signed_in("Viewer")

    for url in ("/schedules/", f"/schedules/{schedule.pk}/"):
        (main,) = texts(client.get(url))
        assert ("Failed" in main, "Completed" in main) == (False, True)
        assert f"#{failed.pk}, restarted as #{restart.pk}" in main
    assert client.get("/api/v1/firings").json()["items"][0]["latest_status"] == "COMPLETED"


def test_past_and_coming_times_are_all_in_the_schedules_zone_and_say_so(scheduler, signed_in):
    scheduler.set_clock(timezone.now() - timedelta(days=2))
    schedule = schedules.create(OPERATOR, "uppercase_words", "0 8 * * *", time_zone="Asia/Tokyo")
    scheduler.tick(timezone.now())
    client = signed_in("Viewer")
    client.cookies["batchadmin_zone"] = "America/New_York"

    for url in ("/schedules/", f"/schedules/{schedule.pk}/"):
        times = texts(client.get(url), "//main//time[not(@data-ago)]")
        assert len(times) > 3
        assert all(time.endswith(("08:00 JST", "08:00:00 JST")) for time in times)


def test_a_paused_trigger_lists_the_files_that_wait_for_it(scheduler, signed_in, drop):
    drop("prices/monday.csv", [1])
    scheduler.tick()
    trigger = StoredTrigger.objects.get(job_name="sync_prices", paused=True)

    (main,) = texts(signed_in("Viewer").get(f"/triggers/{trigger.pk}/"))

    assert ("monday.csv" in main, "None is loaded until the trigger is resumed." in main) == (True, True)
    assert not JobExecution.objects.exists()
