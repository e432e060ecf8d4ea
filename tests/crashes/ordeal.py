"""Puts a running job through faults, with real processes. benchmarks/crashes.py uses this too."""

import json
import os
import signal

from tests.support.processes import wait_for


class Ordeal:
    """One worker and a scheduler on an installation that has the app `tests.crashes.app`.

    `database` is an `OutsidePostgres`, if the installation has no private one.
    """

    def __init__(self, site, lose_messages=None, patience=90, database=None):
        self.site, self.patience, self.database = site, patience, database or site
        self.brake = site.cwd / "brake"
        self.lose_messages = lose_messages or self._empty_the_built_in_queue
        self.database.sql("CREATE TABLE entries (number integer CHECK (number % 103 <> 0))")
        self.scheduler = site.start("scheduler")
        self.worker = self.start_worker()

    def start_worker(self):
        return self.site.start("worker", "--concurrency=2")

    def prepare(self, records=20_000, files=1):
        """Write the input, and return the arguments that launch it."""
        self.brake.touch()
        self.numbers = range(1, records * files + 1)
        folder = self.site.cwd / "input"
        folder.mkdir(exist_ok=True)
        for index in range(files):
            lines = (
                f"{number}x" if number % 107 == 0 else number for number in self.numbers[index * records :][:records]
            )
            (folder / f"{index}.csv").write_text("number\n" + "\n".join(map(str, lines)))
        return "job", "run", "endure", f"folder={folder}"

    def launch(self, **size):
        self.site.run(*self.prepare(**size), "--detach")
        self.await_progress()

    def read(self):
        """What each partition has committed."""
        return self.database.sql(
            "SELECT partition_number, read FROM batch_stepexecution"
            " WHERE parent_id IS NOT NULL AND execution_id = (SELECT max(id) FROM batch_jobexecution)"
        )

    def await_progress(self):
        """Return once every partition has committed another chunk."""
        before = dict(self.read())

        def all_moved():
            status = self.status()
            assert status in (None, "QUEUED", "RUNNING"), self.site.run("job", "show", self.last_id(), "--log").stdout
            return (now := self.read()) and all(read > before.get(number, 0) for number, read in now)

        wait_for(all_moved, "more chunks", timeout=self.patience)

    def last_id(self):
        return self.database.sql("SELECT max(id) FROM batch_jobexecution")[0][0]

    def status(self):
        rows = self.database.sql("SELECT status FROM batch_jobexecution ORDER BY id DESC LIMIT 1")
        return rows[0][0] if rows else None

    def tokens(self):
        return {
            token for (token,) in self.database.sql("SELECT token FROM batch_stepexecution WHERE token IS NOT NULL")
        }

    def pool_children(self):
        return [child.pid for child in self.worker.pool_children()]

    def kill_worker(self):
        self.worker.kill()
        self.worker = self.start_worker()

    def kill_pool_children(self, sparing=()):
        children = set(self.pool_children()) - set(sparing)
        assert children
        for pid in children:
            os.kill(pid, signal.SIGKILL)

    def kill_idle_pool_children(self):
        """The job has a partition for each of two slots, so a worker with four has two to spare."""
        self._terminate(self.worker)
        self.worker = self.site.start("worker", "--concurrency=4")
        self.await_progress()
        idle = set(self.pool_children()) - self._busy()
        assert idle
        for pid in idle:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: len(set(self.pool_children()) - idle) == 4, "new children", timeout=self.patience)
        self.kill_pool_children(sparing=set(self.pool_children()) - self._busy())  # So the job needs the new ones.

    def freeze_worker(self):
        """SIGSTOP until its steps have been taken over and have gone on elsewhere, then SIGCONT."""
        self._replace(self._freeze())

    def freeze_worker_in_mid_write(self):
        """Its transactions stay open, with their locks, until the takeover ends them."""
        waiting = (
            "SELECT DISTINCT virtualtransaction FROM pg_locks WHERE relation = 'entries'::regclass AND NOT granted"
        )
        with self.database.connect() as connection, connection.transaction():
            connection.execute("LOCK entries IN SHARE MODE")
            writers = wait_for(lambda: self.database.sql(waiting), "a write", timeout=self.patience)
            frozen = self._freeze()

        def ended():
            return set(writers).isdisjoint(self.database.sql("SELECT virtualtransaction FROM pg_locks"))

        wait_for(ended, "the end of the frozen transactions", timeout=self.patience)
        self._replace(frozen)

    def terminate_worker(self):
        self._terminate(self.worker)
        assert not self.tokens()
        self.worker = self.start_worker()

    def terminate_every_process_of_the_worker(self):
        """As systemd does by default."""
        for pid in self.pool_children():
            os.kill(pid, signal.SIGTERM)
        self.terminate_worker()

    def restart_postgres(self):
        self.database.restart_postgres()

    def lose_the_brokers_messages(self):
        self._terminate(self.worker)
        self.lose_messages()
        self.worker = self.start_worker()

    def kill_scheduler_and_worker(self):
        self.scheduler.kill()
        self.kill_worker()
        self.scheduler = self.site.start("scheduler")

    def finish(self):
        """Let the job run to its end, and check every record."""
        self.brake.unlink()
        wait_for(lambda: self.status() not in ("QUEUED", "RUNNING"), "the end", timeout=10 * self.patience)
        document = json.loads(self.site.run("job", "show", self.last_id(), "--json").stdout)
        assert document["status"] == "COMPLETED", document
        unusable = {n for n in self.numbers if n % 107 == 0 or n % 101 == 0 or (n % 103 == 0 and n % 10)}
        written = [n for n in self.numbers if n % 10 and n not in unusable]
        (step,) = document["steps"]
        assert (step["read"], step["written"], step["skipped"]) == (len(self.numbers), len(written), len(unusable))
        assert [number for (number,) in self.database.sql("SELECT number FROM entries ORDER BY 1")] == written
        assert (
            list(map(int, self.site.run("job", "output", self.last_id(), "entries.csv").stdout.split()[1:])) == written
        )
        stored = (
            json.loads(fields)["number"] for (fields,) in self.database.sql("SELECT fields FROM batch_skippedrecord")
        )
        assert sorted(int(text.rstrip("x")) for text in stored) == sorted(unusable)
        return step

    def _busy(self):
        return {int(path.read_text()) for path in self.site.cwd.glob("*.pid")}

    def _freeze(self):
        processes = [self.worker.pid, *self.pool_children()]
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        return processes

    def _replace(self, processes):
        frozen, tokens = self.worker, self.tokens()
        self.worker = self.start_worker()
        wait_for(lambda: tokens.isdisjoint(self.tokens()), "a takeover", timeout=self.patience)
        self.await_progress()
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
        frozen.wait_for_output("was taken from this worker")
        self._terminate(frozen)

    def _terminate(self, worker):
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(timeout=self.patience) == 0, worker.output

    def _empty_the_built_in_queue(self):
        assert self.site.sql("DELETE FROM pgmq.q_celery RETURNING 1", database="postgres")


FAULTS = [
    Ordeal.kill_worker,
    Ordeal.kill_pool_children,
    Ordeal.kill_idle_pool_children,
    Ordeal.freeze_worker,
    Ordeal.freeze_worker_in_mid_write,
    Ordeal.terminate_worker,
    Ordeal.terminate_every_process_of_the_worker,
    Ordeal.restart_postgres,
    Ordeal.lose_the_brokers_messages,
    Ordeal.kill_scheduler_and_worker,
]
