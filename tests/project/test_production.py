"""With DATABASE_URL set. Another installation's private server stands in for the outside one."""

import re
import secrets
from http.client import HTTPConnection
from urllib.parse import quote

import pytest

from tests.support.processes import free_port

PUBLIC = {"ALLOWED_HOSTS": "batch.example.com", "SECRET_KEY": secrets.token_urlsafe(50)}


@pytest.fixture
def outside(install):
    site = install()
    site.postgres.use()
    return site


def url_of(site, database="batchadmin"):
    return f"postgres://batchadmin@{quote(str(site.postgres.host), safe='')}/{database}"


def test_job_run_needs_no_broker_but_says_when_to_migrate(install, outside):
    outside.sql("CREATE DATABASE blank")
    site = install(fresh=True, DATABASE_URL=url_of(outside, "blank"))
    for command in (["job", "run", "uppercase_words", "words=a"], ["scheduler"]):
        [message] = site.run(*command, expect=1).stderr.splitlines()
        assert "Run `batchadmin migrate`" in message

    site.run("migrate")
    site.run("job", "run", "uppercase_words", "words=a")

    assert outside.sql("SELECT status FROM batch_jobexecution", database="blank") == [("COMPLETED",)]
    assert not site.postgres.cluster.folder.exists()


def test_a_worker_needs_a_broker_and_then_runs_jobs(install, outside, redis_url):
    site = install(fresh=True, DATABASE_URL=url_of(outside))
    assert "BROKER_URL" in site.run("worker", expect=1).stderr

    site.env["BROKER_URL"] = redis_url
    site.start("worker", "--concurrency=1")
    site.run("job", "run", "uppercase_words", "words=a", "--queue")

    assert outside.sql("SELECT status FROM batch_jobexecution") == [("COMPLETED",)]


def test_a_database_that_is_down_is_said_plainly(install):
    site = install(fresh=True, DATABASE_URL=f"postgres://me:hunter2@127.0.0.1:{free_port()}/batch")

    message = site.run("job", "history", expect=1).stderr

    assert "Check DATABASE_URL" in message
    assert "Traceback" not in message
    assert "hunter2" not in message


def test_a_bucket_that_cannot_be_used_is_said_plainly_before_any_step_is_taken(install, s3):
    site = install(BATCHADMIN_S3_BUCKET=f"{s3.name}-misspelt")

    for command in ("worker", "serve --port=0", "job run people_etl source=sample"):
        problem, cure = site.run(*command.split(), expect=1).stderr.splitlines()

        assert "bucket does not exist" in problem
        assert "BATCHADMIN_S3_BUCKET" in cure


def test_a_public_console_passes_the_deployment_check_and_insists_on_https(install, outside):
    site = install(fresh=True, DATABASE_URL=url_of(outside), **PUBLIC)
    site.run("check", "--deploy", "--fail-level=WARNING")
    port = int(re.search(r":(\d+)/", site.start("serve", "--port=0").output)[1])

    def get(path, **headers):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", path, headers={"Host": "batch.example.com", **headers})
        with connection.getresponse() as response:
            connection.close()
            return response

    assert get("/accounts/login/").headers["Location"] == "https://batch.example.com/accounts/login/"
    proxied = get("/accounts/login/", **{"X-Forwarded-Proto": "https"})
    assert proxied.status == 200
    assert "max-age" in proxied.headers["Strict-Transport-Security"]
    assert "Secure" in proxied.headers["Set-Cookie"]
    assert get("/accounts/login/", Host="other.example.com").status == 400
    assert get("/healthz", Host="127.0.0.1").status == 200


@pytest.mark.parametrize(
    ("env", "arguments", "cause"),
    [
        ({**PUBLIC, "SECRET_KEY": "changeme"}, [], "SECRET_KEY has less than 50 characters"),
        ({**PUBLIC, "SECRET_KEY": ""}, [], "SECRET_KEY is not set"),
        ({}, ["--host=0.0.0.0"], "Set ALLOWED_HOSTS"),
    ],
)
def test_serve_refuses_unsafe_settings(install, env, arguments, cause):
    site = install(fresh=True, DATABASE_URL=f"postgres://me@127.0.0.1:{free_port()}/batch", **env)

    assert cause in site.run("serve", "--port=0", *arguments, expect=1).stderr


@pytest.mark.parametrize(
    ("command", "env", "cause"),
    [
        ("worker", {**PUBLIC, "SECRET_KEY": ""}, "SECRET_KEY is not set"),
        ("scheduler", {**PUBLIC, "SECRET_KEY": "changeme"}, "SECRET_KEY has less than 50 characters"),
        ("job run uppercase_words words=a", {"SECRET_KEY": "changeme"}, "SECRET_KEY has less than 50 characters"),
        ("up --port=0", {"SECRET_KEY": "changeme"}, "SECRET_KEY has less than 50 characters"),
    ],
)
def test_every_other_process_refuses_them_too(install, command, env, cause):
    site = install(fresh=True, DATABASE_URL=f"postgres://me@127.0.0.1:{free_port()}/batch", **env)

    assert cause in site.run(*command.split(), expect=1).stderr
