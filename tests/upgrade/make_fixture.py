"""Makes version_1/ by running a released commit: python -m tests.upgrade.make_fixture b86e396

The release runs twice. In one installation its jobs break, and that one is stored. In the other nothing breaks, and
its results are what the stored runs have to come to. Only the passing of time is staged, by SQL.
"""

import gzip
import io
import json
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import xlsxwriter

from tests.support.installation import CHECKOUT
from tests.support.processes import wait_for
from tests.upgrade.client import FIXTURE, PASSWORD, SECRET, Site, items_csv, sha256

NUMBERS = range(1, 31)
BILL = {"rate": "1.50", "cutoff": "2024-03-31 08:30", "tags": ["b", "a, z"], "api_key": SECRET}
CP1252 = {"source": "cp1252.csv", "source.encoding": "cp1252"}
OUTPUT_KINDS = ["csv", "txt", "json", "jsonl", "xml", "xlsx"]
READER_KINDS = ["query", "ordered_query", "sql", "iterable", "path", "custom"]

FAILING = {
    "csv": ("load_file", {"source": "items.csv"}),
    "csv_cp1252": ("load_file", CP1252),
    "csv_gzip": ("load_file", {"source": "items.csv.gz"}),
    "fixed_width": ("load_file", {"source": "items.txt", "kind": "fixed"}),
    "regex": ("load_file", {"source": "items.txt", "kind": "regex"}),
    "json": ("load_file", {"source": "items.json", "kind": "json"}),
    "json_lines": ("load_file", {"source": "items.jsonl", "kind": "jsonl"}),
    "xml": ("load_file", {"source": "items.xml", "kind": "xml"}),
    "excel": ("load_file", {"source": "items.xlsx", "kind": "excel"}),
    "folder": ("load_folder", {"folder": "thirds"}),
    "by_file": ("load_by_file", {"folder": "thirds"}),
    "by_range": ("load_by_range", {}),
    **{kind: ("load_from", {"kind": kind}) for kind in READER_KINDS},
    **{f"export_{kind}": ("export", {"kind": kind}) for kind in OUTPUT_KINDS},
    **{f"export_by_range_{kind}": ("export_by_range", {"kind": kind}) for kind in OUTPUT_KINDS},
    "parameters_and_context": ("bill", BILL),
}
TO_LAUNCH_AGAIN = {
    "same_file": ("load_file", CP1252),
    "same_folder": ("load_folder", {"folder": "thirds"}),
    "same_parameters": ("bill", BILL),
}

MAKE_USERS = f"""
from django.contrib.auth.models import Group, User
User.objects.create_superuser("admin", password={PASSWORD!r})
finance = Group.objects.create(name="Finance")
User.objects.create_user("olga", password={PASSWORD!r}).groups.add(Group.objects.get(name="Operator"), finance)
User.objects.create_user("vera", password={PASSWORD!r}).groups.add(Group.objects.get(name="Viewer"))
"""


class Release(Site):
    """`runs` has each labelled run's latest execution, and how it was launched."""

    def __init__(self, folder, code):
        super().__init__(folder, command=[sys.executable, str(code / "manage.py")], LOGNAME="deploy", USER="deploy")
        self.runs, self.tokens = {}, {}

    def begin(self):
        write_inputs(self.inputs)
        self.run("migrate")
        self.run("shell", "--command", MAKE_USERS)
        self.token = self.make_token("admin", "admin")
        self.sql(
            "INSERT INTO upgrade_source (number, name, amount, day) "
            "SELECT n, 'Zoë ' || n, n + 0.5, make_date(2024, 1, n) FROM generate_series(1, 30) n"
        )
        self.serve()
        self.worker = self.start("worker", "--concurrency=2")

    def make_token(self, user, name):
        self.tokens[name] = self.run("apitoken", "create", user, name).stdout.strip()
        return self.tokens[name]

    def launch(self, label, job, values):
        values = values if job == "upsert" else {"label": label, **values}
        execution = self.api(f"/jobs/{job}/launch", values)["id"]
        self.runs[label] = {"id": execution, "job": job, "values": values}
        return execution

    def run_to(self, status, label, job, values):
        document = self.ended(self.launch(label, job, values))
        assert document["status"] == status, document
        return document["id"]

    def act(self, label, action, body=None):
        """Restart or replay a run, and wait for the end."""
        document = self.finish(f"/executions/{self.runs[label]['id']}/{action}", body)
        self.runs[label]["id"] = document["id"]
        return document

    def skips(self, label):
        return [skip["id"] for skip in self.api(f"/executions/{self.runs[label]['id']}/skips")["items"]]

    def correct(self, skip, **fields):
        self.api(f"/skips/{skip}", {"fields": fields}, method="PATCH")

    def launch_until_first_commit(self, label):
        execution = self.launch(label, "load_file", {"source": "items.csv"})
        wait_for(lambda: self.rows(label), "the first chunk")
        return execution


