"""What the benchmarks share: a throw-away installation, the customer feed, and timing."""

import hashlib
import io
import json
import os
import platform
import random
import re
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

import psutil
import psycopg
from psycopg.pq import PGconn, Ping

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from batchadmin.local.cluster import DATABASE, USER, Cluster
from tests.support.installation import Installation
from tests.support.processes import free_port, wait_for

WORKLOADS = "benchmarks.workloads"
CUSTOMERS = "examples_customer"
CUSTOMER_COLUMNS = "id,first_name,last_name,email,gender,contact_no,country,dob"
COUNTRIES = ["Brazil", "Canada", "China", "France", "Germany", "India", "Japan", "Kenya", "Mexico", "United States"]


class LoopbackCluster(Cluster):
    def listen(self, port):
        options = ["-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-p", str(port)]
        return self._spawn(self.data, int((self.data / "PG_VERSION").read_text()), "postgres", *options)


class Site(Installation):
    def listen_on_loopback(self):
        """Restart the same server on TCP, and use it by DATABASE_URL. There is then no queue for workers."""
        self.port, self.password = free_port(), secrets.token_hex()
        self.sql(f"ALTER ROLE {USER} PASSWORD '{self.password}'")
        self.postgres.leave()
        (self.postgres.cluster.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        self.server = LoopbackCluster(self.postgres.cluster.folder).listen(self.port)
        self.env["DATABASE_URL"] = url = f"postgres://{USER}:{self.password}@127.0.0.1:{self.port}/{DATABASE}"
        wait_for(lambda: PGconn.ping(url.encode()) == Ping.OK, "PostgreSQL to listen")

    def connect(self, database=DATABASE):
        if url := self.env.get("DATABASE_URL"):
            return psycopg.connect(url, dbname=database, autocommit=True)
        return super().connect(database)


@contextmanager
def installation(**options):
    """A fresh home, with a private PostgreSQL at its default settings: every commit is durable."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it is cleaned up, as after Ctrl-C.
    with tempfile.TemporaryDirectory(prefix="batchadmin-benchmark-") as folder:
        site = Site(Path(folder, "home"), folder, **options)
        for name in ("DATABASE_URL", "BROKER_URL"):  # The benchmarks empty tables, so never those of a real database.
            site.env.pop(name, None)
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


def time_process(command, **options):
    """Its output, its seconds, and its peak resident memory in megabytes."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return output, time.perf_counter() - began, usage.ru_maxrss / 1024


def time_job(site, *arguments):
    command = [*site.command, "job", *map(str, arguments), "--json"]
    output, seconds, megabytes = time_process(command, env=site.env, cwd=site.cwd)
    document = json.loads(output)
    assert document.get("status") == "COMPLETED", document
    return Timing(between(document["started_at"], document["ended_at"]), seconds, megabytes, document)


def output_digest(site, timing, name):
    """The SHA-256 of a file that the job produced."""
    command = [*site.command, "job", "output", str(timing.document["id"]), name]
    with subprocess.Popen(command, env=site.env, cwd=site.cwd, stdout=subprocess.PIPE) as process:
        digest = hashlib.file_digest(process.stdout, "sha256").hexdigest()
    assert process.returncode == 0, f"There is no output {name}."
    return digest


def between(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def empty(site, table):
    """Also flush what earlier work left in memory, so that no contender pays for another's writes."""
    site.sql(f"TRUNCATE {table}")
    site.sql("CHECKPOINT")


def time_raw_copy(site, path, table=CUSTOMERS):
    began = time.perf_counter()
    statement = f"COPY {table} ({CUSTOMER_COLUMNS}) FROM STDIN (FORMAT csv, HEADER)"
    with site.connect() as connection, connection.cursor().copy(statement) as copy, path.open("rb") as file:
        while block := file.read(2**20):
            copy.write(block)
    return time.perf_counter() - began


def median(timings, name):
    return statistics.median(getattr(timing, name) for timing in timings)


def describe_machine(site):
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else []
    ((postgres,),) = site.sql("SHOW server_version")
    return (
        f"{models[0] if models else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}; load average {os.getloadavg()[0]:.1f} "
        f"at the start. Python {platform.python_version()}, PostgreSQL {postgres.split()[0]}."
    )


def add_only_option(parser, names):
    def chosen(text):
        if unknown := set(text.split(",")) - set(names):
            parser.error(f"There is no {', '.join(sorted(unknown))}. Choose from {', '.join(names)}.")
        return [name for name in names if name in text.split(",")]

    parser.add_argument("--only", type=chosen, metavar="NAMES", help=f"some of {','.join(names)}")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells), flush=True)
