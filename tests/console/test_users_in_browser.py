"""Administrators at the user pages, alone and two at once."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.contrib.auth.models import User
from playwright.sync_api import expect

from jobs.operations import tokens
from jobs.operations.access import Actor
from jobs.scheduling import schedules
from tests.console.support import member, sign_in
from tests.support.defining import OPERATOR


@pytest.fixture
def first(page, live_server):
    return sign_in(page, live_server, "first", "Admin")


@pytest.fixture
def other_page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def second(other_page, live_server):
    return sign_in(other_page, live_server, "second", "Admin")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def box(page, group):
    return page.locator(f"[name=groups][value={group}]")


def enter_password(page, password):
    page.locator("[name=password]").fill(password)
    page.get_by_label("Password again").fill(password)


def log_in(page, password):
    page.get_by_label("Username").fill("night")
    page.get_by_label("Password").fill(password)
    press(page, "Log in")


def test_an_admin_adds_a_user_sets_their_password_deactivates_and_deletes_them(first, other_page, live_server):
    first.goto(live_server.url)
    follow(first, "Users")
    follow(first, "Add a user")
    first.get_by_label("Username").fill("night")
    enter_password(first, "the first password")
    box(first, "Operator").check()
    press(first, "Add the user")
    expect(first.get_by_role("status")).to_have_text("night is added.")
    other_page.goto(f"{live_server.url}/jobs/uppercase_words/launch/")
    log_in(other_page, "the first password")
    expect(other_page.locator("h1")).to_have_text("Launch uppercase_words")

    user = User.objects.get(username="night")
    tokens.create_token(OPERATOR, user, "Export")
    schedules.create(Actor.of(user), "uppercase_words", "0 9 * * *", name="mornings")
    follow(first, "Set a password…")
    enter_password(first, "the second password")
    press(first, "Set the password")
    expect(first.get_by_role("status")).to_have_text("The password of night is set.")
    other_page.reload()
    log_in(other_page, "the second password")
    expect(other_page.locator("h1")).to_have_text("Launch uppercase_words")

    press(first, "Deactivate…")
    expect(first.get_by_role("dialog")).to_contain_text("1 schedule will not launch. Their 1 API token will not work.")
    press(first.get_by_role("dialog"), "Deactivate")
    expect(first.locator("h1")).to_have_text("night Deactivated")
    other_page.reload()
    expect(other_page.get_by_role("button", name="Log in")).to_be_visible()

    follow(first, "Delete…")
    expect(first.locator("main li")).to_contain_text(["uppercase_words (mornings)", "Export"])
    press(first, "Delete the user")
    expect(first.locator("tbody th a")).to_have_text(["first"])
    first.goto(f"{live_server.url}/audit/?user=NIGHT&by=First")
    expect(first.locator("tbody td:nth-child(3)")).to_contain_text(
        ["Delete user", "Deactivate user", "Set password", "Add user"]
    )


def test_two_admins_changes_are_merged_and_one_that_collides_shows_both_values(first, second, live_server):
    user = member("night", "Viewer")
    for page in (first, second):
        page.goto(f"{live_server.url}/users/{user.pk}/")
    first.get_by_label("First name").fill("Night")
    first.get_by_label("Email address").fill("one@example.com")
    box(first, "Viewer").uncheck()
    box(first, "Operator").check()
    press(first, "Save")
    expect(first.get_by_role("status")).to_have_text("night is saved.")

    second.get_by_label("Last name").fill("Shift")
    second.get_by_label("Email address").fill("two@example.com")
    box(second, "Admin").check()
    press(second, "Save")
    expect(second.get_by_role("alert")).to_contain_text(
        'first has changed the email address to "one@example.com" since you looked. Yours is "two@example.com".'
    )
    assert User.objects.filter(email="one@example.com", last_name="").exists()
    press(second, "Save")
    expect(second.get_by_role("status")).to_have_text("night is saved.")

    first.goto(f"{live_server.url}/users/?q=night")
    expect(first.locator("tbody tr")).to_contain_text("Night Shift · two@example.com Admin, Operator Active")


def test_a_password_does_not_replace_one_that_another_admin_has_just_set(first, second, live_server):
    user = member("night", "Viewer")
    for page, password in ((first, "the first password"), (second, "the second password")):
        page.goto(f"{live_server.url}/users/{user.pk}/password/")
        enter_password(page, password)
    press(first, "Set the password")
    expect(first.get_by_role("status")).to_have_text("The password of night is set.")

    press(second, "Set the password")

    expect(second.get_by_role("status")).to_contain_text("first has set a password for night since you looked.")
    assert User.objects.get(pk=user.pk).check_password("the first password")
    enter_password(second, "the second password")
    press(second, "Set the password")
    expect(second.get_by_role("status")).to_have_text("The password of night is set.")


def test_the_user_pages_are_accessible_and_fit_a_phone(first, live_server):
    user = member("long" * 37, "Viewer", email=f"{'long' * 15}@example.com")
    tokens.create_token(OPERATOR, user, "long" * 25)
    first.set_viewport_size({"width": 375, "height": 800})

    for rest in ("", "new/", f"{user.pk}/", f"{user.pk}/password/", f"{user.pk}/delete/"):
        first.goto(f"{live_server.url}/users/{rest}")
        found = Axe().run(first).response["violations"]
        assert [each["id"] for each in found if each["impact"] in ("serious", "critical")] == [], rest
        assert first.evaluate("document.documentElement.scrollWidth") <= 375, rest
