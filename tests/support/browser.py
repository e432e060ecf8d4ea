"""Chromium for tests. `python -m tests.support.browser` installs Playwright's if the machine has none."""

import shutil
import subprocess
import sys

import pytest

NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def machines_browser():
    return next(filter(None, map(shutil.which, NAMES)), None)


@pytest.fixture(scope="module")
def browser():
    """A Playwright `Browser`. Tests may use the ORM beside it, with `transactional_db`.

    Playwright keeps an event loop in this thread, which makes Django refuse queries and keep separate connections.
    So it lives for one module only, and later tests have Django's usual checks.
    """
    from django.db import connections
    from playwright.sync_api import sync_playwright

    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        chromium = playwright.chromium.launch(executable_path=machines_browser(), args=["--disable-quic"])
        yield chromium
        chromium.close()
        connections.close_all()


@pytest.fixture
def page(browser):
    """A Playwright `Page`, 1360 px wide, with no cookies. An uncaught JavaScript error fails the test."""
    context = browser.new_context(viewport={"width": 1360, "height": 900})
    page = context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error.message))
    yield page
    context.close()
    assert not errors


if __name__ == "__main__" and not machines_browser():
    sys.exit(subprocess.call([sys.executable, "-m", "playwright", "install", "chromium"]))
