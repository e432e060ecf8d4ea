import csv
import io
import re

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.core.checks import run_checks
from django.test import Client
from django.urls import URLResolver, get_resolver, include, path, reverse

from jobs import BadRecord, InputFile, Job, Pipeline, Skip, chunked, param, tasklet
from jobs.console import urls
from jobs.console.pages import ZONE_COOKIE
from jobs.models import AuditEntry, JobExecution
from jobs.operations.access import GROUPS, Permission
from jobs.readers import CsvReader
from jobs.testing import run_job
from tests.console.support import HTMX, body, crawl, define_loader, document, signed_in, texts, words
from tests.support.defining import Line
from tests.support.repairing import cells_of

pytestmark = pytest.mark.django_db

SEES_RUNS = """overview jobs job history export execution step partition workers failures schedules schedule trigger
    chunk files alerts tokens revoke_token"""
SEES_RECORDS = "log log_download input output skips rejects rejects_workbook skip changes change"
ADMINISTERS = "audit test_alert users add_user user set_active set_password delete_user"
MARKUP = '"><xss a=b>'
FORMULA = "=SUM(1+1)"


def routes(patterns):
    for pattern in patterns:
        yield from routes(pattern.url_patterns) if isinstance(pattern, URLResolver) else [pattern]


def address(route):
    known = {"name": "load_rows", "action": "stop"}
    return reverse(f"batch:{route.name}", kwargs={name: known.get(name, 999_999) for name in route.pattern.converters})


def test_every_url_states_a_permission_and_only_its_holders_get_past():
    define_loader()
    clients = {group: signed_in(group) for group in ("Viewer", "Operator")} | {"": signed_in()}
    for route in routes(urls.urlpatterns):
        permission, url = route.callback.permission, address(route)
        for method in ("get", "post"):
            assert getattr(Client(), method)(url).url.startswith("/accounts/login/?next="), url
            for group, client in clients.items():
                status = getattr(client, method)(url).status_code
                if permission not in GROUPS.get(group, ()):
                    assert status == 403, (url, group)
                elif method == "get":
                    assert status in (200, 302, 404, 405, 409), (url, group)


def test_a_url_needs_the_permission_to_operate_unless_it_is_known_to_need_another():
    stated = {route.name: route.callback.permission for route in routes(urls.urlpatterns)}
    expected = {
        **dict.fromkeys(stated, Permission.OPERATE),
        **dict.fromkeys(SEES_RUNS.split(), Permission.VIEW_RUNS),
        **dict.fromkeys(SEES_RECORDS.split(), Permission.VIEW_RECORDS),
        **dict.fromkeys(ADMINISTERS.split(), Permission.ADMINISTER),
    }
    assert stated == expected


def test_outside_the_console_only_the_login_and_the_health_check_are_open():
    plain = [each for each in get_resolver().url_patterns if not isinstance(each, URLResolver)]
    answering = [str(each.pattern) for each in plain if Client().get(f"/{each.pattern}").status_code == 200]
    assert answering == ["healthz", "accounts/login/"]


@pytest.fixture
def hostile_run(csv_file):
    """Has markup and a formula in a parameter, a file's name, a record, a log line, an error and an output's name."""

    class Hostile(Job, name="hostile"):
        """<xss a=b>"""

        source: InputFile
        label: str = param(help=MARKUP)
        token: str = param(secret=True)

        @tasklet()
        def talk(self):
            self.log.warning("private %s %s", self.label, self.token)
            self.context["said"] = f"private {self.label}"
            self.output(f"{MARKUP}.html").write(MARKUP)

        @chunked(size=2, skip=Skip(limit=5), partitions=lambda job: [MARKUP])
        def load(self):
            def check(line):
                if line.number == 2:
                    raise BadRecord(f"It is {line.text}.", field="text", cause=MARKUP)
                if line.number == 3:
                    raise RuntimeError(line.text)
                return line

            return Pipeline(reader=CsvReader(self.source, Line), processor=check, writer=lambda lines: None)

    lines = [f"{number},{FORMULA} private <xss a=b>" for number in (1, 2, 3)]
    source = csv_file(lines, f"{FORMULA}{MARKUP}.csv")
    run = run_job(Hostile, {"source": source, "label": MARKUP, "token": "hunter2"})
    JobExecution.objects.update(launched_by=f"{FORMULA}{MARKUP}")
    AuditEntry.objects.update(actor=MARKUP)
    return run


def test_users_text_stays_text_on_every_page_and_in_every_download(hostile_run):
    marked_pages, downloads, protected = set(), set(), 0
    for url, response in crawl(signed_in("Admin")):
        assert response.status_code == 200, url
        content = str(cells_of(body(response))) if ".xlsx" in url else body(response).decode()
        assert "hunter2" not in content, url
        if response["Content-Type"].startswith("text/html"):
            assert not document(response).xpath("//xss | //*[@a] | //script[not(@src)] | //style"), url
            if "&lt;xss" in content:
                marked_pages.add(response.resolver_match.url_name)
            continue
        assert response["Content-Disposition"].startswith("attachment"), url
        downloads.add(response.resolver_match.url_name)
        if response["Content-Type"].startswith("text/csv"):
            cells = [cell for row in csv.reader(io.StringIO(content)) for cell in row]
            protected += sum(cell.startswith(f"'{FORMULA}") for cell in cells)
            assert not any(cell.startswith("=") for cell in cells), url
    pages = "overview job launch history execution step partition restart log audit bulk skips skip failures"
    assert marked_pages >= set(pages.split())
    assert protected >= 2
    assert downloads >= {"export", "log_download", "input", "output", "rejects", "rejects_workbook"}


