"""Follows docs/existing-project.md, with its own snippets, in a project that `startproject` made."""

import io
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import requests

from tests.support.installation import CHECKOUT, Installation
from tests.support.processes import free_port, wait_for

PAGE = (CHECKOUT / "docs/existing-project.md").read_text()
SNIPPETS = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
SETTING_UP, RUNNING = (
    [shlex.split(line) for line in block.splitlines()] for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
)

HOST = {
    "mysite/__init__.py": "from .celery import app as celery_app\n",
    "mysite/celery.py": """
import os
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
""",
    "mysite/settings.py": """
import os
from psycopg.conninfo import conninfo_to_dict
_database = conninfo_to_dict(os.environ["SHOP_DATABASE"])
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql", "NAME": _database.pop("dbname"), "OPTIONS": _database,
    "ATOMIC_REQUESTS": True,
}}
INSTALLED_APPS += ["shop"]
MIDDLEWARE += ["django.contrib.auth.middleware.LoginRequiredMiddleware"]
AUTH_USER_MODEL = "shop.Member"
LOGIN_URL = "admin:login"
CELERY_BROKER_URL = os.environ["SHOP_BROKER"]
CELERY_TASK_DEFAULT_QUEUE = "shop"
CELERY_TASK_ACKS_LATE = True
CELERY_TASK_TIME_LIMIT = 1
""",
    "shop/__init__.py": "",
    "shop/models.py": """
import uuid
from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models

class Member(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = True
    objects = BaseUserManager()
    USERNAME_FIELD = "email"

class Product(models.Model):
    code = models.TextField(unique=True)
    stock = models.IntegerField()
""",
    "shop/management/commands/reorder.py": """
import time
from django.core.management.base import BaseCommand
from shop.models import Product

class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--below", type=int, default=5)

    def handle(self, below, **options):
        time.sleep(1.5)  # longer than the project's time limit
        for product in Product.objects.filter(stock__lt=below):
            print("Order", product.code)
""",
}
ADD_MEMBER = """
from django.contrib.auth.models import Group
from shop.models import Member
member = Member(email="admin@example.com")
member.set_password("a password")
member.save()
member.groups.add(Group.objects.get(name="Admin"))
"""


def append(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)


@pytest.fixture
def host(install, redis_url, tmp_path):
    """A project as it was before, with the app as its wheel has it. `host.run("python", ...)` runs a command in it."""
    server = install()
    server.sql("CREATE DATABASE shop")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed", [name for name in wheel.namelist() if name.startswith("jobs/")])
    (folder := tmp_path / "project").mkdir()
    host = Installation(
        tmp_path / "unused",
        folder,
        command=["env"],
        PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin",
        PYTHONPATH=tmp_path / "installed",
        SHOP_DATABASE=server.postgres.conninfo("shop"),
        SHOP_BROKER=redis_url,
    )
    host.postgres = server.postgres
    host.run("django-admin", "startproject", "mysite", ".")
    append(folder, HOST)
    host.run("python", "manage.py", "makemigrations", "shop")
    yield host
    host.close()


def test_the_app_runs_in_another_project_with_its_users_its_prefix_and_its_celery(host):
    check_names_what_is_missing(host)
    append(host.cwd, {name if "/" in name else f"mysite/{name}": text for name, text in SNIPPETS.items()})
    for command in SETTING_UP:
        host.run(*command)
    host.run("python", "manage.py", "shell", "-c", ADD_MEMBER)
    token = host.run("python", "manage.py", "apitoken", "create", "admin@example.com", "tests").stdout.strip()
    for command in RUNNING:
        host.start(*command)
    address = f"127.0.0.1:{free_port()}"
    host.start("env", "PYTHONUNBUFFERED=1", "python", "manage.py", "runserver", "--noreload", address).wait_for_output(
        "Quit"
    )
    root = f"http://{address}/batch"
    program, browser = requests.Session(), requests.Session()
    program.trust_env = browser.trust_env = False
    program.headers["Authorization"] = f"Bearer {token}"

    def run(job, **request):
        at = f"{root}/api/v1/executions/{program.post(f'{root}/api/v1/jobs/{job}/launch', **request).json()['id']}"
        wait_for(lambda: program.get(at).json()["ended_at"], f"{job} to end")
        assert program.get(at).json()["status"] == "COMPLETED"
        return at

    run("load_stock", files={"source": ("stock.csv", io.BytesIO(b"code,stock\nA,2\nB,9\nC,none\n"))})
    reorder = run("reorder", json={"below": 3})

    assert host.sql("SELECT code, stock FROM shop_product ORDER BY 1", database="shop") == [("A", 2), ("B", 9)]
    assert [line["message"] for line in program.get(f"{reorder}/log").json()["items"]] == ["Order A"]
    assert program.get(f"{reorder}/steps").json()[0]["worker"].startswith("celery@")
    wait_for(lambda: 'batchadmin_processes{kind="scheduler"} 1.0' in program.get(f"{root}/metrics").text)
    assert len([path for path in (host.cwd / "batch-files").rglob("*") if path.is_file()]) == 1

    login = browser.get(f"{root}/")
    assert "/admin/login/" in login.url
    form = {
        "username": "admin@example.com",
        "password": "a password",
        "csrfmiddlewaretoken": browser.cookies["csrftoken"],
    }
    assert browser.post(login.url, form).url == f"{root}/"
    seen = crawl(browser, f"http://{address}")
    assert {"/batch/jobs/reorder/launch/", "/batch/executions/1/", "/batch/skips/", "/batch/api/v1/docs"} <= seen


def crawl(browser, site):
    """Load every page and file that the console links to."""
    seen, waiting = set(), ["/batch/"]
    while waiting:
        if (path := waiting.pop()) not in seen:
            seen.add(path)
            response = browser.get(site + path)
            assert response.status_code == 200, f"{path}: {response.text[:500]}"
            assert path.startswith(("/batch/", "/static/")), path
            if "text/html" in response.headers["Content-Type"]:
                assert not re.search(r'src="https?:', response.text), path
                waiting += re.findall(r'(?:href|src)="(/[^"#?]*)"', response.text)
    return seen


def check_names_what_is_missing(host):
    """With only the app and its addresses added."""
    files = {name: (host.cwd / name).read_text() for name in ("mysite/settings.py", "mysite/urls.py")}
    append(host.cwd, {"mysite/settings.py": 'INSTALLED_APPS += ["jobs"]', "mysite/urls.py": SNIPPETS["urls.py"]})

    complaints = host.run("python", "manage.py", "check", expect=1).stderr

    for app in re.findall(r'"(\w+)"', SNIPPETS["settings.py"].partition("\n")[0])[1:]:
        assert f'Add "{app}" to INSTALLED_APPS.' in complaints
    assert 'Add a private storage named "batchadmin" to STORAGES.' in complaints
    for name, text in files.items():
        (host.cwd / name).write_text(text)
