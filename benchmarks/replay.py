"""Skipping records, downloading them, and replaying them corrected, beside loading the same records clean.

python benchmarks/replay.py [RECORDS]
"""

import json
import sys
import time

from harness import WORKLOADS, empty, installation, time_job, write_customers

TABLE = "examples_customer"


def main(records=100_000):
    with installation(apps=[WORKLOADS]) as site:
        clean = write_customers(site.cwd / "clean.csv", records)
        timings = {"Load them clean": time_job(site, "run", "import_customers", f"source={clean}")}
        empty(site, TABLE)

        header, *lines = clean.read_text().splitlines()
        (site.cwd / "bad.csv").write_text("\n".join([header, lines[0], *(f"{line}?!" for line in lines[1:])]))
        failed = json.loads(site.run("job", "run", "import_customers", "source=bad.csv", "--json", expect=1).stdout)
        timings["Skip them"] = time_job(site, "restart", failed["id"], f"--skip-limit={records}")

        began = time.perf_counter()
        rejects = site.run("job", "skips", failed["id"], timeout=None).stdout
        download = time.perf_counter() - began
        (site.cwd / "corrected.csv").write_text(rejects.replace("?!", ""))
        timings["Replay them from the file"] = time_job(site, "replay", failed["id"], "corrected.csv")
        assert site.sql(f"SELECT count(*) FROM {TABLE}") == [(records,)]

        # The first line is skipped, so its replay looks for the same key in all the others.
        (site.cwd / "one_bad.csv").write_text("\n".join([header, f"{lines[0]}?!", *lines[1:]]))
        timings["Upsert them, skipping one"] = upsert = time_job(site, "run", "upsert", "source=one_bad.csv")
        rejects = site.run("job", "skips", upsert.document["id"]).stdout
        (site.cwd / "corrected.csv").write_text(rejects.replace("?!", ""))
        timings["Replay that one"] = replay = time_job(site, "replay", upsert.document["id"], "corrected.csv")
        assert replay.document["open_skips"] == 0

    print(f"{records:,} records. Download of the rejects: {download:.2f} s")
    for name, timing in timings.items():
        print(
            f"{name}: {timing.in_job:.2f} s in the job, {timing.process:.2f} s whole process, {timing.megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
