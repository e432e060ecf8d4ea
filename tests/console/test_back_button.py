"""Back leads to a form as it was left, and to what sending it would do now."""

import re

import pytest
from playwright.sync_api import expect

from jobs import Job, param, tasklet
from jobs.models import JobExecution
from tests.console.support import sign_in
from tests.support.browser import machines_browser

PEOPLE = {"name": "mine.csv", "mimeType": "text/csv", "buffer": b"first_name,age,email\nA,30,a@example.com\n"}


@pytest.fixture(scope="module", params=["loaded again", "kept in memory"])
def back_browser(browser, request):
    """Playwright turns off the cache in which browsers keep the pages that were left."""
    if request.param == "loaded again":
        yield browser
        return
    caching = browser.browser_type.launch(
        executable_path=machines_browser(),
        ignore_default_args=["--disable-back-forward-cache"],
        args=[
            "--disable-quic",
            "--enable-features=CacheControlNoStoreEnterBackForwardCache:level/restore-unless-http-only-cookie-change",
        ],
    )
    yield caching
    caching.close()


@pytest.fixture
def page(back_browser, live_server):
    with back_browser.new_context(base_url=live_server.url) as context:
        yield sign_in(context.new_page(), live_server, "operator", "Operator")


def launch_and_come_back(page):
    page.get_by_role("button", name="Launch", exact=True).click()
    expect(page.locator("h1")).to_contain_text("#")
    page.evaluate("history.back()")


def test_after_a_launch_the_form_has_its_upload_and_says_that_it_is_already_launched(page):
    page.goto("/jobs/people_etl/launch/")
    page.locator("[type=file]").set_input_files(PEOPLE)
    expect(page.locator("#plan")).to_contain_text("This will be a new run.")

    launch_and_come_back(page)

    expect(page.locator("#plan")).to_contain_text("already")
    expect(page.get_by_role("radio", name=re.compile("mine.csv uploaded"))).to_be_checked()


@pytest.mark.parametrize("words", ["a&b <c>", "long," * 2000 + "end"], ids=["short", "too long for an address"])
def test_after_a_launch_the_plan_is_that_of_the_values_in_the_form(page, words):
    page.goto("/jobs/uppercase_words/launch/")
    page.get_by_label("words").fill(words)

    launch_and_come_back(page)

    expect(page.get_by_label("words")).to_have_value(words)
    expect(page.locator("#plan")).to_contain_text("already")


def test_where_the_form_promises_a_new_run_it_makes_one_and_its_address_holds_no_secret(page):
    class Ping(Job, name="ping"):
        host: str = param(identifying=False)
        token: str | None = param(secret=True)

        @tasklet()
        def call(self):
            pass

    page.goto("/jobs/ping/launch/")
    page.get_by_label("token").fill("hunter2")
    page.get_by_label("host").fill("north")
    launch_and_come_back(page)
    expect(page.locator("#plan")).to_contain_text("This will be a new run.")
    assert page.evaluate("location.search") == "?host=north"

    launch_and_come_back(page)

    assert JobExecution.objects.count() == 2
