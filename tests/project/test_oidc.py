import base64
import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import rsa
from playwright.sync_api import expect

from tests.support.processes import free_port


class Provider(BaseHTTPRequestHandler):
    """Signs in whoever `server.person` is, without asking."""

    def do_GET(self):
        issuer, address = self.server.issuer, urlsplit(self.path)
        if address.path == "/authorize":
            asked = self.server.asked = dict(parse_qsl(address.query))
            answer = {"code": "the code"} if self.server.person else {"error": "access_denied"}
            self.send_response(302)
            self.send_header("Location", f"{asked['redirect_uri']}?{urlencode({**answer, 'state': asked['state']})}")
            self.end_headers()
        elif address.path == "/userinfo":
            self.answer(self.server.person)
        elif self.server.is_down:
            self.send_error(503)
        else:
            places = {"authorization": "authorize", "token": "token", "userinfo": "userinfo"}
            endpoints = {f"{name}_endpoint": f"{issuer}/{place}" for name, place in places.items()}
            self.answer({"issuer": issuer, "jwks_uri": f"{issuer}/keys", **endpoints})

    def do_POST(self):
        given = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(given["code_verifier"].encode()).digest()).rstrip(b"=")
        assert (given["client_secret"], challenge.decode()) == ("the secret", self.server.asked["code_challenge"])
        claims = {"iss": self.server.issuer, "aud": self.server.audience, "exp": time.time() + 60, **self.server.person}
        self.answer({"access_token": "a", "id_token": jwt.encode(claims, self.server.key, "RS256")})

    def answer(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.issuer, server.audience, server.is_down = f"http://127.0.0.1:{server.server_port}", "console", False
        server.key = rsa.generate_private_key(65537, 2048)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def provider():
    with serving() as server:
        yield server


def test_people_sign_in_through_the_provider_and_get_nothing_until_they_are_given_it(install, provider, page):
    site = install(OIDC_ISSUER=provider.issuer, OIDC_CLIENT_ID="console", OIDC_CLIENT_SECRET="the secret")
    site.run("createsuperuser", "--noinput", "--username=admin", "--email=admin@example.com")
    site.start("serve", f"--port={(port := free_port())}")
    url = f"http://127.0.0.1:{port}"

    def sign_in(heading):
        page.context.clear_cookies()
        page.goto(f"{url}/tokens/")
        page.get_by_role("link", name="Use single sign-on").click()
        expect(page.locator("h1")).to_have_text(heading)

    # The provider's user is named like the local superuser, and has the same address.
    provider.person = {"sub": "1", "preferred_username": "admin", "email": "admin@example.com", "email_verified": True}
    sign_in("You may not do this")
    ((number, name),) = site.sql("SELECT id, username FROM auth_user WHERE NOT (is_superuser OR is_staff)")
    assert name != "admin"
    assert site.sql("SELECT action, username FROM batch_auditentry WHERE actor = 'single sign-on'") == [
        ("add user", name)
    ]

    site.sql(
        "INSERT INTO auth_user_groups (user_id, group_id) SELECT %s, id FROM auth_group WHERE name = 'Viewer'", [number]
    )
    sign_in("API tokens")

    provider.person = {"sub": "2", "preferred_username": "second"}
    page.goto(f"{url}/accounts/oidc/login/?process=connect")
    assert site.sql("SELECT count(DISTINCT user_id) FROM socialaccount_socialaccount") == [(2,)]

    site.sql("UPDATE auth_user SET is_active = false")
    sign_in("Your account is switched off")
    provider.audience = "another client"
    sign_in("You are not signed in")
    provider.person = None
    sign_in("You are not signed in")
    provider.is_down = True
    sign_in("You are not signed in")
    assert page.goto(f"{url}/accounts/signup/").status == 404


@pytest.mark.long
def test_an_account_is_never_given_to_the_same_subject_of_another_issuer(install, provider):
    site = install(OIDC_ISSUER=provider.issuer, OIDC_CLIENT_ID="console", OIDC_CLIENT_SECRET="the secret")

    def serve(at):
        site.env["OIDC_ISSUER"] = at.issuer
        site.start("serve", f"--port={(port := free_port())}")

        def is_let_in(subject):
            at.person = {"sub": subject}
            with requests.Session() as browser:
                browser.trust_env = False
                return {200: True, 403: False}[browser.get(f"http://127.0.0.1:{port}/accounts/oidc/login/").status_code]

        return is_let_in

    first = serve(provider)
    assert [first("new"), first("old")] == [False, False]
    site.sql("UPDATE auth_user SET is_superuser = true")
    # As version 1 stored it.
    site.sql("UPDATE socialaccount_socialaccount SET uid = 'old' WHERE extra_data #>> '{id_token,sub}' = 'old'")

    with serving() as other:
        second = serve(other)
        assert [second("new"), second("old")] == [False, False]
    assert [first("new"), first("old"), first("old")] == [True, True, True]
    assert site.sql("SELECT count(*) FROM auth_user") == [(4,)]


@pytest.mark.parametrize(
    ("variables", "cure"),
    [
        ({"OIDC_ISSUER": "http://id.example.com"}, "https://"),
        ({"OIDC_ISSUER": "https://id.example.com"}, "OIDC_CLIENT_ID"),
    ],
)
def test_an_unsafe_or_incomplete_provider_is_refused_at_start(install, variables, cure):
    done = install(fresh=True, **variables).run("check", expect=None)

    assert done.returncode != 0
    assert cure in done.stderr
