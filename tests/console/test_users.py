"""A member of Admin manages users, and gains nothing by it."""

import getpass
from functools import partial
from io import StringIO

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.test import Client

from jobs.accounts import editing
from jobs.accounts.editing import Profile
from jobs.models import ApiToken, AuditEntry
from jobs.operations import tokens
from jobs.operations.access import Actor
from jobs.operations.refusals import BadParameters, Forbidden
from jobs.scheduling import schedules
from tests.console.support import BACKEND, define_loader, document, form_values, member, signed_in, texts, words
from tests.support.defining import OPERATOR, at_once

pytestmark = pytest.mark.django_db

PASSWORD = {"password": "a new password", "again": "a new password"}
NOBODY = Profile({"first_name": "", "last_name": "", "email": ""}, frozenset())


@pytest.fixture
def as_admin():
    return signed_in("Admin")


def groups_of(user):
    return sorted(user.groups.values_list("name", flat=True))


def trail():
    return list(AuditEntry.objects.order_by("id").values_list("actor", "action", "username", "detail"))


def listed(client, query=""):
    return texts(client.get(f"/users/?{query}"), "//tbody//a")


def save(client, user, **changes):
    """Send the user's form as it is drawn for a superuser, who is offered everything."""
    root = Client()
    root.force_login(User.objects.get_or_create(username="root", is_superuser=True)[0], BACKEND)
    values = form_values(root.get(f"/users/{user.pk}/"), "//form[@id='profile']")
    return client.post(f"/users/{user.pk}/", {**values, "groups": groups_of(user), **changes})


def test_users_are_listed_by_name_and_found_by_any_word_role_or_state(as_admin):
    member("Second", "Viewer", first_name="Night", last_name="Shift", is_active=False)
    member("third", email="100%@example.com")

    assert listed(as_admin) == ["admin", "Second", "third"]
    assert listed(as_admin, "q=shift+NIGHT") == listed(as_admin, "group=Viewer") == ["Second"]
    assert listed(as_admin, "active=False") == ["Second"]
    assert listed(as_admin, "q=%25") == listed(as_admin, "group=-") == ["third"]


def test_paging_gives_each_user_once_and_in_order(as_admin):
    User.objects.bulk_create(User(username=f"user{number:03}") for number in reversed(range(110)))
    seen, url = [], "/users/"
    while url:
        page = as_admin.get(url)
        seen += texts(page, "//tbody//a")
        url = "".join(document(page).xpath("//a[@rel='next']/@href"))

    assert seen == ["admin", *(f"user{number:03}" for number in range(110))]


def beyond_an_admin():
    define_loader("payroll", groups=["Pay"])
    with_permission = member("permitted")
    with_permission.user_permissions.add(Permission.objects.get(codename="change_user"))
    Group.objects.get(name="Operator").permissions.add(Permission.objects.get(codename="delete_group"))
    return [
        *(member("super", is_superuser=True), member("staff", is_staff=True), with_permission),
        *(member("paid", "Pay"), member("once_paid", "Pay", is_active=False), member("grouped", "Of the project")),
        member("widened", "Operator"),
    ]


def test_nothing_changes_ones_own_account_or_one_that_has_more(as_admin):
    for user in [*beyond_an_admin(), User.objects.get(username="admin")]:
        url, before = f"/users/{user.pk}/", User.objects.values().get(pk=user.pk)
        answers = [
            save(as_admin, user, email="mine@example.com"),
            as_admin.post(f"{url}active/", {"active": "no" if user.is_active else "yes"}),
            as_admin.post(f"{url}password/", {**PASSWORD, "version": editing.password_version(user)}),
            as_admin.post(f"{url}delete/", {"version": "[[], []]"}),
        ]

        assert [each.status_code for each in answers] == [403] * 4, user
        assert User.objects.values().get(pk=user.pk) == before
        assert texts(as_admin.get(url), "//main//button | //main//*[contains(@class, 'btn')]") == []
    assert trail() == []


@pytest.mark.parametrize("group", ["Pay", "Of the project", "Operator", "Unheard of"])
def test_a_group_that_has_more_is_not_offered_and_cannot_be_given(as_admin, group):
    beyond_an_admin()
    user = member("plain")

    assert document(as_admin.get("/users/new/")).xpath("//*[@name='groups']/@value") == ["Viewer", "Admin"]
    assert save(as_admin, user, groups=[group]).status_code == 403
    assert as_admin.post("/users/new/", {"username": "new", "groups": [group], **PASSWORD}).status_code == 403
    assert (groups_of(user), User.objects.filter(username="new").exists()) == ([], False)


def test_a_role_that_limits_a_job_is_given_only_by_its_members(as_admin):
    define_loader(groups=["Operator"])
    user = member("plain")

    assert save(as_admin, user, groups=["Operator"]).status_code == 403
    assert save(signed_in("Admin", "Operator"), user, groups=["Operator"]).status_code == 302


