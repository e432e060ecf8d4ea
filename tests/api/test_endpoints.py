import json
from datetime import date
from decimal import Decimal
from io import StringIO
from typing import Literal

import jsonschema_rs
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from jobs import Job, tasklet
from jobs.engine.claims import presence
from jobs.models import JobExecution, StepExecution, StoredFile
from tests.support.defining import numbers
from tests.support.repairing import retyped


def test_a_file_is_launched_followed_and_its_output_fetched(api, upload, work):
    queued = api.post("/jobs/wages/launch", {"source": upload("1,a", "2,b", "3,c"), "key": "hunter22"}, 201)
    assert (queued["status"], queued["launched_by"]) == ("QUEUED", api.user.username)
    work(queued)
    at = f"/executions/{queued['id']}"

    call_command("job", "show", queued["id"], "--json", stdout=(printed := StringIO()))
    assert api.get(at) == json.loads(printed.getvalue())
    assert "hunter22" not in printed.getvalue()
    assert api.get(f"{at}/outputs/total.csv").split() == [b"rows", b"3"]
    assert api.get(f"{at}/inputs/source/0") == b"number,text\n1,a\n2,b\n3,c"
    load, _ = api.get(f"{at}/steps")
    chunks = api.get(f"{at}/steps/{load['id']}/chunks")["items"]
    assert [(chunk["first_line"], chunk["written"]) for chunk in chunks] == [(2, 2), (4, 1)]
    StepExecution.objects.update(context={"urls": ["/?key=hunter22"]})
    state = api.get(f"{at}/steps/{load['id']}/state")
    assert (bool(state["checkpoint"]), state["context"]) == (True, {"urls": ["/?key=••••••"]})
    assert [(line["level"], line["message"]) for line in api.get(f"{at}/log?search=LOADING")["items"]] == [
        ("INFO", "Loading rows.csv.")
    ]

    again = api.post("/jobs/wages/launch", {"source": upload("1,a", "2,b", "3,c")}, 409)
    assert (again["error"], again["execution"]) == ("already_complete", queued["id"])
    assert api.post(f"/jobs/wages/launch?like={queued['id']}", {"month": 2}, 201)["parameters"]["month"] == 2


def test_a_read_option_is_taken_and_the_run_says_how_its_file_was_read(api, upload, work):
    work(queued := api.post("/jobs/wages/launch", {"source": upload("1,a\\,b", ""), "source.escape": "\\"}, 201))

    [file] = api.get(f"/executions/{queued['id']}/files")["items"]

    assert (file["file"], file["records"], file["options"]["escape"]) == ("rows.csv", 1, "\\")
    assert api.get(f"/executions/{queued['id']}")["files"] == [file]


def test_one_upload_serves_a_plan_a_dry_run_and_a_launch(api, upload):
    values = {"source": api.post("/uploads", {"file": upload("1,a", "x,b")}, 201)["value"]}

    plan = api.post("/jobs/wages/plan", values)
    assert (plan["action"], plan["first_records"][1]["fields"]) == ("launch", {"number": "x", "text": "b"})
    trial = api.post("/jobs/wages/dry-run", values)
    assert (trial["written"], trial["bad_records"][0]["line"], numbers()) == (1, 3, [])
    api.post("/jobs/wages/launch", values, 201)
    assert api.post("/jobs/wages/plan", values)["refusal"]["error"] == "already_running"
    assert StoredFile.objects.count() == 1


def test_a_jobs_schema_describes_its_launchs_body_and_numbers_stay_exact(api):
    class Bill(Job, name="bill"):
        day: date
        rate: Decimal
        sizes: list[Literal["S", "L"]]
        loud: bool = False

        @tasklet()
        def bill(self):
            pass

    validator = jsonschema_rs.validator_for(api.get("/jobs/bill")["parameters_schema"])
    body = '{"day": "2026-01-31", "rate": 1.100000000000000000001, "sizes": ["S"], "loud": true}'

    answer = api.client.post("/api/v1/jobs/bill/launch", body, "application/json").json()

    assert answer["parameters"] == {**json.loads(body), "rate": "1.100000000000000000001"}
    assert validator.is_valid(json.loads(body))
    assert not any(validator.is_valid({**json.loads(body), **bad}) for bad in ({"sizes": ["M"]}, {"x": 1}, {"day": 1}))


