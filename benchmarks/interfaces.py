"""One night's repair, through the console, the API and the command line, on a small and a large file.

    python benchmarks/interfaces.py [RECORDS ...]

The file is as a European spreadsheet saves it: semicolons, CRLF, accents and day-first dates. Its last 1% of records
are bad. Each time is from the request, with its upload, until the run that it starts has ended.
"""

import io
import json
import re
import sys
import time

from harness import (
    CUSTOMERS,
    WORKLOADS,
    describe_machine,
    empty,
    installation,
    print_heading,
    print_row,
    write_customers,
)
from web import Web

JOB = "load_strictly"
ACTIONS = ("Dry run", "Launch, to its failure", "Restart with skips", "Download rejects", "Correct and replay")
POLL = 0.01


class Interface:
    def __init__(self, site, web):
        self.site, self.web = site, web


class Api(Interface):
    name = "API"

    def dry_run(self, path):
        with path.open("rb") as file:
            return self.web.call("POST", f"/jobs/{JOB}/dry-run", files={"source": file}).text

    def launch(self, path):
        with path.open("rb") as file:
            return self.web.call("POST", f"/jobs/{JOB}/launch?new=true", files={"source": file}).json()["id"]

    def restart(self, execution, limit):
        return self.web.call("POST", f"/executions/{execution}/restart?skip_limit={limit}", json={}).json()["id"]

    def rejects(self, execution):
        return self.web.call("GET", f"/executions/{execution}/rejects").content

    def replay(self, execution, corrected, count):
        self.web.call("POST", f"/executions/{execution}/rejects?replay=true", files={"file": ("fixed.csv", corrected)})


class Console(Interface):
    name = "Console"

    def dry_run(self, path):
        return self._launch(path, "dry_run").text

    def launch(self, path):
        return execution_of(self._launch(path, "launch", _choice="new"))

    def restart(self, execution, limit):
        return execution_of(self.web.submit(f"/executions/{execution}/restart/", {"_-skip_limit": limit}))

    def rejects(self, execution):
        return self.web.browser.get(f"{self.web.url}/skips/rejects.csv?execution={execution}").content

    def replay(self, execution, corrected, count):
        self.web.submit(f"/skips/upload/?execution={execution}", {}, file=("fixed.csv", io.BytesIO(corrected)))
        self.web.submit(f"/skips/replay/?execution={execution}", {"expected": count})

    def _launch(self, path, action, **fields):
        with path.open("rb") as file:
            return self.web.submit(f"/jobs/{JOB}/launch/", {"_action": action, **fields}, **{"source:upload": file})


class CommandLine(Interface):
    name = "Command line"

    def dry_run(self, path):
        return self.site.run("job", "run", JOB, f"source={path}", "--dry-run", expect=None).stdout

    def launch(self, path):
        return json.loads(self.site.run("job", "run", JOB, f"source={path}", "--new", "--json", expect=1).stdout)["id"]

    def restart(self, execution, limit):
        return json.loads(self.site.run("job", "restart", execution, f"--skip-limit={limit}", "--json").stdout)["id"]

    def rejects(self, execution):
        return self.site.run("job", "skips", execution).stdout.encode()

    def replay(self, execution, corrected, count):
        (self.site.cwd / "fixed.csv").write_bytes(corrected)
        self.site.run("job", "replay", execution, "fixed.csv")


def execution_of(page):
    return int(re.fullmatch(r".*/executions/(\d+)/", page.url)[1])


def write_file(path, records):
    text = write_customers(path, records).read_text().replace(",", ";").replace("Ma", "Mä")
    header, *lines = re.sub(r"(\d{4})-(\d\d)-(\d\d)$", r"\3/\2/\1", text, flags=re.MULTILINE).splitlines()
    good = records - records // 100
    path.write_text("\r\n".join([header, *lines[:good], *(f"{line}?!" for line in lines[good:])]), "utf-8-sig")
    return path


def time_repair(site, interface, path, records):
    seconds, bad = [], records // 100

    def timed(action, *arguments):
        began = time.perf_counter()
        answer = action(*arguments)
        while site.sql("SELECT 1 FROM batch_jobexecution WHERE ended_at IS NULL"):
            time.sleep(POLL)
        seconds.append(time.perf_counter() - began)
        return answer

    empty(site, CUSTOMERS)
    assert re.search(r"\bwritten\b", timed(interface.dry_run, path)), "The dry run gave no counts."
    execution = timed(interface.restart, timed(interface.launch, path), bad)
    assert site.sql(f"SELECT count(*) FROM {CUSTOMERS}") == [(records - bad,)]
    timed(interface.replay, execution, timed(interface.rejects, execution).replace(b"?!", b""), bad)
    assert site.sql(f"SELECT count(*) FROM {CUSTOMERS}") == [(records,)]
    return seconds


def main(*sizes):
    with installation(apps=[WORKLOADS]) as site:
        print(describe_machine(site))
        console = site.up()
        web = Web(site, console.url, console.password)
        for execution in [web.launch_small_job() for _ in range(6)]:  # A worker's first step is slower.
            web.ended(execution)
        print_heading("Records", "Through", *ACTIONS)
        for records in sizes or (2_000, 1_000_000):
            path = write_file(site.cwd / "customers.csv", records)
            for interface in (Console(site, web), Api(site, web), CommandLine(site, web)):
                seconds = time_repair(site, interface, path, records)
                print_row(f"{records:,}", interface.name, *(f"{each:.2f} s" for each in seconds))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
