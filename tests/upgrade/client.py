"""An installation of the test's app, as its users reach it. Both the fixture's maker and the tests use it."""

import hashlib
import io
import json
import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

from python_calamine import CalamineWorkbook

from tests.support.installation import Installation
from tests.support.processes import wait_for

FIXTURE = Path(__file__).parent / "version_1"
SECRET_KEY = "the-key-of-the-upgrade-fixture-which-guards-nothing-0123456789"
SECRET = "swordfish-4711"
PASSWORD = "a password for the fixture"


class Site(Installation):
    def __init__(self, folder, **options):
        self.inputs = folder / "inputs"
        self.inputs.mkdir(parents=True)
        settings = {"SECRET_KEY": SECRET_KEY, "BATCHADMIN_INPUT_DIRS": self.inputs, "TIME_ZONE": "Europe/Paris"}
        super().__init__(folder / "home", folder, apps=["tests.upgrade.app"], **settings, **options)
        self.home.mkdir()
        self.url = self.token = None
        self._opener = build_opener(ProxyHandler({}))

    def serve(self):
        server = self.start("serve", "--port=0", "--processes=1")
        self.url = re.search(r"http://[\d.:]+", server.output)[0]

    def request(self, path, body=None, *, method=None, token=None):
        """Call the API, by POST if there is a body. Return the status and the bytes."""
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        return fetch(self._opener, Request(f"{self.url}/api/v1{path}", data, headers, method=method))

    def download(self, path, body=None, **options):
        status, content = self.request(path, body, **options)
        assert status in (200, 201), f"{path} answered {status}: {content.decode()}"
        return content

    def api(self, path, body=None, **options):
        return json.loads(self.download(path, body, **options))

    def sign_in(self, user):
        """Return a function that gives a console page's status and text."""
        browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

        def page(path, form=None):
            status, content = fetch(browser, Request(self.url + path, form and urlencode(form).encode()))
            return status, content.decode(errors="replace")

        csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page("/accounts/login/")[1])[1]
        _, text = page("/accounts/login/", {"username": user, "password": PASSWORD, "csrfmiddlewaretoken": csrf})
        assert 'name="password"' not in text, f"{user} could not sign in"
        return page

    def ended(self, execution):
        """Wait for the execution with this id to end, and return its document."""
        path = f"/executions/{execution}"
        return wait_for(lambda: (document := self.api(path))["ended_at"] and document, f"{path} to end")

    def finish(self, path, body=None):
        """Launch, restart or replay, and return the document of the execution once it has ended."""
        return self.ended(self.api(path, body or {})["id"])

    def rows(self, label):
        query = "SELECT concat_ws('|', number, name, amount, day) FROM upgrade_row WHERE label = %s ORDER BY number"
        return [row for (row,) in self.sql(query, [label])]

    def result(self, label, document):
        """All that a run has made."""
        outputs = {}
        for name in (output["name"] for output in document["outputs"]):
            content = self.download(f"/executions/{document['id']}/outputs/{name}")
            outputs[name] = cells(content) if name.endswith(".xlsx") else content.decode()
        counts = {
            step["name"]: [step[count] for count in ("read", "written", "filtered", "skipped")]
            for step in document["steps"]
        }
        return {"status": document["status"], "counts": counts, "rows": self.rows(label), "outputs": outputs}


def fetch(opener, request):
    try:
        with opener.open(request, timeout=60) as response:
            return response.status, response.read()
    except HTTPError as error:
        with error:
            return error.code, error.read()


def cells(workbook):
    """A workbook's bytes hold the time at which it was made."""
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(workbook)).get_sheet_by_index(0, load_merged_cells=False)
    return [repr(row) for row in sheet.to_python()]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def items_csv(numbers, *, name="Zoë", bad=()):
    lines = [f"{n},{name} {n},{'lots' if n in bad else f'{n}.50'},2024-01-{n:02}\n" for n in numbers]
    return "".join(["number,name,amount,day\n", *lines]).encode()
