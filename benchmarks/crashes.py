"""The long form of the crash suite: many faults in a random order, and then every record is checked.

python benchmarks/crashes.py [FAULTS] [LEASE_SECONDS]

The lease defaults to the product's own 30 s, with which 200 faults take about an hour.
"""

import random
import sys
import time
from collections import defaultdict

from harness import installation

from tests.crashes.ordeal import FAULTS, Ordeal

FAULTS_PER_RUN = 20


def main(faults=200, lease=None):
    dice, resumed = random.Random(1), defaultdict(list)
    options = {"BATCHADMIN_LEASE_SECONDS": lease} if lease else {}
    records = 0
    for first in range(0, faults, FAULTS_PER_RUN):
        with installation(apps=["tests.crashes.app"], **options) as site:
            ordeal = Ordeal(site)
            ordeal.launch(records=100_000, files=2)
            for fault in dice.choices(FAULTS, k=min(FAULTS_PER_RUN, faults - first)):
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
    main(*map(int, sys.argv[1:]))
