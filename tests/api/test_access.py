"""Each test walks every endpoint in the OpenAPI document, so a new one is covered without being named here."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission
from django.db import transaction
from django.test import Client
from django.utils import timezone

from jobs.api.app import api as application
from jobs.models import ApiToken, AuditEntry
from jobs.operations import tokens
from tests.support.defining import OPERATOR

SHOW_RECORDS = re.compile(r"skip|change|rejects|/log|inputs|outputs|/state|dry-run|}/failures")
FOR_ADMINS = ("/audit", "/alerts/test")
BODIES = {
    "set_field": {"field": "number", "value": "2"},
    "accept_cells": {"cells": []},
    "dismiss_records": {"reason": "Not ours."},
    "edit_skipped_record": {"fields": {}},
    "create_schedule": {"job": "wages", "cron": "0 3 * * *", "values": {"source": "sample"}},
    "act_on_executions": {"action": "abandon", "where": {"job": "wages"}},
}


def endpoints():
    paths = application.get_openapi_schema()["paths"]
    found = [
        (method.upper(), path.removeprefix("/api/v1"), operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
    ]
    assert len(found) > 50
    return found


@pytest.fixture
def walk(history, upload):
    """Call every endpoint with a sound request, and take back what each did."""

    def call(who):
        for method, path, operation in endpoints():
            content = operation.get("requestBody", {}).get("content", {})
            body = {"file": upload()} if list(content) == ["multipart/form-data"] else {} if content else None
            with transaction.atomic():
                response = who.send(method, path.format(**history.path), BODIES.get(operation["operationId"], body))
                content = b"".join(response._iterator) if response.streaming else response.content
                transaction.set_rollback(True)
            yield method, path, response.status_code, content

    return call


def test_every_endpoint_refuses_an_anonymous_caller(walk, api):
    api.client = Client()

    assert {status for _, _, status, _ in walk(api)} == {401}
    assert [api.client.get(url).status_code for url in ("/api/v1/openapi.json", "/metrics")] == [401, 401]
    assert api.client.get("/api/v1/docs", headers={"Accept": "text/html"}).url == "/accounts/login/?next=/api/v1/docs"


@pytest.mark.parametrize("lacking", ["view_runs", "view_records", "operate", "administer"])
def test_every_endpoint_asks_for_its_permissions_and_no_others(walk, caller, lacking):
    who = caller("Payroll")
    who.user.user_permissions.set(Permission.objects.filter(content_type__app_label="batch").exclude(codename=lacking))

    for method, path, status, _ in walk(who):
        needs = {
            "view_runs": True,
            "view_records": bool(SHOW_RECORDS.search(path)),
            "operate": (method != "GET" or path.endswith("/restart")) and path not in FOR_ADMINS,
            "administer": path in FOR_ADMINS,
        }
        assert (status == 403) == needs[lacking], (method, path, status)


def test_a_viewer_is_never_shown_a_records_values(walk, caller, history):
    viewer = caller("Viewer", "Payroll")
    history.path["execution"] = history.failed.pk

    assert [path for _, path, _, content in walk(viewer) if re.search(rb'\\"(one|two)\\"', content)] == []
    assert [path for _, path, _, content in walk(caller("Admin", "Payroll")) if b'\\"two\\"' in content] != []


def test_a_job_that_is_limited_to_a_group_does_not_exist_for_others(walk, caller):
    inside = {(method, path): status for method, path, status, _ in walk(caller("Admin", "Payroll"))}

    for method, path, status, content in walk(caller("Admin")):
        if "{" in path:
            assert inside[method, path] in ((200, 409) if method == "GET" else (200, 201, 204, 409, 422)), (
                method,
                path,
            )
            assert status == (409 if "fingerprint" in path else 404), (method, path, status)
        elif method == "GET":
            assert status == 200
            assert b"wages" not in content, path
            assert b"whole number" not in content or path == "/jobs", path


@pytest.mark.parametrize("end", ["revoked", "expired", "user inactive", "user deleted"])
def test_a_token_stops_working(api, end):
    assert api.get("/me")["name"] == api.user.username

    if end == "revoked":
        tokens.revoke_token(OPERATOR, api.row.pk)
    elif end == "expired":
        ApiToken.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    elif end == "user inactive":
        type(api.user).objects.update(is_active=False)
    else:
        api.user.delete()

    assert api.get("/me", expect=401)["error"] == "unauthenticated"


def test_a_token_follows_its_users_permissions_and_is_not_stored(caller):
    who = caller("Operator")
    assert "batch.operate" in who.get("/me")["permissions"]

    who.user.groups.clear()

    assert who.get("/me", expect=403)["error"] == "forbidden"
    assert who.token[4:-4] not in f"{list(ApiToken.objects.values())}{list(AuditEntry.objects.values())}"


def test_a_session_may_read_but_changes_nothing_without_its_csrf_token(api, history):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(api.user)
    stop = f"/api/v1/executions/{history.queued.pk}/stop"

    assert browser.get("/api/v1/docs").status_code == 200
    assert browser.get("/api/v1/me", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert browser.post(stop).status_code == 403
    assert browser.post(stop, headers={"X-CSRFToken": browser.cookies["csrftoken"].value}).status_code == 200
