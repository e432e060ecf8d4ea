import json
import stat

import pytest

GREETING = """
from jobs import Job, tasklet
from .models import Greeting

class Greet(Job, name="greet"):
    @tasklet()
    def greet(self):
        Greeting.objects.create()
"""
MODELS = """
from django.db import models

class Greeting(models.Model):
    sender = models.ForeignKey("auth.User", models.CASCADE, null=True)
"""


def settings_of(site, *names):
    code = f"import json; from django.conf import settings as s; print(json.dumps([getattr(s, n) for n in {names}]))"
    return json.loads(site.run("shell", "-v0", "-c", code).stdout)


@pytest.mark.parametrize(
    ("name", "value", "cure"),
    [
        ("BATCHADMIN_APPS", "peeple", "not a package"),
        ("BATCHADMIN_APPS", "shop.orders", "not a package"),
        ("BATCHADMIN_APPS", "people/batch.py", "the name that you would import"),
        ("BATCHADMIN_APPS", "jobs", "Rename yours"),
        ("BATCHADMIN_HOME", "/dev/null/home", "a folder that you can write to"),
        ("BATCHADMIN_LEASE_SECONDS", "half a minute", "a number of seconds"),
        ("BATCHADMIN_LEASE_SECONDS", "0", "above 0"),
        ("BATCHADMIN_LOG_LEVEL", "loud", "Choose INFO"),
        ("BROKER_URL", "127.0.0.1:6379", "redis://"),
        ("DATABASE_URL", "me:hunter2@127.0.0.1/batch", "postgres://"),
        ("DATABASE_URL", "sqlite:///batch.db", "PostgreSQL"),
        ("TIME_ZONE", "Paris", "Europe/Paris"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line_with_its_cure(install, name, value, cure):
    site = install(fresh=True, **{name: value})

    [message] = site.run("job", "list", expect=1).stderr.splitlines()

    assert name in message
    assert cure in message
    assert "hunter2" not in message


def test_a_package_in_the_current_directory_runs_before_and_after_it_has_migrations(install):
    site = install(BATCHADMIN_APPS="greetings")
    (package := site.cwd / "greetings").mkdir()
    (package / "batch.py").write_text(GREETING)
    (package / "models.py").write_text(MODELS)
    assert json.loads(site.run("job", "run", "greet", "--json").stdout)["status"] == "COMPLETED"

    site.run("makemigrations", "greetings")
    (package / "models.py").write_text(MODELS + "    text = models.TextField(default='hello')\n")
    site.run("makemigrations", "greetings")
    site.run("job", "run", "greet")

    assert site.sql("SELECT text FROM greetings_greeting") == [("hello",), ("hello",)]


def test_each_home_keeps_a_private_key_of_its_own(install):
    site, other = install(fresh=True), install(fresh=True)

    assert settings_of(site, "SECRET_KEY") == settings_of(site, "SECRET_KEY") != settings_of(other, "SECRET_KEY")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (site.home, *site.home.iterdir())}
    assert modes == {"home": 0o700, "files": 0o700, "uploads": 0o700, "secret_key": 0o600}


def test_a_further_database_url_becomes_an_alias(install, mariadb_url):
    site = install(fresh=True, DATABASE_URL_SHOP=mariadb_url)

    code = "from django.db import connections; print(connections['shop'].mysql_is_mariadb)"

    assert site.run("shell", "-v0", "-c", code).stdout == "True\n"


def test_a_bucket_replaces_the_local_files(install):
    site = install(fresh=True, BATCHADMIN_S3_BUCKET="batches")

    code = "from django.core.files.storage import default_storage as s; print(s.bucket_name, s.file_overwrite)"

    assert site.run("shell", "-v0", "-c", code).stdout == "batches False\n"
