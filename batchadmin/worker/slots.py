"""A worker's main process. It runs no job's code and takes no message, so it is always there to replace a slot."""

import time
from collections.abc import Callable

from batchadmin.local.supervisor import Child, Supervisor
from batchadmin.worker.reports import FREE, OTHER_TASK
from jobs.engine.claims.dispatch import as_stored
from jobs.engine.claims.presence import WorkerPresence
from jobs.models.processes import stuck_after

GRACE_SECONDS = 5
"""For a slot that holds no step to exit, once it has been told to."""
START_SECONDS = 120  # A slot imports every job, which on a busy machine takes a while.


class Slot(Child):
    def __init__(self, worker: str, queues: list[str]) -> None:
        super().__init__("slot", worker, f"--queues={','.join(queues)}")

    def start(self) -> None:
        super().start()
        if "--replacement" not in self.command:
            self.command.append("--replacement")
        self._is_leaving = False
        self._useful_at = time.monotonic()

    def schedule_restart(self) -> None:
        if self.report:  # Only one that cannot even start is a reason to pause.
            self._pause = 0
        super().schedule_restart()

    def terminate(self) -> None:
        if not self._is_leaving:
            self._is_leaving = True
            self._useful_at = time.monotonic()
            super().terminate()

    def review(self, presence: WorkerPresence, say: Callable[[str], None]) -> None:
        """End the slot if it is of no use. One that holds a step is never touched."""
        self.read_reports()
        now, report, view = time.monotonic(), self.report, presence.view
        has_step = report not in ("", FREE, OTHER_TASK)
        if report == OTHER_TASK or (has_step and report in map(str, view.held)):
            self._useful_at = now
        self._useful_at = max(self._useful_at, self.reported_at)
        # Whether it still holds its step is known only up to the last look at the database.
        useless_for = (view.at if has_step else now) - self._useful_at
        patience = stuck_after().total_seconds() if report else START_SECONDS
        if self._is_leaving:
            if useless_for > GRACE_SECONDS:
                self.kill()
        elif useless_for > patience and not view.lacks_connections and (has_step or view.is_stuck):
            why = "is stuck in a step that it does not hold" if has_step else "takes no step, although steps wait"
            say(f"The slot with process id {self.process.pid} {why}. Replacing it.")
            self.terminate()


class Slots(Supervisor):
    def __init__(self, worker: str, count: int, queues: list[str], say: Callable[[str], None]) -> None:
        super().__init__(say)
        self._slots = [Slot(worker, queues) for _ in range(count)]
        self._presence = WorkerPresence(worker, count, as_stored(queues), self._other_tasks)
        self._on_ready: Callable[[], None] | None = None

    def run(self, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        try:
            with self:
                for slot in self._slots:
                    self.start(slot)
                self._presence.start()
                self.keep_running()
                self._presence.drain()
        finally:
            self._presence.leave()

    def tend(self) -> None:
        for slot in self._slots:
            if slot.has_exited():
                slot.kill()  # What its step had started.
            else:
                slot.review(self._presence, self.tell)
        if self._on_ready and all(slot.report for slot in self._slots):
            self._on_ready()
            self._on_ready = None

    def _other_tasks(self) -> int:
        return sum(slot.report == OTHER_TASK for slot in self._slots)
