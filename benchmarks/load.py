"""`import_customers` beside a raw COPY of the same file, and with 1% duplicate keys.

python benchmarks/load.py [RECORDS] [ROUNDS]
"""

import statistics
import sys

from harness import empty, installation, median, time_job, time_raw_copy, write_customers

TABLE = "examples_customer"


def main(records=1_000_000, rounds=3):
    with installation() as site:
        clean = write_customers(site.cwd / "clean.csv", records)
        repeats = write_customers(site.cwd / "repeats.csv", records, duplicates=min(0.01, 9_500 / records))
        copies, loads = [], {clean: [], repeats: []}
        for _ in range(rounds):
            empty(site, TABLE)
            copies.append(time_raw_copy(site, clean))
            for path, timings in loads.items():
                empty(site, TABLE)
                timings.append(time_job(site, "run", "import_customers", f"source={path}", "--new"))
                (step,) = timings[-1].document["steps"]
                assert (step["read"], [(step["written"],)]) == (records, site.sql(f"SELECT count(*) FROM {TABLE}"))

    floor = statistics.median(copies)
    print(f"{records:,} records, median of {rounds}. Raw COPY: {floor:.2f} s")
    for timings in loads.values():
        in_job, process = median(timings, "in_job"), median(timings, "process")
        print(
            f"{timings[0].document['steps'][0]['skipped']:>6,} skipped: {in_job:.2f} s in the job ({in_job / floor:.2f}x COPY), "
            f"{process:.2f} s whole process ({process / floor:.2f}x), {median(timings, 'megabytes'):.0f} MB"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