def write_inputs(folder):
    items = [{"number": n, "name": f"Zoë {n}", "amount": f"{n}.50", "day": f"2024-01-{n:02}"} for n in NUMBERS]
    elements = ["".join(f"<{name}>{value}</{name}>" for name, value in item.items()) for item in items]
    # Only the first rows show that the day comes before the month, so a restart has to remember it.
    european = [f"{n};Zoë {n};{n},50;{25 if n < 5 else n % 12 + 1:02}/02/2024\r\n" for n in NUMBERS]
    workbook = io.BytesIO()
    with xlsxwriter.Workbook(workbook) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([items[0].keys(), *(item.values() for item in items)]):
            sheet.write_row(index, 0, list(row))
    files = {
        "items.csv": items_csv(NUMBERS),
        "items.csv.gz": gzip.compress(items_csv(NUMBERS), mtime=0),
        "cp1252.csv": "".join(["number;name;amount;day\r\n", *european]).encode("cp1252"),
        "items.txt": "".join("{number:4}{name:12}{amount:>8}{day}\n".format(**item) for item in items).encode(),
        "items.json": json.dumps({"items": items}, indent=1, ensure_ascii=False).encode(),
        "items.jsonl": "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items).encode(),
        "items.xml": "\n".join(["<items>", *(f"<item>{each}</item>" for each in elements), "</items>"]).encode(),
        "items.xlsx": workbook.getvalue(),
        **{f"thirds/{start:02}.csv": items_csv(range(start, start + 10)) for start in (1, 11, 21)},
        "daily/first.csv": items_csv(range(1, 6)),
        "short.csv": items_csv(range(1, 11)),
        "newer.csv": items_csv((n for n in NUMBERS if n != 17), name="Newer"),
        "four_bad.csv": items_csv(range(1, 11), bad=[3, 5, 7, 9]),
        "many_bad.csv": items_csv(NUMBERS, bad=range(11, 21)),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def run_what_can_break(site, status):
    """These fail at record 17 in the installation that is stored, and complete in the other."""
    for label, (job, values) in (FAILING | TO_LAUNCH_AGAIN).items():
        site.run_to(status, label, job, values)

    site.run_to("FAILED", "overridden", "load_expected", {"source": "items.csv"})
    assert site.act("overridden", "restart?override=true")["status"] == status

    site.run_to("COMPLETED", "replay", "load_with_skips", {"source": "many_bad.csv"})
    for skip in site.skips("replay"):
        site.correct(skip, amount="0.25")
    assert site.act("replay", "skips/replay")["status"] == status


def leave_work_for_an_operator(site):
    site.run_to("FAILED", "held", "load_expected", {"source": "short.csv"})

    execution = site.run_to("COMPLETED", "file_skips", "load_with_skips", {"source": "four_bad.csv"})
    repaired, dismissed, corrected, _open = site.skips("file_skips")
    site.correct(repaired, amount="3.33")
    site.finish(f"/executions/{execution}/skips/replay", {"ids": [repaired]})
    site.api(f"/executions/{execution}/skips/dismiss", {"ids": [dismissed], "reason": "Cancelled by the customer"})
    site.correct(corrected, amount="7.77")

    for kind in ("query", "sql", "iterable"):
        site.run_to("COMPLETED", f"{kind}_skips", "refuse_one", {"kind": kind})
        site.correct(*site.skips(f"{kind}_skips"), name="Corrected")


def unbroken_results(site):
    run_what_can_break(site, "COMPLETED")
    leave_work_for_an_operator(site)
    site.act("held", "restart?override=true")
    for label in site.runs:
        if label.endswith("_skips"):
            site.act(label, "skips/replay")
    for label in ("stopped", "handed_over", "queued"):
        site.run_to("COMPLETED", label, "load_file", {"source": "items.csv"})
    return {label: site.result(label, site.ended(run["id"])) for label, run in site.runs.items()}


def make_earlier_runs(site):
    pruned = site.run_to("COMPLETED", "pruned", "load_file", {"source": "short.csv"})
    site.run_to("COMPLETED", "completed", "load_file", {"source": "short.csv"})
    site.run_to("COMPLETED", "completed_folder", "load_folder", {"folder": "daily"})
    site.run_to("COMPLETED", "growing_folder", "load_folder", {"folder": "daily"})
    site.run_to("FAILED", "secret", "bill", BILL)
    site.run_to("COMPLETED", "completed_parameters", "bill", {**BILL, "last": 10})
    abandoned = site.run_to("FAILED", "abandoned", "load_file", {"source": "items.csv"})
    site.api(f"/executions/{abandoned}/abandon", {"note": "Sent by mistake"})

    earlier = ", ".join(f"{name} = {name} - interval '10 days'" for name in ("created_at", "started_at", "ended_at"))
    site.sql(f"UPDATE batch_jobexecution SET {earlier} WHERE id = %s", [pruned])
    site.sql("UPDATE batch_auditentry SET at = at - interval '10 days' WHERE execution_number = %s", [pruned])
    assert json.loads(site.run("job", "prune", "--days=5", "--json").stdout)["executions"] == 1


def make_schedules(site):
    """They are yearly, so that the years to come leave a scheduler little to catch up on."""
    for name, day in (("first", "{today}"), ("second", "2020-02-02")):
        schedule = {"job": "call_partner", "name": name, "cron": "@yearly", "values": {"day": day, "api_key": SECRET}}
        site.api("/schedules", schedule, token=site.tokens["olga"])
    make_due = "UPDATE batch_storedschedule SET next_at = '2025-01-01 00:00+01' WHERE job_name = %s AND name = %s"
    site.sql(make_due, ["call_partner", "first"])
    (site.inputs / "arrivals").mkdir()
    (site.inputs / "arrivals/first.csv").write_bytes(items_csv(range(1, 6)))

    scheduler = site.start("scheduler")
    wait_for(lambda: list(site.inputs.glob("arrivals/loaded/*")), "the trigger to take its file")
    wait_for(lambda: site.api("/firings?job=call_partner")["items"], "the missed firings")
    site.ended(site.api("/firings?job=load_arrivals")["items"][0]["execution_id"])
    scheduler.terminate()
    scheduler.wait(60)
    site.sql(make_due, ["close_year", ""])


def make_interrupted_runs(site):
    (site.cwd / "slow").touch()
    stopped = site.launch_until_first_commit("stopped")
    site.api(f"/executions/{stopped}/stop", {})
    assert site.ended(stopped)["status"] == "STOPPED"

    # As in a deploy: the worker ends its chunk, and leaves the rest to the next one.
    handed_over = site.launch_until_first_commit("handed_over")
    site.worker.terminate()
    site.worker.wait(60)
    assert site.api(f"/executions/{handed_over}")["steps"][0]["status"] == "QUEUED"
    site.launch("queued", "load_file", {"source": "items.csv"})


def make_stored_state(site):
    for user, name in (("olga", "olga"), ("vera", "vera"), ("vera", "revoked")):
        site.make_token(user, name)
    site.run("apitoken", "revoke", len(site.tokens))
    (site.cwd / "broken").touch()
    make_earlier_runs(site)
    run_what_can_break(site, "FAILED")
    leave_work_for_an_operator(site)
    site.run_to("FAILED", "older_upsert", "upsert", {"source": "items.csv"})
    site.run_to("COMPLETED", "newer_upsert", "upsert", {"source": "newer.csv"})
    (site.cwd / "broken").unlink()
    make_schedules(site)
    make_interrupted_runs(site)


def what_is_shown(site):
    """The API's documents, and the hashes of its downloads, by address."""
    executions = site.api("/executions?limit=1000")["items"]
    documents = ["/executions?limit=1000", "/schedules", "/triggers", "/firings", "/skip-causes", "/audit?limit=1000"]
    downloads = []
    for execution in executions:
        path = f"/executions/{execution['id']}"
        document = site.api(path)
        documents += [path, f"{path}/steps", f"{path}/log"]
        documents += [f"{path}/failures"] * bool(document["failures"])
        documents += [f"{path}/skips?state=any"] * any(step["skipped"] for step in document["steps"])
        for step in site.api(f"{path}/steps"):
            documents.append(f"{path}/steps/{step['id']}/{'partitions' if step['partition_count'] else 'chunks'}")
        downloads += [f"{path}/outputs/{output['name']}" for output in document["outputs"]]
        downloads += [f"{path}/inputs/{name}/0" for name in ("source", "folder") if name in document["parameters"]]
    hashes = {path: sha256(site.download(path)) for path in downloads}  # First, since the audit trail may list them.
    return {
        "downloads": hashes,
        "documents": {path: site.api(path) for path in documents},
        "job_show": json.loads(site.run("job", "show", site.runs["file_skips"]["id"], "--json").stdout),
        "users": {name: site.api("/me", token=site.tokens[name]) for name in ("admin", "olga", "vera")},
    }


def dump(site):
    """Plain statements, without the settings and psql commands that tie a dump to one version of PostgreSQL."""
    ((programs,),) = site.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    options = ["--rows-per-insert=1000", "--no-owner", "--no-privileges", "--encoding=UTF8"]
    command = [Path(programs) / "pg_dump", *options, site.postgres.conninfo()]
    text = subprocess.run(command, capture_output=True, check=True).stdout.decode()
    unwanted = r"^(--( .*)?|SET \w+ = .*;|SELECT pg_catalog.set_config.*|\\(un)?restrict .*)\n+"
    return re.sub(unwanted, "", text, flags=re.MULTILINE)


def archive(site):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for path in sorted([*site.inputs.rglob("*"), *(site.home / "files").rglob("*")]):
            if path.is_file():
                entry = tarfile.TarInfo(str(path.relative_to(site.cwd)))
                entry.size = path.stat().st_size
                tar.addfile(entry, io.BytesIO(path.read_bytes()))
    return gzip.compress(content.getvalue(), mtime=0)


def without_this_machine(text, folder):
    """Tracebacks name folders, and workers their host."""
    places = {folder: "/srv", sys.prefix: "/srv/venv", Path(sys.prefix).resolve(): "/srv/venv"}
    for place, neutral in places.items():
        text = text.replace(f"{place}/", f"{neutral}/")
    text = text.replace(f'"{sys.base_prefix}/lib/', '"/srv/python/lib/').replace(f"@{socket.gethostname()}", "@host")
    assert str(CHECKOUT) not in text, "Some code ran from this checkout, and not from the release."
    return text


def as_json(sections):
    """One line for each run and each document."""

    def section(entries):
        lines = (f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items())
        return "{\n" + ",\n".join(lines) + "\n }"

    return "{\n" + ",\n".join(f' "{name}": {section(entries)}' for name, entries in sections.items()) + "\n}\n"


def export(commit, folder):
    content = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        tar.extractall(folder, filter="data")
    shutil.copytree(Path(__file__).parent / "app", folder / "tests/upgrade/app", dirs_exist_ok=True)


def main(commit):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        export(commit, code := folder / "release")
        with closing(Release(folder / "unbroken", code)) as site:
            site.begin()
            unbroken = unbroken_results(site)
        with closing(Release(folder / "site", code)) as site:
            site.begin()
            make_stored_state(site)
            shown = {"tokens": site.tokens, "runs": site.runs, "unbroken": unbroken, **what_is_shown(site)}
            shown["labels"] = {
                "restart": [*FAILING, "overridden", "replay", "stopped"],
                "launch_again": list(TO_LAUNCH_AGAIN),
            }
            (FIXTURE / "shown.json").write_bytes(without_this_machine(as_json(shown), folder).encode())
            (FIXTURE / "database.sql").write_bytes(without_this_machine(dump(site), folder).encode())
            (FIXTURE / "files.tar.gz").write_bytes(archive(site))


if __name__ == "__main__":
    main(*sys.argv[1:])
