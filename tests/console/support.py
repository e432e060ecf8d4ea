"""Visits the console without a browser."""

import re
from urllib.parse import urldefrag, urljoin

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.test import Client
from lxml import html

from jobs import InputFile, Job, Pipeline, Skip, chunked, param
from jobs.models import JobExecution
from jobs.readers import CsvReader
from jobs.testing import run_execution
from jobs.writers import ModelWriter
from tests.support.defining import Line
from tests.testapp.models.engine import Row

HTMX = {"HX-Request": "true"}
BACKEND = "django.contrib.auth.backends.ModelBackend"


def signed_in(*groups):
    user, _ = User.objects.get_or_create(username="-".join(groups).lower() or "nobody")
    user.groups.set(Group.objects.get_or_create(name=name)[0] for name in groups)
    client = Client()
    client.force_login(user, BACKEND)
    return client


def define_loader(name="load_rows", limit=1, **options):
    class LoadRows(Job, name=name, **options):
        source: InputFile
        label: str = param(default="", identifying=False)

        @chunked(size=2, skip=Skip(limit=limit))
        def load(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

    return LoadRows


def work_off():
    """Run the newest execution here, as a worker would have."""
    newest = JobExecution.objects.latest("id")
    JobExecution.objects.filter(pk=newest.pk).update(inline=True)
    return run_execution(newest)


def document(response):
    return html.fromstring(response.content.decode())


def texts(response, path="//main"):
    return [" ".join(element.text_content().split()) for element in document(response).xpath(path)]


def words(response):
    assert response.status_code in (200, 286)
    return " ".join(document(response).text_content().split())


def body(response):
    return b"".join(response.streaming_content) if response.streaming else response.content


def form_values(response, path="//main//form[@method='post']"):
    """What a browser would send for the form as it is drawn."""
    form = document(response).xpath(path)[0]
    radios = {radio.name: radio.get("value") for radio in form.xpath(".//input[@checked]")}  # lxml makes "" into "on".
    return {name: value.removeprefix("\n") for name, value in form.form_values()} | radios


def crawl(client, start="/"):
    """Follow links from the overview, and yield each address with its response. One of each shape is enough."""
    pending, shapes = [start], set()
    while pending:
        url = pending.pop(0)
        response = client.get(url, follow=True)
        yield url, response
        if response["Content-Type"].startswith("text/html"):
            for link in document(response).xpath("//a/@href"):
                target = urldefrag(urljoin(url, link)).url
                path, _, query = target.partition("?")
                shape = path, re.sub(r"=[^&]*", "", query)
                if shape not in shapes and not path.startswith(("/api/", "/admin/")):
                    shapes.add(shape)
                    pending.append(target)


def sign_in(page, live_server, name, *groups):
    """Give a browser's page the session of a user with these groups."""
    client = Client()
    client.force_login(member(name, *groups), BACKEND)
    cookie = client.cookies[settings.SESSION_COOKIE_NAME]
    page.context.add_cookies([{"name": cookie.key, "value": cookie.value, "url": live_server.url}])
    return page


def member(name, *groups, **fields):
    user = User.objects.create_user(name, **{"password": "an old password", **fields})
    user.groups.set(Group.objects.get_or_create(name=group)[0] for group in groups)
    return user
