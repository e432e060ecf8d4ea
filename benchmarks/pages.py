"""Times the console's pages, filters and polled fragments on a long history.

    python benchmarks/pages.py [--executions 1000000] [--skips 5000000] [--only TEXT] [--keep FOLDER]

Each address is fetched through all of Django's middleware, in this process. It is first fetched on a history a
thousandth the size, to see whether its number of queries grows. The full history takes about 9 GB of disk.
"""

import argparse
import atexit
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

TARGET_MS = 100
SEARCH_TARGET_MS = 1000
POLL = "poll "


def addresses(marks):
    from django.contrib.auth.models import User

    from jobs.models import ChunkEntry, Failure, SkippedRecord

    big, failed, split = (f"/executions/{marks[name]}/" for name in ("with_skips", "failed", "partitioned"))
    skips = f"/skips/?execution={marks['with_skips']}"
    record = SkippedRecord.objects.earliest("id")
    chunk = ChunkEntry.objects.filter(step=record.step_id).latest("number")
    cause = Failure.objects.earliest("id").fingerprint
    old, recent = ((datetime.now(UTC) - timedelta(days)).date() for days in (1000, 7))
    filters = (
        *("", "after=500", "job=feed_01", "job=feed_00", "job=feed_39", "by=operator3", "by=nobody"),
        *(f"status={status}" for status in ("FAILED", "COMPLETED", "ABANDONED", "attention", "live", "skips")),
        *("value=feed-120.csv", "value=new", "value=old", "value=nothing", f"since={recent}", f"until={old}"),
        *(f"since={old}&until={old}", "job=feed_00&status=FAILED", f"job=feed_30&by=operator3&until={recent}"),
        *("job=feed_01&value=old", "status=FAILED&by=schedule"),
    )
    return [
        *("/", f"{POLL}/", "/jobs/", "/jobs/feed_01/", "/jobs/feed_00/", "/jobs/feed_01/launch/"),
        *(f"/executions/?{query}" for query in filters),
        *("/executions/all/restart/", "/executions/all/stop/?job=feed_01"),
        *(big, failed, split, f"{POLL}{split}", f"{failed}restart/"),
        *(f"{big}steps/load/{query}" for query in ("", f"?after={chunk.number - 5}", "?show=skips", "?show=whole")),
        *(f"{split}steps/load/", f"{POLL}{split}steps/load/", f"{split}steps/load/?show=all", f"{split}steps/load/9/"),
        *(f"{big}log/", f"{POLL}{big}log/", f"{big}log/?level=errors", f"{big}log/?q=nothing"),
        *("/workers/", "/audit/", "/audit/?by=operator3", "/audit/?job=feed_00", "/audit/?execution=120"),
        *(f"/audit/?{query}" for query in ("by=OPERATOR3", "by=nobody", "user=nobody", f"since={old}&until={old}")),
        *(f"/users/?{query}" for query in ("", "after=9950", "q=user+77", "q=nothing", "group=Viewer", "group=-")),
        *("/users/new/", f"/users/{User.objects.latest('id').pk}/"),
        *("/failures/", "/failures/?show=week", f"/failures/?cause={cause}", "/schedules/", "/skips/"),
        *(f"{skips}&{query}" for query in ("", "state=all", "state=repaired", "step=load", "field=age", "corrected=1")),
        *(f"{skips}&{query}" for query in (f"cause={record.cause_id}", f"step=load&chunk={chunk.number}", "q=nothing")),
        *(f"{skips}&chunks=whole", f"/skips/{record.pk}/", f"/chunks/{chunk.pk}/"),
    ]


def fetch(client, address):
    headers = {"HX-Request": "true"} if address.startswith(POLL) else {}
    began = time.perf_counter()
    response = client.get(address.removeprefix(POLL), headers=headers)
    if response.status_code not in (200, 286):
        sys.exit(f"{address} answered with {response.status_code}.")
    return (time.perf_counter() - began) * 1000


def count_queries(client, address):
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    with CaptureQueriesContext(connection) as queries:
        fetch(client, address)
    return len(queries)


def cpu_ms():
    """Of this process and of its database session. Unlike the clock, it does not count other work on the machine."""
    from django.db import connection

    session = psutil.Process(connection.connection.info.backend_pid).cpu_times()
    return (time.process_time() + session.user + session.system) * 1000


def prepare(client, options, notes):
    """Return the landmarks, and each address's number of queries on the small history."""
    from busy_site.history import generate

    if not notes.exists():
        small = asdict(generate(options.executions // 1000, options.skips // 1000))
        counts = [count_queries(client, address) for address in addresses(small)]
        notes.write_text(json.dumps([asdict(generate(options.executions, options.skips)), counts]))
    return json.loads(notes.read_text())


def measure(options, home):
    import django
    from django.core.management import call_command
    from django.test import Client

    django.setup()
    from django.contrib.auth.models import Group, User

    call_command("migrate", verbosity=0)
    user, _ = User.objects.get_or_create(username="timer")
    user.groups.set([Group.objects.get(name="Admin")])
    client = Client(headers={"Host": "localhost"})
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    marks, counts = prepare(client, options, home / "generated.json")

    missed = 0
    print(f"{'Address':<66}{'median':>8}{'p95':>8}{'CPU':>8}  queries, small and full")
    for address, few in zip(addresses(marks), counts, strict=True):
        if options.only in address:
            queries, before = count_queries(client, address), cpu_ms()
            times = sorted(fetch(client, address) for _ in range(options.repeats))
            cpu, p95 = (cpu_ms() - before) / options.repeats, times[round(0.95 * len(times)) - 1]
            is_slow = p95 >= (SEARCH_TARGET_MS if "q=" in address else TARGET_MS)
            missed += is_slow
            figures = "".join(f"{figure:>5.0f} ms" for figure in (statistics.median(times), p95, cpu))
            print(f"{address:<66}{figures}  {few:>3} {queries:>3}{'  over the target' * is_slow}", flush=True)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--executions", type=int, default=1_000_000)
    parser.add_argument("--skips", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--only", default="", help="Time only the addresses that hold this text.")
    parser.add_argument("--keep", help="Keep the history in this folder, and use it again if it is there.")
    options = parser.parse_args()
    folder = options.keep or tempfile.mkdtemp(prefix="batchadmin-benchmark-")
    if not options.keep:
        atexit.register(shutil.rmtree, folder)  # Exit handlers run last first, so PostgreSQL has stopped by then.
    # The history is made by emptying the tables, so this must never reach a real installation.
    home = Path(folder, "pages-benchmark")
    for name in [name for name in os.environ if name.startswith(("BATCHADMIN_", "DATABASE_URL", "ALLOWED_HOSTS"))]:
        del os.environ[name]
    os.environ["BATCHADMIN_HOME"] = str(home)
    os.environ["BATCHADMIN_APPS"] = "batchadmin.examples,busy_site"
    os.environ["DJANGO_SETTINGS_MODULE"] = "batchadmin.settings"
    return 1 if measure(options, home) else 0


if __name__ == "__main__":
    sys.exit(main())
