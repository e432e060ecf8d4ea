"""The long form of the crash suite: many faults in a random order, and then every record is checked.

With the product's own lease of 30 s, 200 faults take about an hour. RabbitMQ, PgBouncer and, for the latter, Redis are
started from Debian's packages, and thrown away afterwards.
"""

import argparse
import random
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import redis
from harness import installation
from services import pgbouncer, purge, rabbitmq

from tests.crashes.ordeal import FAULTS, Ordeal
from tests.support.processes import free_port
from tests.support.servers import OutsidePostgres, redis_on

FAULTS_PER_RUN = 20


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=int, nargs="?", default=200)
    parser.add_argument("lease", type=int, nargs="?", help="in seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="each kind of fault once, with a lease of 3 s, as in CI")
    parser.add_argument("--rabbitmq", action="store_true", help="as the broker")
    parser.add_argument("--pgbouncer", action="store_true", help="in transaction mode, before an outside PostgreSQL")
    return parser.parse_args()


@contextmanager
def ordeal_for(options):
    lease = options.lease or (3 if options.short else "")
    with ExitStack() as stack:
        site = stack.enter_context(installation(apps=["tests.crashes.app"], BATCHADMIN_LEASE_SECONDS=lease))
        particulars = {}
        if options.rabbitmq:
            site.env["BROKER_URL"] = url = stack.enter_context(rabbitmq())
            particulars["lose_messages"] = lambda: purge(url)
        elif options.pgbouncer:
            stack.enter_context(redis_on(port := free_port()))
            site.env["BROKER_URL"] = url = f"redis://127.0.0.1:{port}/0"
            particulars["lose_messages"] = lambda: redis.from_url(url).flushall()
        if options.pgbouncer:
            particulars["database"] = database = OutsidePostgres(site)
            site.env["DATABASE_URL"] = stack.enter_context(pgbouncer(database))
            site.run("migrate")
        yield Ordeal(site, **particulars)


def main(options):
    dice, resumed, records = random.Random(options.seed), defaultdict(list), 0
    faults = FAULTS if options.short else dice.choices(FAULTS, k=options.faults)
    for first in range(0, len(faults), FAULTS_PER_RUN):
        with ordeal_for(options) as ordeal:
            ordeal.launch(records=30_000 if options.short else 60_000, files=2)
            for fault in faults[first : first + FAULTS_PER_RUN]:
                time.sleep(dice.random() / 2)
                began = time.monotonic()
                fault(ordeal)
                ordeal.await_progress()
                resumed[fault.__name__].append(time.monotonic() - began)
            records += ordeal.finish()["read"]
        print(f"{sum(map(len, resumed.values()))} faults, {records:,} records: none lost, none doubled", flush=True)
    for name, seconds in sorted(resumed.items()):
        print(f"{name:40} {len(seconds):3} times, work resumed within {max(seconds):.1f} s")


if __name__ == "__main__":
    main(parse_arguments())
