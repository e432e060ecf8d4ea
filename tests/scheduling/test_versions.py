"""Two people change one schedule or trigger."""

import pytest
from playwright.sync_api import expect

from jobs import Job, param, tasklet
from jobs.models import SettingChange, StoredSchedule, StoredTrigger
from jobs.operations.collisions import Colliding
from jobs.scheduling import schedules
from tests.console.support import form_values, signed_in, texts, words
from tests.scheduling.support import sign_in
from tests.support.defining import OPERATOR, at_once

VALUES = {"server": "home", "copies": 2, "tags": ["a, b", "c"]}


@pytest.fixture
def schedule(db):
    class Report(Job, name="report"):
        server: str = ""
        copies: int = 1
        tags: list[str] = param(default=[])
        token: str = param(default="", secret=True)

        @tasklet()
        def send(self): ...

    return schedules.create(OPERATOR, "report", "0 8 * * *", values=VALUES)


@pytest.fixture
def api(db):
    client = signed_in("Operator")

    def call(method, path, body=None):
        answer = getattr(client, method)(f"/api/v1{path}", body or "", content_type="application/json")
        return answer.status_code, answer.json() if answer.content else None

    return call


def test_two_operators_in_the_browser_merge_what_they_can_and_see_what_collides(
    live_server, browser, page, member, schedule
):
    url = f"{live_server.url}/schedules/{schedule.pk}/edit/"
    with browser.new_context() as other:
        first, second = other.new_page(), page
        for name, each in (("first", first), ("second", second)):
            member(name, "Operator")
            sign_in(each, url, name)
        first.get_by_label("Cron line").fill("0 9 * * *")
        first.get_by_label("server").fill("<b>north</b>")
        first.get_by_label("copies").fill("3")
        first.get_by_role("button", name="Save schedule").click()
        expect(first.get_by_text("The schedule is saved.")).to_be_visible()

        second.get_by_label("server").fill("south")
        second.get_by_label("Name of the schedule").fill("nightly")
        second.get_by_role("button", name="Save schedule").click()

        collisions = second.locator("#collisions")
        expect(collisions).to_contain_text("first saved, just now: <b>north</b>")
        expect(collisions).to_contain_text("Yours: south")
        expect(collisions).not_to_contain_text("Cron line")
        expect(second.get_by_label("Cron line")).to_have_value("0 9 * * *")
        assert StoredSchedule.objects.values_list("name", "version").get() == ("", 2)

        second.get_by_role("button", name="Save mine instead").click()
        expect(second.get_by_text("The schedule is saved.")).to_be_visible()

    stored = StoredSchedule.objects.values_list("name", "cron", "values").get()
    assert stored == ("nightly", "0 9 * * *", VALUES | {"server": "south", "copies": "3"})


def test_an_older_form_merges_and_sending_it_twice_changes_nothing_more(schedule, member):
    client, url = signed_in("Operator"), f"/schedules/{schedule.pk}/edit/"
    form = form_values(client.get(url)) | {"cron": "@daily"}
    schedules.edit(member("other", "Operator"), schedule, values={"copies": 5, "tags": ["d"]}, overlap=True)
    schedules.pause(OPERATOR, schedule)

    assert [client.post(url, form).status_code for _ in range(2)] == [302, 302]

    stored = StoredSchedule.objects.values_list("cron", "values", "overlap", "paused", "version").get()
    assert stored == ("@daily", {"copies": 5, "tags": ["d"]}, True, True, 4)


def test_saving_knowingly_still_collides_with_a_third_change(schedule):
    client, url = signed_in("Operator"), f"/schedules/{schedule.pk}/edit/"
    form = form_values(client.get(url)) | {"cron": "@daily"}
    for line in ("@hourly", "@weekly"):
        schedules.edit(OPERATOR, schedule, cron=line)
        page = client.post(url, form)
        assert (page.status_code, line in texts(page, "//*[@id='collisions']")[0]) == (409, True)
        form = form_values(page)


