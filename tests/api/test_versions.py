"""A program may say which version it has seen, and need not."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile


@pytest.fixture
def other(caller):
    return caller("Operator", "Payroll")


def test_an_edit_against_an_older_version_is_merged_or_shows_both_values(api, other, history):
    at = f"/skips/{history.path['skip']}"
    seen = api.get(at)["version"]
    other.post(at, {"fields": {"number": "2"}, "version": seen}, method="PATCH")

    merged = api.post(at, {"fields": {"text": "v"}, "version": seen}, method="PATCH")
    refused = api.post(at, {"fields": {"text": "v", "number": "22"}, "version": seen}, 409, method="PATCH")

    assert (merged["edits"], merged["version"] > seen) == ({"number": "2", "text": "v"}, True)
    assert [(each["field"], each["yours"], each["theirs"], each["by"]) for each in refused["collisions"]] == [
        ("number", "22", "2", other.user.username)
    ]
    assert api.post(at, {"fields": {"number": "22"}}, method="PATCH")["edits"]["number"] == "22"


def test_a_replay_is_confirmed_with_the_count_and_the_version_of_its_plan(api, other, history):
    at = f"/executions/{history.done.pk}/skips"
    plan = api.post(f"{at}/plan-replay", {})
    other.post(f"{at}/set-field", {"field": "number", "value": "2", "version": plan["version"]})

    assert (
        api.post(f"{at}/replay", {"expected": plan["count"], "version": plan["version"]}, 409)["error"] == "collision"
    )
    api.post(f"{at}/replay", {"version": api.post(f"{at}/plan-replay", {})["version"]}, 201)


def test_what_an_upload_left_out_can_be_listed_used_and_taken_back(api, other, history):
    at, record = f"/executions/{history.done.pk}", f"/skips/{history.path['skip']}"
    file = SimpleUploadedFile("r.csv", api.get(f"{at}/rejects").replace(b",one,", b",22,"))
    other.post(record, {"fields": {"number": "2"}}, method="PATCH")

    answer = api.post(f"{at}/rejects", {"file": file})
    (cell,) = api.get(f"/changes/{answer['change']}/cells")["items"]
    assert (answer["collisions"][0]["theirs"], cell["outcome"], cell["new"]) == ("2", "collided", "22")

    used = api.post(f"/changes/{answer['change']}/accept", {"cells": [cell["id"]]})
    assert api.get(record)["edits"]["number"] == "22"
    first, again = (api.post(f"/changes/{used['id']}/take-back", **{"Idempotency-Key": "back"}) for _ in range(2))
    assert first == again == api.get(f"{at}/changes")["items"][0]
    assert api.get(record)["edits"]["number"] == "2"
    assert [each["kind"] for each in api.get(f"{at}/changes")["items"][:3]] == ["take_back", "accept", "upload"]


def test_a_note_collides_only_for_a_program_that_sends_a_version(api, other, history):
    (group,) = api.get("/failures")
    at = f"/failures/{group['fingerprint']}/acknowledge"
    other.post(at, {"note": "First", "version": group["version"]})

    assert api.post(at, {"note": "Second", "version": group["version"]}, 409)["collisions"][0]["theirs"] == "First"
    api.post(at, {"note": "Second"})
    assert api.get("/failures")[0]["note"] == "Second"