def test_no_form_makes_a_superuser_or_a_staff_user(as_admin):
    more = {"is_superuser": "on", "is_staff": "on", "user_permissions": Permission.objects.first().pk}
    as_admin.post("/users/new/", {"username": "new", **PASSWORD, **more})
    save(as_admin, User.objects.get(username="new"), **more)

    user = User.objects.get(username="new")
    assert (user.is_superuser, user.is_staff, user.get_all_permissions()) == (False, False, set())


def test_a_superuser_gives_a_jobs_group_before_it_exists_and_its_members_pass_it_on(admin_client):
    define_loader("payroll", groups=["Pay"])
    first, second = member("first", "Admin", "Of the project"), member("second")

    page = admin_client.get(f"/users/{first.pk}/")
    assert "Gives access to payroll." in words(page)
    admin_client.post(
        page.request["PATH_INFO"], {**form_values(page, "//*[@id='profile']"), "groups": ["Admin", "Pay"]}
    )
    editing.change_user(Actor.of(first), second.pk, NOBODY, Profile(NOBODY.details, frozenset(["Pay"])))

    assert (groups_of(first), groups_of(second)) == (["Admin", "Of the project", "Pay"], ["Pay"])


def test_a_user_of_single_sign_on_gets_a_role_but_no_password(as_admin):
    user = member("outside", password=None)

    save(as_admin, user, groups=["Viewer"])
    refused = as_admin.post(f"/users/{user.pk}/password/", {**PASSWORD, "version": editing.password_version(user)})

    user.refresh_from_db()
    assert (groups_of(user), refused.status_code, user.has_usable_password()) == (["Viewer"], 403, False)
    assert "Set a password" not in words(as_admin.get(f"/users/{user.pk}/"))
    assert "To keep them out, deactivate them" in words(as_admin.get(f"/users/{user.pk}/delete/"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"username": "ADMIN"}, "There is already a user named ADMIN."),
        ({"username": "Operator"}, "Someone has worked here under the name Operator before."),
        ({"username": "<b>"}, "Enter a valid username."),
        ({"username": "x" * 151}, "at most 150 characters"),
        ({"first_name": "a\0b"}, "Null characters are not allowed."),
        ({"email": "nowhere"}, "Enter a valid email address."),
        ({"password": "password", "again": "password"}, "This password is too common."),
        ({"again": "another"}, "The two passwords differ."),
    ],
)
def test_a_mistake_is_named_at_its_field_and_adds_nobody(as_admin, given, message):
    OPERATOR.audit("launch")

    page = as_admin.post("/users/new/", {"username": "new", **PASSWORD, **given})

    assert message in " ".join(texts(page, "//*[contains(@class, 'invalid-feedback')]"))
    assert User.objects.count() == 1


def test_a_users_text_stays_text(as_admin):
    markup = '"><xss a=b>'
    user = member(markup, first_name=markup, email=markup)
    tokens.create_token(OPERATOR, user, markup)
    save(as_admin, user, last_name=markup)

    for url in ("/users/", "/audit/", *(f"/users/{user.pk}/{rest}" for rest in ("", "password/", "delete/"))):
        page = as_admin.get(url)
        assert (markup in words(page), document(page).xpath("//xss | //*[@a]")) == (True, []), url


def test_a_change_that_is_sent_twice_is_made_and_audited_once(as_admin):
    user = member("plain", "Viewer")
    url = f"/users/{user.pk}/"
    profile = {**form_values(as_admin.get(url), "//*[@id='profile']"), "groups": "Operator", "email": "a@example.com"}
    password = form_values(as_admin.get(f"{url}password/")) | PASSWORD

    for rest, values in (("", profile), ("password/", password), ("active/", {"active": "no"})):
        assert [as_admin.post(url + rest, values).url for _ in range(2)] == [url, url]

    assert trail() == [
        ("admin", "change email address", "plain", 'From "" to "a@example.com".'),
        ("admin", "change rights", "plain", "Gave Operator. Took Viewer."),
        ("admin", "set password", "plain", ""),
        ("admin", "deactivate user", "plain", ""),
    ]