@pytest.mark.parametrize(
    ("address", "content", "media_type", "status", "words"),
    [
        ("/jobs/wages/launch", '{"month": "May"}', "application/json", 422, "source is required"),
        ("/jobs/wages/launch", '{"source": "/etc/hostname"}', "application/json", 422, "input folders"),
        ("/jobs/wages/launch?month=2", "{}", "application/json", 422, "no query parameter 'month'"),
        ("/jobs/wages/launch", "{", "application/json", 400, "not JSON"),
        ("/jobs/wages/launch", "[" * 100_000, "application/json", 400, "not JSON"),
        ("/jobs/wages/launch", '{"month": 1e999999999}', "application/json", 400, "out of range"),
        ("/jobs/wages/launch", " " * 3_000_000, "application/json", 413, "as a file"),
        ("/jobs/wages/launch", '{"month": 2}', "application/x-www-form-urlencoded", 400, "looks like JSON"),
        ("/jobs/wages/launch", "x", "multipart/form-data", 400, "cannot be read"),
        ("/jobs/wage/launch", "{}", "application/json", 404, "Did you mean wages?"),
        ("/jobs/wages/launch/", "{}", "application/json", 404, "no such endpoint"),
        ("/executions/1/skips/dismiss", '{"reason": "r", "were": {}}', "application/json", 422, "were: Extra"),
        ("/uploads", "{}", "application/json", 422, "file: Field required"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_what_is_wrong_and_leaves_nothing(api, address, content, media_type, status, words):
    response = api.client.generic("POST", f"/api/v1{address}", content, media_type)

    assert (response.status_code, JobExecution.objects.count()) == (status, 0)
    assert words in response.json()["message"]


def test_the_history_is_filtered_and_paged_while_it_grows(api, upload):
    def launch(month):
        return api.post("/jobs/wages/launch", {"source": upload("1,a"), "month": month}, 201)["id"]

    ids = [launch(month) for month in range(5)]
    api.post(f"/executions/{ids[1]}/stop")
    first = api.get("/executions?limit=3")
    launch(9)
    second = api.get(f"/executions?limit=3&after={first['next']}")

    assert [each["id"] for each in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    for query, expected in {
        "status=STOPPED": [ids[1]],
        "value=month=3&job=wages": [ids[3]],
        "until=2020-01-01": [],
        "by=nobody": [],
    }.items():
        assert [each["id"] for each in api.get(f"/executions?{query}")["items"]] == expected


def test_all_that_match_are_acted_on_and_a_filter_that_is_not_understood_acts_on_none(api, history):
    assert "No worker is running" in api.get(f"/executions/{history.queued.pk}/delay")["reason"]
    api.post("/executions", {"action": "stop", "where": {"status": "queued!"}}, 422)

    assert api.post("/executions", {"action": "stop", "where": {"job": "wages"}})["done"] == 1
    assert api.post("/executions", {"action": "abandon", "where": {"status": "FAILED"}})["done"] == 1
    assert [each["status"] for each in api.get("/executions")["items"]] == ["STOPPED", "ABANDONED", "COMPLETED"]


def test_a_failure_is_read_and_restarted_with_a_corrected_file(api, history, upload, work):
    at = f"/executions/{history.failed.pk}"
    (failure,) = api.get(f"{at}/failures")["items"]
    assert failure["fields"] == {"number": "two", "text": "t"}
    assert api.get(f"{at}/restart")[0] == {"step": "load", "action": "resume", "committed": 4, "next_line": 6}

    corrected = upload("4,t", "5,t", "two,t", "two,t", "6,t")
    restarted = api.post(f"{at}/restart", {"source": corrected}, 201)

    assert (work(restarted).status, numbers()) == ("COMPLETED", [1, 3, 4, 5, 6])
    assert api.post(f"{at}/abandon", expect=409)["error"] == "not_abandonable"


def test_failures_of_one_cause_are_acknowledged_and_restarted_together(api, history):
    (group,) = api.get("/failures")
    at = f"/failures/{group['fingerprint']}"

    assert api.post(f"{at}/acknowledge", {"note": "Asked the supplier."}) == {"count": 1}
    assert api.get("/failures")[0]["note"] == "Asked the supplier."
    assert api.post(f"{at}/restart") == {"done": 1, "refused": [], "left": 0}
    assert (api.get("/failures"), len(api.get("/failures?days=1"))) == ([], 1)


def test_a_skipped_record_is_dismissed_reopened_edited_and_replayed(api, history, work):
    at = f"/executions/{history.done.pk}/skips"
    (record,) = api.get(f"{at}?search=one")["items"]

    assert api.post(f"{at}/dismiss", {"reason": "No.", "expected": 2}, 409)["error"] == "selection_changed"
    assert api.post(f"{at}/dismiss", {"reason": "No.", "ids": [record["id"]]}) == {"count": 1}
    assert api.get(at)["items"] == []
    assert api.post(f"{at}/reopen", {}) == {"count": 1}
    assert api.post(f"{at}/set-field", {"field": "text", "value": "u", "where": {"field": "number"}}) == {"count": 1}
    edited = api.post(f"/skips/{record['id']}", {"fields": {"number": "2"}}, method="PATCH")
    assert edited["edits"] == {"number": "2", "text": "u"}
    assert api.post(f"{at}/plan-replay", {})["left_behind"] == ["total"]
    work(api.post(f"{at}/replay", {}, 201))

    assert 2 in numbers()
    assert api.get(f"{at}?state=any")["items"][0]["state"] == "repaired"


@pytest.mark.parametrize("query", ["", "?format=xlsx"])
def test_the_rejects_are_downloaded_corrected_and_sent_back(api, history, work, query):
    at = f"/executions/{history.done.pk}/rejects"
    rejects = api.get(at + query)
    content = retyped(rejects, {"one": "2"}) if query else rejects.replace(b",one,", b",2,")
    corrected = SimpleUploadedFile("rejects", content)

    answer = api.post(f"{at}?replay=true", {"file": corrected}, **{"Idempotency-Key": "k"})

    assert (answer["changed"], work(answer["replay"]).status, numbers()[-1]) == (1, "COMPLETED", 2)


def test_a_schedule_is_made_changed_run_and_deleted(api):
    new = {"job": "uppercase_words", "cron": "0 2 * * *", "values": {"words": ["a"]}}
    assert list(api.post("/schedules", {**new, "cron": "never"}, 422)["parameters"]) == ["cron"]
    at = f"/schedules/{api.post('/schedules', new, 201)['id']}"

    changed = api.post(at, {"time_zone": "Asia/Tokyo"}, method="PATCH")
    assert (changed["cron"], changed["values"], changed["time_zone"]) == ("0 2 * * *", {"words": ["a"]}, "Asia/Tokyo")
    assert api.post(f"{at}/pause")["next_firings"] == []
    assert len(api.post(f"{at}/resume")["next_firings"]) == 3
    execution = api.post(f"{at}/run", expect=201)
    assert [firing["execution_id"] for firing in api.get("/firings?job=uppercase_words")["items"]] == [execution["id"]]
    api.post(at, method="DELETE", expect=204)
    api.get(at, expect=404)
    assert api.get(f"/audit?actor={api.user.username}&limit=1")["items"][0]["action"] == "delete schedule"


def test_a_missed_firing_is_retried(api, history):
    (firing,) = api.get("/firings?needs_attention=true")["items"]

    assert api.post(f"/firings/{firing['id']}/retry")["execution"]["status"] == "QUEUED"
    assert api.get("/firings?needs_attention=true")["items"] == []


def test_workers_are_listed_with_the_steps_that_the_caller_may_see(api, caller, history):
    presence.report("w1", "worker", slots=2)
    step = history.queued.steps.get()
    StepExecution.objects.filter(pk=step.pk).update(
        status="RUNNING", worker="w1", token=history.queued.instance.key, lease_expires_at=step.queued_at
    )

    (worker,) = api.get("/workers")

    assert (worker["slots"], [each["id"] for each in worker["steps"]]) == (2, [step.pk])
    assert caller("Viewer").get("/workers")[0]["steps"] == []
