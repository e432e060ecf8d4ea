"""The console and the API of a running `up`."""

import time
import uuid

import requests
from harness import wait_for


class Web:
    """`up`, as a program with a token and as an operator who has logged in see it."""

    def __init__(self, site, url, password):
        self.url = url
        self.token = site.run("apitoken", "create", "admin", "benchmark").stdout.strip()
        self.browser = direct_session()
        login = self.browser.get(f"{url}/accounts/login/")
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": self.browser.cookies["csrftoken"]}
        self.browser.post(login.url, form).raise_for_status()

    def call(self, method, path, **request):
        with direct_session() as session:
            headers = {"Authorization": f"Bearer {self.token}"}
            reply = session.request(method, f"{self.url}/api/v1{path}", headers=headers, **request)
        assert reply.ok, f"{path}: {reply.status_code} {reply.text}"
        return reply

    def api(self, path, body=None):
        return self.call("POST" if body else "GET", path, json=body).json()

    def submit(self, path, form, **files):
        """Send one of the console's forms, and give the page that it leads to."""
        form = {**form, "csrfmiddlewaretoken": self.browser.cookies["csrftoken"]}
        reply = self.browser.post(f"{self.url}{path}", form, files=files)
        assert reply.ok, f"{path}: {reply.status_code}"
        return reply

    def launch_small_job(self):
        return self.api("/jobs/small/launch", {"count": 10, "label": uuid.uuid4().hex})["id"]

    def ended(self, execution):
        wait_for(lambda: self.api(f"/executions/{execution}")["ended_at"], f"execution {execution} to end")
        document = self.api(f"/executions/{execution}")
        assert document["status"] == "COMPLETED", document
        return document

    def time_overview(self):
        began = time.perf_counter()
        reply = self.browser.get(f"{self.url}/", allow_redirects=False)
        assert reply.status_code == 200, f"The overview answered {reply.status_code}."
        return time.perf_counter() - began


def direct_session():
    session = requests.Session()
    session.trust_env = False  # No proxy stands between it and the console.
    return session
