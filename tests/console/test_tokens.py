import json
from functools import partial
from io import StringIO

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command
from playwright.sync_api import expect

from jobs.models import ApiToken, AuditEntry
from jobs.operations import tokens
from jobs.operations.refusals import Refusal
from tests.console.support import sign_in, signed_in, texts
from tests.support.defining import OPERATOR, at_once


@pytest.fixture
def member(db, django_user_model):
    def make(name, group):
        user = django_user_model.objects.create_user(name, password="a password")
        user.groups.add(Group.objects.get(name=group))
        return user

    return make


def test_people_see_and_revoke_their_own_tokens_and_an_administrator_everyones(client, member):
    token, text = tokens.create_token(OPERATOR, member("owner", "Viewer"), "<b>nightly</b>")

    client.force_login(member("other", "Operator"))
    assert b"nightly" not in client.get("/tokens/").content
    assert client.post(f"/tokens/{token.pk}/revoke/").status_code == 404
    assert tokens.bearer_of(text).name == "owner"

    client.force_login(member("boss", "Admin"))
    assert b"&lt;b&gt;nightly" in client.get("/tokens/").content
    client.post(f"/tokens/{token.pk}/revoke/")
    assert tokens.bearer_of(text) is None
    assert AuditEntry.objects.get(action="revoke token").actor == "boss"


def test_the_command_makes_lists_and_revokes_a_token(member):
    def apitoken(*arguments):
        call_command("apitoken", *arguments, stdout=(out := StringIO()), stderr=StringIO())
        return out.getvalue().strip()

    member("robot", "Viewer")
    text = apitoken("create", "robot", "metrics", "--days=7")
    assert tokens.bearer_of(text).name == "robot"
    assert text not in apitoken("list")
    apitoken("revoke", str(ApiToken.objects.get().pk))

    assert [each["state"] for each in json.loads(apitoken("list", "--json"))] == ["revoked"]
    with pytest.raises(SystemExit, match="2"):
        apitoken("create", "nobody", "metrics")


def test_a_token_is_made_used_and_revoked_and_the_reference_page_works_within_the_policy(live_server, page, member):
    member("someone", "Operator")
    complaints, hosts = [], set()
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]) if "://" in request.url[:8] else None)
    page.goto(f"{live_server.url}/tokens/")
    page.get_by_label("Username").fill("someone")
    page.get_by_label("Password").fill("a password")
    page.get_by_role("button", name="Log in").click()

    page.get_by_label("What it is for").fill("Nightly export")
    page.get_by_role("button", name="Make a token").click()
    text = page.locator("#new-token").inner_text()
    assert tokens.bearer_of(text).name == "someone"
    page.get_by_role("button", name="Revoke…").click()
    page.locator("#confirm").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("cell", name="Revoked")).to_be_visible()
    assert text not in page.content()

    page.get_by_role("link", name="API reference").click()
    page.get_by_text("Launch", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_placeholder("job").fill("people_etl")
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("201")
    assert (complaints, hosts) == ([], {live_server.url.split("/")[2]})


def test_reloading_the_page_of_a_new_token_makes_no_second_one(live_server, page):
    sign_in(page, live_server, "someone", "Viewer").goto(f"{live_server.url}/tokens/")

    def make():
        page.get_by_label("What it is for").fill("Export")
        page.get_by_role("button", name="Make a token").click()
        return page.locator("#new-token").inner_text()

    text = make()
    page.reload()

    expect(page.get_by_role("status")).to_contain_text(f"already made the token Export (…{text[-4:]})")
    expect(page.get_by_role("cell", name="Active")).to_have_count(1)
    assert make() != text


@pytest.mark.django_db(transaction=True)
def test_one_form_that_is_sent_twice_at_once_makes_one_token(member):
    make = partial(tokens.create_token, OPERATOR, member("someone", "Viewer"), "Export", request_key="a form")

    outcomes = at_once([make, make])

    assert ({type(each) for each in outcomes}, ApiToken.objects.count()) == ({tuple, Refusal}, 1)


def test_a_deactivated_users_token_is_suspended_and_can_still_be_revoked(member):
    user = member("gone", "Viewer")
    _, text = tokens.create_token(OPERATOR, user, "Export")
    user.is_active = False
    user.save()

    cells = texts(signed_in("Admin").get("/tokens/"), "//tbody//td")

    assert (cells[1], cells[-1], tokens.bearer_of(text)) == ("SuspendedIts user is deactivated.", "Revoke…", None)
