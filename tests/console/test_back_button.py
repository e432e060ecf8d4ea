"""Back leads to a form as it was left, and to what sending it would do now."""

import re

import pytest
from playwright.sync_api import expect

from jobs import Job, param, tasklet
from jobs.models import JobExecution
from tests.console.support import sign_in

PEOPLE = {"name": "mine.csv", "mimeType": "text/csv", "buffer": b"first_name,age,email\nA,30,a@example.com\n"}


@pytest.fixture(autouse=True)
def _signed_in(page, live_server):
    sign_in(page, live_server, "operator", "Operator")


def launch(page):
    page.get_by_role("button", name="Launch", exact=True).click()
    expect(page.locator("h1")).to_contain_text("#")


def test_after_a_launch_the_form_has_its_upload_and_says_that_it_is_already_launched(page, live_server):
    page.goto(f"{live_server.url}/jobs/people_etl/launch/")
    page.locator("[type=file]").set_input_files(PEOPLE)
    expect(page.locator("#plan")).to_contain_text("This will be a new run.")

    launch(page)
    page.go_back()

    expect(page.locator("#plan")).to_contain_text("already")
    expect(page.get_by_role("radio", name=re.compile("mine.csv uploaded"))).to_be_checked()


@pytest.mark.parametrize("words", ["a&b <c>", "long," * 2000 + "end"], ids=["short", "too long for an address"])
def test_after_a_launch_the_plan_is_that_of_the_values_in_the_form(page, live_server, words):
    page.goto(f"{live_server.url}/jobs/uppercase_words/launch/")
    page.get_by_label("words").fill(words)

    launch(page)
    page.go_back()

    expect(page.get_by_label("words")).to_have_value(words)
    expect(page.locator("#plan")).to_contain_text("already")


def test_where_the_form_promises_a_new_run_it_makes_one_and_its_address_holds_no_secret(page, live_server):
    class Ping(Job, name="ping"):
        host: str = param(identifying=False)
        token: str | None = param(secret=True)

        @tasklet()
        def call(self):
            pass

    page.goto(f"{live_server.url}/jobs/ping/launch/")
    page.get_by_label("token").fill("hunter2")
    page.get_by_label("host").fill("north")
    launch(page)
    page.go_back()
    expect(page.locator("#plan")).to_contain_text("This will be a new run.")
    assert page.evaluate("location.search") == "?host=north"

    launch(page)

    assert JobExecution.objects.count() == 2


def test_a_form_that_the_browser_has_kept_in_memory_is_checked_anew_and_is_no_double_click(page, live_server):
    """Chromium never keeps this page, so the test announces its return as a browser that does would."""
    page.goto(f"{live_server.url}/jobs/uppercase_words/launch/")
    expect(page.locator("#plan")).to_contain_text("This will be a new run.")
    page.evaluate("fetch(location.href, {method: 'POST', body: new FormData(document.forms.launch)})")

    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")

    expect(page.locator("#plan")).to_contain_text("already")
    with page.expect_navigation():
        page.get_by_role("button", name="Launch", exact=True).click()
    expect(page.locator("h1")).to_have_text("Launch uppercase_words")