def test_a_viewer_is_offered_only_what_is_theirs_and_sees_no_record(hostile_run, as_viewer):
    for url, response in crawl(as_viewer):
        assert response.status_code == 200, url
        assert b"private" not in body(response), url
    page = as_viewer.get(f"/executions/{hostile_run.execution.pk}/")
    assert "RuntimeError in check" in words(page)
    assert not document(page).xpath("//main//form[@method='post']")


def test_a_job_that_is_limited_to_a_group_is_absent_for_others_counts_included(csv_file):
    run = run_job(define_loader("payroll", groups=["Pay"]), {"source": csv_file([1, "x,a", "y,b"])})
    outsider, member = signed_in("Admin"), signed_in("Admin", "Pay")

    for url, response in crawl(outsider):
        assert b"payroll" not in body(response), url
    assert texts(outsider.get("/"), "//nav//*[contains(@class, 'pill')]") == []
    assert texts(member.get("/"), "//nav//*[contains(@class, 'pill')]") == ["1", "1"]
    own = [url for url, _ in crawl(member) if re.match(r"/(executions/\d|jobs/payroll|skips/\d|chunks/)", url)]
    assert len(own) > 8
    assert {outsider.get(url).status_code for url in own} == {404}
    assert outsider.post(f"/executions/{run.execution.pk}/abandon/").status_code == 404


def test_an_expired_session_sends_a_polling_page_to_the_login_and_back():
    headers = {**HTMX, "HX-Current-URL": "http://testserver/executions/7/"}
    response = Client().get("/executions/7/log/", headers=headers)
    assert response["HX-Redirect"] == "/accounts/login/?next=/executions/7/"


def test_an_action_without_the_forms_token_is_refused_in_words():
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.create(username="boss", is_superuser=True), settings.AUTHENTICATION_BACKENDS[1])
    response = client.post("/jobs/uppercase_words/launch/")
    assert (response.status_code, texts(response, "//h1")) == (403, ["This form has expired"])
    assert not JobExecution.objects.exists()


def test_five_wrong_passwords_lock_the_login_for_a_while():
    User.objects.create_user("ops", password="right")
    for _ in range(5):
        Client().post("/accounts/login/", {"username": "ops", "password": "wrong"})
    response = Client().post("/accounts/login/", {"username": "ops", "password": "right"})
    assert (response.status_code, texts(response, "//main/p")[-1]) == (429, "Try again in 5 min.")


@pytest.mark.parametrize(
    "url",
    [
        "/nowhere/",
        "/jobs/nothing/",
        f"/executions/{10**30}/",
        "/executions/?value=%00",
        "/jobs/a%00b/",
        "/executions/all/explode/",
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(as_operator, url):
    response = as_operator.get(url)
    assert (response.status_code, texts(response, "//h1")) == (404, ["Not found"])


def test_an_error_of_the_console_gets_a_page_without_a_traceback(as_operator, monkeypatch):
    monkeypatch.setattr("jobs.console.views.workers.health", None)
    as_operator.raise_request_exception = False
    response = as_operator.get("/workers/")
    assert (response.status_code, texts(response, "//h1")) == (500, ["Something went wrong"])


@pytest.mark.parametrize("zone", ["../../etc/passwd", "Mars/Olympus", "", "Europe"])
def test_a_time_zone_that_does_not_exist_is_ignored(as_viewer, zone):
    as_viewer.cookies[ZONE_COOKIE] = zone
    assert as_viewer.get("/").status_code == 200


class HostUrls:
    urlpatterns = [path("ops/batch/", include("jobs.console.urls"))]


def test_under_a_hosts_prefix_and_number_format_every_link_leads_somewhere(settings, csv_file):
    settings.ROOT_URLCONF, settings.LOGIN_URL = HostUrls, "/sso/"
    settings.USE_THOUSAND_SEPARATOR, settings.NUMBER_GROUPING = True, 1
    for first in range(10):
        run_job("uppercase_words", {"words": str(first)})
    run_job(define_loader(), {"source": csv_file([1, "x,a", "y,b"])})

    statuses = {url: response.status_code for url, response in crawl(signed_in("Admin"), "/ops/batch/")}

    assert len(statuses) > 30
    assert {url for url, status in statuses.items() if status != 200 or re.search(r"\d,\d", url)} == set()
    assert Client().get("/ops/batch/jobs/").url == "/sso/?next=/ops/batch/jobs/"


def test_a_system_check_names_each_setting_that_a_host_lacks(settings):
    assert not run_checks(tags=["urls"])
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if "messages" not in each]
    settings.LOGIN_URL = "signin"
    assert [error.hint for error in run_checks(tags=["urls"])] == [
        'Add "django.contrib.messages.middleware.MessageMiddleware" to MIDDLEWARE.',
        "Set LOGIN_URL to the project's login page.",
    ]
