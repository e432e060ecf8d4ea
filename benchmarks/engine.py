"""The engine's own costs, through the real command line, workers and HTTP API.

    python benchmarks/engine.py [--scale X] [--only NAMES]

`--scale 0.02` is a quick trial. The job of 100 steps and the dry run's 1,000 records do not scale.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property

from harness import (
    CUSTOMERS,
    WORKLOADS,
    add_only_option,
    between,
    describe_machine,
    empty,
    installation,
    print_heading,
    print_row,
    time_job,
    time_process,
    wait_for,
    write_customers,
)
from web import Web

CLIENTS = 16
REPEATS = 5


class Timings:
    ROWS = ("startup", "launch", "threads", "steps", "partitions", "restart", "replay", "dry_run", "burst")

    def __init__(self, site, scale):
        self.site, self.scale, self.password = site, scale, None

    def scaled(self, count):
        return max(round(count * self.scale), 5)

    @cached_property
    def large_file(self):
        return write_customers(self.site.cwd / "large.csv", self.scaled(1_000_000))

    @contextmanager
    def up(self):
        """The console, the scheduler and a worker of two slots, each of which has run a job."""
        console = self.site.up()
        self.password = self.password or console.password
        web = Web(self.site, console.url, self.password)
        for execution in [web.launch_small_job() for _ in range(6)]:
            web.ended(execution)
        yield web
        console.process.terminate()
        console.process.wait()

    def time_command(self, *arguments):
        return time_process([*self.site.command, *arguments], env=self.site.env, cwd=self.site.cwd)[:2]

    def time_writing(self, records, *arguments):
        timing = time_job(self.site, *arguments)
        assert timing.document["steps"][0]["written"] == records, timing.document
        return timing

    def startup(self):
        for command, expected in [("job list", "hundred_steps"), ("job run small count=1 label=a --new", "COMPLETED")]:
            outputs, seconds = zip(*(self.time_command(*command.split()) for _ in range(REPEATS)), strict=True)
            assert all(expected in output for output in outputs), outputs
            print_row(f"`{command}`", "", f"{statistics.median(seconds):.2f} s", f"median of {REPEATS}")

    def launch(self):
        count = self.scaled(30)
        with self.up() as web:
            launchers = {
                "the API": lambda: web.ended(web.launch_small_job()),
                "`job run --queue`": lambda: (
                    time_job(self.site, "run", "small", "count=10", "label=queued", "--new", "--queue").document
                ),
            }
            for name, launcher in launchers.items():
                waits = [between(run["created_at"], run["started_at"]) for run in (launcher() for _ in range(count))]
                print_row(f"Launch to start on an idle worker, by {name}", "", "", spread(waits))

    def threads(self):
        count = self.scaled(2000)
        one, ten = (
            self.time_writing(count, "run", job, f"count={count}")
            for job in ("wait_in_one_thread", "wait_in_ten_threads")
        )
        report(f"{count:,} records that wait 10 ms, one thread", one)
        report("The same with `threads=10`", ten, f"{one.in_job / ten.in_job:.1f}x as fast")

    def here_and_queued(self):
        yield "in process", []
        with self.up():
            yield "on a worker of two slots", ["--queue"]

    def steps(self):
        for where, options in self.here_and_queued():
            timing = time_job(self.site, "run", "hundred_steps", *options)
            assert [step["status"] for step in timing.document["steps"]] == ["COMPLETED"] * 100
            report(f"100 trivial steps, {where}", timing, f"{timing.in_job / 100 * 1000:.1f} ms a step")

    def partitions(self):
        count = self.scaled(1000)
        for where, options in self.here_and_queued():
            timing = self.time_writing(count, "run", "partitions", f"count={count}", "--new", *options)
            report(
                f"{count:,} partitions of one record, {where}", timing, f"{timing.in_job / count * 1000:.1f} ms each"
            )

    def restart(self):
        count, damaged = self.scaled(1_000_000), self.site.cwd / "damaged.csv"
        damaged.write_text(self.large_file.read_text().removesuffix("\n") + "?!\n")
        ways = [("the same", "--skip-limit=1", count - 1), ("a corrected", f"source={self.large_file}", count)]
        for which, argument, written in ways:
            empty(self.site, CUSTOMERS)
            run = self.site.run("job", "run", "load_strictly", f"source={damaged}", "--new", "--json", expect=1)
            failed = json.loads(run.stdout)
            timing = self.time_writing(written, "restart", failed["id"], argument)
            assert self.site.sql(f"SELECT count(*) FROM {CUSTOMERS}") == [(written,)]
            left, before = count - failed["steps"][0]["read"], between(failed["started_at"], failed["ended_at"])
            note = f"{left:,} records were left; the first attempt took {before:.2f} s"
            report(f"Restart at the last chunk of {count:,}, with {which} file", timing, note)

    def replay(self):
        count = self.scaled(10_000)
        path = write_customers(self.site.cwd / "bad.csv", count * 2)
        header, *lines = path.read_text().splitlines()
        lines[1::2] = [f"{line}?!" for line in lines[1::2]]  # A file with no good record would be refused.
        path.write_text("\n".join([header, *lines]))
        empty(self.site, CUSTOMERS)
        skipping = self.time_writing(count, "run", "load_skipping", f"source={path}", "--new")
        rejects, seconds = self.time_command("job", "skips", str(skipping.document["id"]))
        path.write_text(rejects.replace("?!", ""))
        timing = time_job(self.site, "replay", skipping.document["id"], path)
        assert self.site.sql(f"SELECT count(*) FROM {CUSTOMERS}") == [(count * 2,)]
        note = f"the load that skipped them took {skipping.in_job:.2f} s, and downloading them {seconds:.2f} s"
        report(f"Replay of {count:,} skipped records from a corrected file", timing, note)

    def dry_run(self):
        count, source = self.scaled(1_000_000), f"source={self.large_file}"
        empty(self.site, CUSTOMERS)
        output, seconds = self.time_command("job", "run", "import_customers", source, "--dry-run", "--json")
        assert json.loads(output)["written"] == min(count, 1000), output
        assert self.site.sql(f"SELECT count(*) FROM {CUSTOMERS}") == [(0,)]
        print_row(f"Dry run on a file of {count:,}", "", f"{seconds:.2f} s", "")

    def burst(self):
        count = self.scaled(1000)
        with self.up() as web, ThreadPoolExecutor(CLIENTS + 1) as pool:
            idle = [web.time_overview() for _ in range(20)][10:]

            def launch_all_and_wait():
                began = time.perf_counter()
                executions = list(pool.map(lambda _: web.launch_small_job(), range(count)))
                launching = time.perf_counter() - began
                live = "/executions?job=small&status=live&limit=1"
                wait_for(lambda: time.sleep(0.2) or not web.api(live)["items"], "all jobs to end", timeout=900)
                return executions, launching

            burst, busy = pool.submit(launch_all_and_wait), []
            while not burst.done():
                busy.append(web.time_overview())
                time.sleep(0.25)
            executions, launching = burst.result()
            runs = [web.ended(execution) for execution in executions]
        assert (len(set(executions)), {run["steps"][0]["written"] for run in runs}) == (count, {10})
        seconds = between(min(run["created_at"] for run in runs), max(run["ended_at"] for run in runs))
        note = f"all completed, {count / seconds:.0f} a second; launching took {launching:.2f} s"
        print_row(f"{count:,} small jobs launched through the API by {CLIENTS} clients", f"{seconds:.2f} s", "", note)
        print_row("The overview page meanwhile", "", "", f"{spread(busy)}; when idle, {spread(idle)}")


def report(work, timing, note=""):
    print_row(work, f"{timing.in_job:.2f} s", f"{timing.process:.2f} s", note)


def spread(seconds):
    return f"median {statistics.median(seconds) * 1000:.0f} ms, worst {max(seconds) * 1000:.0f} ms of {len(seconds)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of records, jobs and so on")
    add_only_option(parser, Timings.ROWS)
    options = parser.parse_args()
    with installation(apps=[WORKLOADS]) as site:
        print(describe_machine(site))
        print_heading("Work", "In the job", "Whole process", "Notes")
        timings = Timings(site, options.scale)
        for name in options.only or Timings.ROWS:
            getattr(timings, name)()


if __name__ == "__main__":
    main()
