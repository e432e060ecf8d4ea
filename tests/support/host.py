"""A project that `startproject` made, to which the snippets of docs/how-to/existing-project.md add the app."""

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

PAGE = (CHECKOUT / "docs/how-to/existing-project.md").read_text()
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


class Host(Installation):
    """`run("python", ...)` runs a command in the project."""

    def manage(self, *arguments, **options):
        return self.run("python", "manage.py", *arguments, **options)

    def shell(self, code):
        return self.manage("shell", "--no-imports", "-c", code).stdout

    def add_the_app(self, files=None):
        append(self.cwd, {name if "/" in name else f"mysite/{name}": text for name, text in SNIPPETS.items()})
        append(self.cwd, files or {})
        for command in SETTING_UP:
            self.run(*command)

    def start_worker_and_scheduler(self):
        return [self.start(*command) for command in RUNNING]

    def serve(self, *command):
        """Start a web server, and return its process. `{port}` in the command stands for a free one."""
        port = free_port()
        command = command or ("python", "manage.py", "runserver", "--noreload", "127.0.0.1:{port}")
        server = self.start("env", "PYTHONUNBUFFERED=1", *(word.format(port=port) for word in command))
        self.url = f"http://127.0.0.1:{port}"
        server.wait_for_output(self.url)
        return server

    def program(self, email="admin@example.com"):
        """A client of the API."""
        program = requests.Session()
        program.trust_env = False
        program.headers["Authorization"] = f"Bearer {self.manage('apitoken', 'create', email, 'tests').stdout.strip()}"
        return program

    def complete(self, program, job, **request):
        """Launch a job through the API, and return the address of its execution once that has completed."""
        launched = program.post(f"{self.url}/batch/api/v1/jobs/{job}/launch", **request)
        assert launched.status_code == 201, launched.text
        at = f"{self.url}/batch/api/v1/executions/{launched.json()['id']}"
        wait_for(lambda: program.get(at).json()["ended_at"], f"{job} to end")
        assert program.get(at).json()["status"] == "COMPLETED"
        return at

    def browser(self):
        """A client of the console, once the project's own login page has led it there."""
        browser = requests.Session()
        browser.trust_env = False
        login = browser.get(f"{self.url}/batch/")
        assert "/admin/login/" in login.url
        form = {"username": "admin@example.com", "password": "a password"}
        arrived = browser.post(login.url, {**form, "csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        assert arrived.url == f"{self.url}/batch/"
        return browser


@pytest.fixture
def host(install, redis_url, tmp_path):
    """A project as it was before, with the app as its wheel has it."""
    server = install()
    server.sql("CREATE DATABASE shop")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed", [name for name in wheel.namelist() if name.startswith("jobs/")])
    (folder := tmp_path / "project").mkdir()
    host = Host(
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
    host.manage("makemigrations", "shop")
    yield host
    host.close()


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
