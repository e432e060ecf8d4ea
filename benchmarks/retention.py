"""The API, the metrics and pruning, with a long history: python benchmarks/retention.py [EXECUTIONS]"""

import os
import statistics
import sys
import time
from datetime import timedelta
from itertools import pairwise

from harness import installation

JOBS = ["uppercase_words", "people_etl", "import_customers", "sync_prices"]
PRUNED_AT_MOST = 20_000


def multiply(site, count):
    """Copies of one real execution, a minute apart, each with its own instance, step, chunk and log lines."""

    def copy(table, **changed):
        known = "SELECT column_name FROM information_schema.columns WHERE table_name = %s AND column_name != 'id'"
        columns = {f'"{name}"': f'"{name}"' for (name,) in site.sql(known, [table])}
        columns |= {f'"{name}"': value for name, value in changed.items()}
        site.sql(
            "SET session_replication_role = replica;"  # The copies' references are sound, so do not check each.
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(columns.values())}"
            f" FROM generate_series(2, {count}) n, (SELECT * FROM {table} LIMIT 1) one;"
            f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), {count + 1})"
        )

    job, at = f"(ARRAY{JOBS})[n % {len(JOBS)} + 1]", f"now() - ({count} - n) * interval '1 minute'"
    copy(
        "batch_jobinstance",
        id="n",
        job_name=job,
        identity="md5(n::text)",
        non_file_identity="md5(n::text)",
        key="md5(n::text)::uuid",
    )
    copy("batch_jobexecution", id="n", instance_id="n", job_name=job, created_at=at, started_at=at, ended_at=at)
    copy("batch_stepexecution", id="n", execution_id="n")
    copy("batch_chunkentry", step_id="n")
    copy("batch_logline", execution_id="n")
    site.sql("VACUUM ANALYZE")


def time_requests(count):
    from django.contrib.auth.models import User
    from django.test import Client

    from jobs.operations.access import Actor
    from jobs.operations.tokens import create_token

    _, token = create_token(Actor("benchmark"), User.objects.create_superuser("benchmark"), "benchmark")
    client = Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})
    queries = ("", f"?after={count // 2}", "?job=people_etl&status=FAILED", "?value=nothing", f"?instance={count // 2}")
    for path in ("/metrics", f"/api/v1/executions/{count // 2}", *(f"/api/v1/executions{each}" for each in queries)):
        times = []
        for _ in range(21):
            began = time.perf_counter()
            assert client.get(path).status_code == 200
            times.append(time.perf_counter() - began)
        print(f"{statistics.median(times) * 1000:6.0f} ms  {path}")


def time_pruning(count):
    from jobs.operations import retention
    from jobs.operations.access import Actor

    period = timedelta(minutes=count - min(PRUNED_AT_MOST, count // 2))
    for label in ("pruning", "a round with nothing to do"):
        pruned, marks = retention.Pruned(), [time.perf_counter()]
        marks += (time.perf_counter() for _ in retention._batches(Actor("benchmark"), period, pruned))
        seconds = time.perf_counter() - marks[0]
        longest = max((after - before for before, after in pairwise(marks)), default=seconds)
        rate = pruned.executions / seconds
        print(f"{label}: {pruned} in {seconds:.2f} s, {rate:,.0f} a second; longest batch {longest * 1000:.0f} ms")


def main(count):
    with installation() as site:
        site.run("job", "run", "uppercase_words", "words=a")
        multiply(site, count)
        os.environ.update(site.env, DJANGO_SETTINGS_MODULE="batchadmin.settings")
        import django

        django.setup()
        time_requests(count)
        time_pruning(count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
