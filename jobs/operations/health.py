"""Whether there is anything to run the work, and why a step has to wait."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.contrib.postgres.aggregates import ArrayAgg
from django.core.management import get_commands
from django.db.models import Count, Min, Q, QuerySet
from django.db.models.functions import Now

from jobs import conf
from jobs.models import JobExecution, Process, Status, StepExecution
from jobs.models.processes import SILENT_AFTER
from jobs.models.status import LIVE
from jobs.operations.access import Actor, Permission


def is_silent() -> Q:
    """Matches the claimed steps whose process has not been heard from. That shows well before a lease expires."""
    unrenewed = Q(lease_expires_at__lt=Now() + max(conf.lease() - SILENT_AFTER, timedelta()))
    return unrenewed | Q(lease_expires_at__isnull=False, worker__in=Process.objects.silent().values("name"))


def is_worked_on() -> Q:
    return Q(status=Status.RUNNING, lease_expires_at__isnull=False) & ~is_silent()


@dataclass(frozen=True, slots=True)
class Delay:
    reason: str
    is_stuck: bool = False
    """Waiting will not help: someone has to act."""


@dataclass(frozen=True, slots=True)
class Health:
    workers: list[Process]
    schedulers: list[Process]
    busy: Counter[str]
    """Slots in use, by worker."""
    busy_in_view: int
    """Slots in use, not counting those of jobs that are hidden from the actor."""
    stuck_workers: list[Process]
    """Those of the workers that have a free slot, and take none of the steps that wait."""

    @property
    def slots(self) -> int:
        return sum(worker.slots for worker in self.workers)

    @property
    def broker_error(self) -> str:
        return next((each.broker_error for each in self.schedulers if each.broker_error), "")

    def delay_of_queue(self, queue: str) -> Delay:
        suitable = [worker for worker in self.workers if queue in worker.queues and not worker.draining]
        if not self.workers:
            command = conf.command_for("worker")
            return Delay(f"No worker is running. Start one with `{command}`, and this goes on by itself.", True)
        if not suitable:
            name = f'the queue "{queue}"' if queue else "the default queue"
            return Delay(f"No worker takes steps from {name}. Start one that does, and this goes on by itself.", True)
        if self.broker_error:
            return Delay("The broker cannot be reached, so no worker can be told. This goes on once it is back.", True)
        taking = [worker for worker in suitable if worker not in self.stuck_workers]
        if not taking:
            return Delay(f"Every worker that could run it is stuck. {why_stuck(suitable[0])}", True)
        if all(self.busy[worker.name] >= worker.slots for worker in taking):
            state = "busy" if taking == suitable else "busy or stuck"
            return Delay(f"Every worker that could run it is {state}. It goes on when one has a free slot.")
        if not self.schedulers:
            return Delay("A worker is free. If its message was lost, this waits until a scheduler is running.")
        return Delay("A worker is free, and is about to take it.")

    def stuck(self, executions: QuerySet[JobExecution]) -> QuerySet[JobExecution]:
        """Those with a step whose worker is silent, or that no worker can be given."""
        served = {
            queue for worker in self.workers for queue in worker.queues if not self.delay_of_queue(queue).is_stuck
        }
        unserved = Q(status=Status.QUEUED, execution__inline=False) & ~Q(queue__in=served)
        steps = StepExecution.objects.live().filter(unserved | is_silent())
        return executions.filter(status__in=LIVE, pk__in=steps.values("execution"))

    def delays(self, executions: Iterable[JobExecution]) -> dict[int, Delay]:
        """For those live executions that are stuck, or that no worker is working on, by id."""
        live = {execution.pk: execution for execution in executions if execution.is_live}
        rows = (
            StepExecution.objects.live()
            .filter(execution__in=list(live))
            .values("execution")
            .annotate(
                working=Count("id", filter=is_worked_on()),
                lost=Min("worker", filter=is_silent()),
                awaited=ArrayAgg("queue", distinct=True, filter=Q(status=Status.QUEUED)),
            )
        )
        delays = {}
        for row in rows:
            if row["lost"] is not None:
                delays[row["execution"]] = self.silence(row["lost"])
            elif row["awaited"] and not live[row["execution"]].inline:
                worst = max(map(self.delay_of_queue, row["awaited"]), key=lambda delay: delay.is_stuck)
                if worst.is_stuck or not row["working"]:
                    delays[row["execution"]] = worst
        return delays

    def silence(self, worker: str) -> Delay:
        cure = (
            f"The scheduler takes its step away after {conf.lease().total_seconds():g} s of silence."
            if self.schedulers
            else "No scheduler is running to take its step away. Start one, or stop this and restart it."
        )
        return Delay(f"{worker or 'Its worker'} has gone silent. {cure}", True)


def why_stuck(worker: Process) -> str:
    if worker.database_error:
        return (
            f"The database refuses it more connections: {worker.database_error.rstrip('.')}. "
            "Each busy slot needs two. Raise the limit, or run fewer slots."
        )
    cure = (
        "It replaces its free slots by itself. If that does not help, look in its log, and check its `BROKER_URL`."
        if "worker" in get_commands()  # A host project runs Celery's own.
        else "Look in its log, and restart it."
    )
    return f"It has a free slot, but takes none of the steps that wait. {cure}"


def health(actor: Actor) -> Health:
    actor.require(Permission.VIEW_RUNS)
    alive = list(Process.objects.alive().order_by("name"))
    workers = [each for each in alive if each.kind == Process.Kind.WORKER]
    held = StepExecution.objects.filter(is_worked_on(), worker__in=[worker.name for worker in workers])
    steps = list(held.values_list("worker", "execution__job_name"))
    return Health(
        workers=workers,
        schedulers=[each for each in alive if each.kind == Process.Kind.SCHEDULER],
        busy=Counter(worker for worker, _ in steps),
        busy_in_view=sum(actor.sees(job_name) for _, job_name in steps),
        stuck_workers=[worker for worker in workers if worker.is_stuck],
    )