def test_a_mistake_in_an_older_form_does_not_make_it_a_newer_one(schedule):
    client, url = signed_in("Operator"), f"/schedules/{schedule.pk}/edit/"
    form = form_values(client.get(url)) | {"cron": "never"}
    schedules.edit(OPERATOR, schedule, name="theirs")

    client.post(url, form_values(client.post(url, form)) | {"cron": "@daily"})

    assert StoredSchedule.objects.values_list("name", "cron").get() == ("theirs", "@daily")


@pytest.mark.django_db(transaction=True)
def test_of_changes_at_once_one_to_each_field_wins(schedule):
    changes = [{"cron": "@daily"}, {"cron": "@hourly"}, {"name": "nightly"}]

    answers = at_once([lambda each=each: schedules.edit(OPERATOR, schedule, version=1, **each) for each in changes])

    (winner,) = (each for each in answers[:2] if not isinstance(each, Colliding))
    assert StoredSchedule.objects.values_list("name", "cron", "version").get() == ("nightly", winner.cron, 3)


def test_the_api_merges_refuses_a_collision_and_serves_a_client_without_versions(api, schedule, member):
    at = f"/schedules/{schedule.pk}"
    assert api("get", at)[1]["version"] == 1
    schedules.edit(member("other", "Operator"), schedule, cron="@hourly", values=VALUES | {"copies": 3})

    status, refusal = api("patch", at, {"version": 1, "cron": "@daily", "name": "lost"})
    (collision,) = refusal["collisions"]
    assert (status, refusal["error"], bool(collision.pop("at"))) == (409, "collision", True)
    assert collision == {"field": "cron", "yours": "@daily", "theirs": "@hourly", "by": "other", "record": None}

    _, merged = api("patch", at, {"version": 1, "cron": "0 8 * * *", "values": VALUES | {"server": "away"}})
    assert (merged["name"], merged["cron"], merged["version"]) == ("", "@hourly", 3)
    assert merged["values"] == VALUES | {"copies": 3, "server": "away"}
    assert api("patch", at, {"cron": "@daily"})[1]["cron"] == "@daily"
    assert api("patch", at, {"version": 99})[0] == 422


def test_deleting_collides_with_a_change_that_was_not_seen(api, schedule):
    schedules.edit(OPERATOR, schedule, cron="@hourly")
    page = f"/schedules/{schedule.pk}/"
    sent = {"action": "delete", "version": 1}

    answer = signed_in("Operator").post(f"{page}change/", sent, headers={"Referer": page}, follow=True)

    assert 'has changed cron to "@hourly" since you looked' in words(answer)
    assert [api("delete", f"/schedules/{schedule.pk}?version={version}")[0] for version in (1, 2)] == [409, 204]


def test_resuming_a_trigger_collides_with_a_newer_pause_but_not_with_another_resume(api, scheduler, member):
    scheduler.tick()
    trigger = StoredTrigger.objects.get(job_name="sync_prices", paused=True)
    at, other = f"/triggers/{trigger.pk}", member("other", "Operator")
    schedules.resume(other, trigger)
    assert api("post", f"{at}/resume", {"version": 1})[0] == 200

    schedules.pause(other, trigger)
    status, refusal = api("post", f"{at}/resume", {"version": 1})

    assert (status, refusal["collisions"][0]["field"], refusal["collisions"][0]["by"]) == (409, "paused", "other")
    status, resumed = api("post", f"{at}/resume")
    assert (resumed["paused"], resumed["version"]) == (False, 4)


def test_a_secret_collides_unseen_and_goes_to_no_server_that_its_owner_has_not_seen(schedule, member):
    client, url = signed_in("Operator"), f"/schedules/{schedule.pk}/edit/"
    form = form_values(client.get(url)) | {"values.token": "mine-s3cret"}
    theirs = VALUES | {"server": "elsewhere", "token": "their-s3cret"}
    schedules.edit(member("other", "Operator"), schedule, values=theirs)

    page = client.post(url, form)

    assert sorted(texts(page, "//*[@id='collisions']/div/strong")) == ["server", "token"]
    assert "Enter token again" in texts(page, "//*[@id='collisions']")[0]
    assert "s3cret" not in page.text + str(list(SettingChange.objects.values()))