def test_a_user_is_not_deleted_with_a_schedule_that_the_warning_did_not_name(as_admin):
    user = member("author", "Operator")
    tokens.create_token(OPERATOR, user, "nightly")
    url = f"/users/{user.pk}/delete/"
    warned = form_values(as_admin.get(url))
    schedules.create(Actor.of(user), "uppercase_words", "0 9 * * *", name="mornings")

    page = as_admin.post(url, warned, headers={"Referer": f"http://testserver{url}"}, follow=True)

    assert "have changed since you looked. Nothing was deleted." in words(page)
    assert texts(page, "//main//li")[0] == "uppercase_words (mornings)"
    assert "author is deleted." in words(as_admin.post(url, form_values(page), follow=True))
    assert (ApiToken.objects.count(), trail()[-1]) == (0, ("admin", "delete user", "author", "Had Operator."))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "remove",
    [
        partial(editing.set_active, active=False),
        partial(editing.delete_user, version="[[], []]"),
        partial(editing.change_user, seen=Profile(NOBODY.details, frozenset(["Admin"])), wanted=NOBODY),
    ],
    ids=["deactivate", "delete", "take the role"],
)
def test_of_two_admins_who_remove_each_other_at_once_one_is_left(remove):
    one, two = member("one", "Admin"), member("two", "Admin")

    outcomes = at_once([partial(remove, Actor.of(one), two.pk), partial(remove, Actor.of(two), one.pk)])

    assert sum(isinstance(each, Forbidden) for each in outcomes) == 1
    assert User.objects.filter(is_active=True, groups__name="Admin").count() == 1


@pytest.mark.django_db(transaction=True)
def test_two_admins_who_add_one_name_at_once_make_one_user():
    adding = [(Actor.of(member(by, "Admin")), name) for by, name in (("one", "new"), ("two", "NEW"))]

    outcomes = at_once([partial(editing.add_user, actor, name, "a new password", NOBODY) for actor, name in adding])

    assert {type(each) for each in outcomes} == {User, BadParameters}


def test_ones_own_password_change_is_audited(client):
    client.force_login(member("plain", "Viewer"), BACKEND)
    new = dict.fromkeys(["new_password1", "new_password2"], "a new password")

    client.post("/accounts/password/", {"old_password": "wrong", **new})
    client.post("/accounts/password/", {"old_password": "an old password", **new})

    assert (trail(), client.get("/").status_code) == ([("plain", "set password", "plain", "")], 200)


def test_changes_in_djangos_admin_are_audited(admin_client):
    post, operate = admin_client.post, Permission.objects.get(codename="operate").pk
    passwords = {"usable_password": "true", **dict.fromkeys(["password1", "password2"], "a new password")}
    post("/admin/auth/group/add/", {"name": "Night"})
    group = Group.objects.get(name="Night").pk
    post(f"/admin/auth/group/{group}/change/", {"name": "Night", "permissions": operate})
    post("/admin/auth/user/add/", {"username": "new", **passwords})
    user = User.objects.get(username="new").pk
    joined = {"date_joined_0": "2026-01-01", "date_joined_1": "08:00"}
    post(f"/admin/auth/user/{user}/change/", {"username": "renamed", "is_staff": "on", "groups": group, **joined})
    post(f"/admin/auth/user/{user}/password/", passwords)
    post("/admin/auth/user/", {"action": "delete_selected", "_selected_action": user, "post": "yes"})
    post(f"/admin/auth/group/{group}/delete/", {"post": "yes"})

    assert [entry[1:] for entry in trail() if entry[0] == "admin"] == [
        ("add group", "", "The group Night."),
        ("change rights", "", "The group Night. Gave the permission batch.operate."),
        ("add user", "new", ""),
        ("change user name", "renamed", 'From "new" to "renamed".'),
        ("change rights", "renamed", "Gave Night, staff status."),
        ("deactivate user", "renamed", ""),
        ("set password", "renamed", ""),
        ("delete user", "renamed", "Had Night, staff status."),
        ("delete group", "", "The group Night. Had the permission batch.operate."),
    ]


def test_the_commands_that_make_a_superuser_and_set_a_password_are_audited(monkeypatch):
    monkeypatch.setattr(getpass, "getpass", lambda prompt: "a new password")

    call_command("createsuperuser", "--noinput", "--username=root", "--email=root@example.com", stdout=StringIO())
    call_command("changepassword", "root", stdout=StringIO())

    who = Actor.command_line().name
    assert trail() == [
        (who, "add user", "root", "Gave staff status, superuser status."),
        (who, "set password", "root", ""),
    ]


def test_djangos_admin_asks_for_no_second_login(as_admin):
    page = as_admin.get("/admin/", follow=True)

    assert (page.status_code, document(page).xpath("//input[@type='password']")) == (403, [])
    assert "manages users in the console, under Users" in page.text


def test_a_host_projects_users_are_left_alone_unless_it_says_otherwise(as_admin, settings):
    user = member("customer")
    del settings.BATCHADMIN_MANAGE_USERS

    assert "Users" not in texts(as_admin.get("/"), "//nav//a")
    for url in ("/users/", "/users/new/", f"/users/{user.pk}/", f"/users/{user.pk}/password/"):
        assert as_admin.get(url).status_code == 404
    for rest in ("active/", "delete/"):
        assert as_admin.post(f"/users/{user.pk}/{rest}", {"version": "[[], []]"}).status_code == 404
