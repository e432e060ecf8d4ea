"""batchadmin beside Spring Batch, raw COPY and bulk_create, in turn, on the same PostgreSQL and the same files.

    python benchmarks/compare.py [--records N] [--rounds N] [--only NAMES]

Spring Batch needs a JDK and Maven; without them it is left out. `--only ours` leaves it out too, and may stand beside
other names: `--only ours,upsert,export`.

Its users reach PostgreSQL over TCP, so here every contender does, on loopback. The server has the settings of the
private PostgreSQL, and every commit is durable. Only the workers' row, where batchadmin meets itself, uses a socket.
"""

import argparse
import resource
import time
from collections import defaultdict
from functools import cached_property, partial

from contenders import Export, Load, fill
from harness import (
    CUSTOMERS,
    WORKLOADS,
    add_only_option,
    describe_machine,
    empty,
    installation,
    median,
    output_digest,
    print_heading,
    print_row,
    time_job,
    write_customers,
)
from spring_batch import SpringBatch, newest_jdk

SPRING_SIZES = (1000, 5000, 10_000, 50_000)
SPRING_LARGE = 10_000


class Comparison:
    """A contender is a function that does the work once, checks the result, and returns its `Timing`."""

    ROWS = ("chunks", "best", "copy", "bulk_create", "upsert", "export", "workers", "skip_cost", "skips", "memory")

    def __init__(self, site, spring, records, rounds):
        self.site, self.spring, self.records, self.rounds = site, spring, records, rounds
        self.timings = defaultdict(list)

    @cached_property
    def clean(self):
        return Load(self.site, "clean", self.records)

    @cached_property
    def import_customers(self):
        return partial(self.clean.by_batchadmin, "import_customers")

    @cached_property
    def spring_loads(self):
        return {size: self.by_spring(self.clean, "load", size) for size in SPRING_SIZES}

    def by_spring(self, work, *arguments):
        return self.spring and partial(work.by_spring, self.spring, *arguments)

    def measure(self, rounds):
        """Take turns until each contender has had its number of rounds, counting those of earlier rows."""
        for done in range(max(rounds.values())):
            for contender, wanted in rounds.items():
                if contender and len(self.timings[contender]) <= done < wanted:
                    self.timings[contender].append(contender())

    def row(self, work, ours, rival, theirs, their_rounds=None):
        self.measure({ours: self.rounds, theirs: their_rounds or self.rounds})
        cells = []
        for clock in ("in_job", "process"):
            our_seconds = median(self.timings[ours], clock)
            cells.append(f"{our_seconds:.2f} s")
            if theirs:
                their_seconds = median(self.timings[theirs], clock)
                cells += [f"{their_seconds:.2f} s", ratio(our_seconds, their_seconds)]
            else:
                cells += ["", ""]
        print_row(work, rival if theirs else "", *cells)

    def chunks(self):
        ours, work = partial(self.clean.by_batchadmin, "load_by_thousands"), f"Load {self.records:,}, chunks of 1,000"
        self.row(work, ours, "Spring Batch, chunks of 1,000", self.spring_loads[1000])

    def best(self):
        loads, size = self.spring_loads, SPRING_LARGE
        if self.spring:
            self.measure(dict.fromkeys(loads.values(), 1))
            size = min(loads, key=lambda size: median(self.timings[loads[size]], "in_job"))
        rival = f"Spring Batch, chunks of {size:,}: its best of {len(loads)} sizes"
        self.row(f"Load {self.records:,}", self.import_customers, rival, loads[size])

    def copy(self):
        self.row(f"Load {self.records:,}", self.import_customers, "Raw `COPY`", self.clean.by_copy)

    def bulk_create(self):
        theirs = partial(self.clean.by_batchadmin, "bulk_create")
        self.row(f"Load {self.records:,}", self.import_customers, "`bulk_create`, 1,000 at a time", theirs)

    def upsert(self):
        changed = Load(self.site, "changed", self.records, over=self.clean.path, seed=2)
        ours, theirs = partial(changed.by_batchadmin, "upsert"), self.by_spring(changed, "upsert", SPRING_LARGE)
        self.row(f"Upsert {self.records:,} changed rows", ours, f"Spring Batch, chunks of {SPRING_LARGE:,}", theirs)

    def skips(self):
        load = Load(self.site, "few_repeats", self.records // 5, duplicates=0.01)
        work = f"Load {load.records:,} and store {len(load.repeated_keys):,} duplicates, chunks of 1,000"
        ours, theirs = partial(load.by_batchadmin, "load_by_thousands"), self.by_spring(load, "loadSkipping", 1000)
        self.row(work, ours, "Spring Batch, chunks of 1,000, one round", theirs, their_rounds=1)

    def skip_cost(self):
        load = Load(self.site, "repeats", self.records, duplicates=0.01)
        work = f"Load {load.records:,} and store {len(load.repeated_keys):,} duplicates"
        self.row(work, partial(load.by_batchadmin, "load_skipping"), "batchadmin, clean file", self.import_customers)

    def export(self):
        export = Export(self.site, self.clean.path)
        rival, theirs = f"Spring Batch, chunks of {SPRING_LARGE:,}", self.by_spring(export, SPRING_LARGE)
        self.row(f"Export {self.records:,} named tuples to CSV", export.by_batchadmin, rival, theirs)
        self.row(f"Export {self.records:,} dicts to CSV", partial(export.by_batchadmin, "dicts=true"), rival, theirs)

    def workers(self):
        records, digests = self.records // 50, set()
        with installation(apps=[WORKLOADS]) as site:
            fill(site, write_customers(site.cwd / "customers.csv", records))
            site.start("scheduler")

            def score_on(count):
                workers = [site.start("worker", "--concurrency=1") for _ in range(count)]
                time_job(site, "run", "partitions", "count=8", "--new", "--queue")  # A worker's first step is slower.
                timing = time_job(site, "run", "score", "--queue")
                for worker in workers:
                    worker.terminate()
                for worker in workers:
                    worker.wait()
                digests.add(output_digest(site, timing, "scores.csv"))
                assert (timing.document["steps"][0]["written"], len(digests)) == (records, 1), "The scores differ."
                return timing

            work = f"CPU-heavy processor on {records:,}, two workers"
            self.row(work, partial(score_on, 2), "batchadmin, one worker", partial(score_on, 1))

    def memory(self):
        self.measure({self.import_customers: 1})
        large = repeat_customers(self.clean.path, self.site.cwd / "large.csv", self.records, times=10)
        empty(self.site, CUSTOMERS)
        timing = time_job(self.site, "run", "import_customers", f"source={large}", "--new")
        assert self.site.sql(f"SELECT count(*) FROM {CUSTOMERS}") == [(self.records * 10,)]

        print_heading("Load", "Records", "Peak memory", "In the job")
        runs = [("batchadmin", self.records, self.timings[self.import_customers])]
        runs.append(("batchadmin", self.records * 10, [timing]))
        runs.append(("Spring Batch, default heap limit", self.records, self.timings[self.spring_loads[1000]]))
        # A process inherits its parent's peak, so a figure that is no higher than this script's is only a bound.
        floor = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        for name, records, timings in runs:
            if timings:
                peak = max(timing.megabytes for timing in timings)
                memory = f"{'' if peak > floor else 'at most '}{peak:.0f} MB"
                print_row(name, f"{records:,}", memory, f"{median(timings, 'in_job'):.2f} s")


def repeat_customers(source, target, records, times):
    """The same customers under new ids, which is much quicker than generating more."""
    with target.open("w") as output:
        for turn in range(times):
            with source.open() as lines:
                header = next(lines)
                output.write("" if turn else header)
                numbered = enumerate(lines, turn * records + 1)
                output.writelines(f"{key},{line.partition(',')[2]}" for key, line in numbered)
    return target


def ratio(ours, theirs):
    return f"{theirs / ours:.2f}x as fast" if ours <= theirs else f"{ours / theirs:.2f}x as long"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=1_000_000, help="the other sizes are in proportion")
    parser.add_argument("--rounds", type=int, default=3)
    add_only_option(parser, ["ours", *Comparison.ROWS])
    options = parser.parse_args()
    if options.records < 1000 or options.rounds < 1:
        parser.error("It takes at least 1,000 records and one round.")
    only = options.only or []
    rows = [name for name in only if name != "ours"] or Comparison.ROWS
    jdk = None if "ours" in only else newest_jdk()

    began = time.monotonic()
    with installation(apps=[WORKLOADS]) as site:
        site.listen_on_loopback()
        print(describe_machine(site))
        spring = jdk and SpringBatch(site, jdk)
        print(f"{spring}." if spring else "Spring Batch is left out, by `--only ours` or for want of a JDK and Maven.")
        print(
            f"Loopback TCP and durable commits. Medians of {options.rounds}, with every result checked. "
            "batchadmin chooses its own chunk size, except where one is given."
        )
        if rows != ["memory"]:
            print_heading("Work", "Against", "In the job", "Theirs", "Ratio", "Whole process", "Theirs", "Ratio")
        comparison = Comparison(site, spring, options.records, options.rounds)
        for name in rows:
            getattr(comparison, name)()
    print(f"\nThe comparison took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
