import pytest
from django.db import OperationalError, connection


def log_in(client, username, password):
    return client.post("/accounts/login/", {"username": username, "password": password})


def test_healthz_needs_no_login_and_no_known_host_name(client, db):
    response = client.get("/healthz", headers={"host": "balancer.example.com"})

    assert (response.status_code, response.text) == (200, "ok\n")


def test_healthz_fails_with_the_database_and_keeps_the_cause_to_itself(client, db):
    def refuse(*_):
        raise OperationalError("password authentication failed")

    with connection.execute_wrapper(refuse):
        response = client.get("/healthz")

    assert (response.status_code, response.text) == (503, "The database does not answer.\n")


def test_five_wrong_passwords_lock_that_user_out_but_no_other(client, django_user_model):
    for name in ("one", "two"):
        django_user_model.objects.create_user(name, password="right")
    for _ in range(5):
        log_in(client, "one", "wrong")

    assert log_in(client, "one", "right").status_code == 429
    assert log_in(client, "two", "right").status_code == 302


def test_pages_allow_no_inline_or_foreign_script(client, db):
    policy = client.get("/accounts/login/").headers["Content-Security-Policy"]

    assert "default-src 'self'" in policy.split("; ")
    assert "script-src" not in policy


@pytest.mark.parametrize("path", ["/admin/", "/admin/login/", "/accounts/password/"])
def test_anonymous_visitors_end_at_the_one_login_page(client, db, path):
    assert client.get(path, follow=True).request["PATH_INFO"] == "/accounts/login/"


def test_an_administrator_manages_users_and_groups(admin_client):
    assert [admin_client.get(f"/admin/auth/{model}/").status_code for model in ("user", "group")] == [200, 200]
