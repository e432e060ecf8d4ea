"""What the benchmarks share: a throw-away installation, the customer feed, and timing."""

import io
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.installation import Installation

CUSTOMER_COLUMNS = "id,first_name,last_name,email,gender,contact_no,country,dob"
COUNTRIES = ["Brazil", "Canada", "China", "France", "Germany", "India", "Japan", "Kenya", "Mexico", "United States"]


@contextmanager
def installation(**options):
    """A fresh home, with a private PostgreSQL at its default settings: every commit is durable."""
    with tempfile.TemporaryDirectory(prefix="batchadmin-benchmark-") as folder:
        site = Installation(Path(folder, "home"), folder, **options)
        try:
            site.run("migrate")
            site.sql("SELECT 1")
            yield site
        finally:
            with redirect_stdout(io.StringIO()):
                site.close()


def write_customers(path, count, duplicates=0.0, seed=1):
    """Generated records of about 83 bytes. That share of them repeats an earlier id."""
    dice = random.Random(seed)
    names = ["".join(dice.choices("abcdefghilmnoprstu", k=dice.randint(4, 9))).title() for _ in range(5000)]
    days = [str(date(1950, 1, 1) + timedelta(days)) for days in range(20_000)]
    with path.open("w") as file:
        file.write(f"{CUSTOMER_COLUMNS}\n")
        for number in range(1, count + 1):
            key = dice.randint(1, number - 1) if number > 1 and dice.random() < duplicates else number
            first, last = dice.choice(names), dice.choice(names)
            file.write(
                f"{key},{first},{last},{first[0].lower()}{last.lower()}{number % 1000}@example.com,"
                f"{dice.choice(('Female', 'Male'))},{dice.randrange(200, 999)}-555-{dice.randrange(10_000):04},"
                f"{dice.choice(COUNTRIES)},{dice.choice(days)}\n"
            )
    return path


@dataclass
class Timing:
    in_job: float
    """From the execution's start to its end."""
    process: float
    """From the command's start to its exit, which includes copying and hashing its input."""
    megabytes: float
    document: dict


def time_job(site, *arguments):
    began = time.perf_counter()
    command = [*site.command, "job", *map(str, arguments), "--json"]
    with subprocess.Popen(command, env=site.env, cwd=site.cwd, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    document = json.loads(output)
    assert document.get("status") == "COMPLETED", document
    return Timing(between(document["started_at"], document["ended_at"]), seconds, usage.ru_maxrss / 1024, document)


def between(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def empty(site, table):
    """Also flush what earlier work left in memory, so that no contender pays for another's writes."""
    site.sql(f"TRUNCATE {table}")
    site.sql("CHECKPOINT")


def time_raw_copy(site, path, table="examples_customer"):
    began = time.perf_counter()
    statement = f"COPY {table} ({CUSTOMER_COLUMNS}) FROM STDIN (FORMAT csv, HEADER)"
    with site.connect() as connection, connection.cursor().copy(statement) as copy, path.open("rb") as file:
        while block := file.read(2**20):
            copy.write(block)
    return time.perf_counter() - began


def median(timings, name):
    return statistics.median(getattr(timing, name) for timing in timings)
