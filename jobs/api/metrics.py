"""Prometheus metrics, read from the repository at each scrape, so that every server gives the same answer.

All are gauges of the present, from partial indexes and each job's last run: a total would need the whole history.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Min, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from jobs.api.app import ask_for_token, refuse
from jobs.api.auth import Token
from jobs.models import Process, Status, StepExecution
from jobs.models.status import UNFINISHED
from jobs.models.steps import COUNTS
from jobs.operations import attention
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Refusal
from jobs.operations.retention import last_good_run
from jobs.scheduling import schedules

WATCHED = (Status.QUEUED, Status.RUNNING, Status.STOPPING, *UNFINISHED)


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        actor = Token(Permission.VIEW_RUNS)(request)
    except Refusal as refusal:
        return refuse(request, refusal)
    if not actor:
        return ask_for_token(request)
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(Repository(actor)), content_type=content_type)


@dataclass
class Repository(Collector):
    actor: Actor

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = [job.name for job in self.actor.jobs()]
        yield from self._waiting(jobs)
        yield from self._last_good_runs(jobs)
        yield from self._capacity()

    def _waiting(self, jobs: list[str]) -> Iterator[GaugeMetricFamily]:
        """Each job has its series even at 0, so that an alert rule can tell none from no answer."""
        executions = self.actor.executions()
        counts = {(job, status.value): 0 for job in jobs for status in WATCHED}
        for rows in (executions.live(), executions.filter(is_latest=True, status__in=UNFINISHED)):
            counts |= {
                (job, status): n for job, status, n in rows.values_list("job_name", "status").annotate(Count("id"))
            }
        yield _gauge("executions", "Executions that are live, or wait for a restart.", counts, "job_name", "status")
        skips = attention.open_causes(self.actor).values_list("instance__job_name").annotate(Sum("open"))
        yield _by_job("open_skipped_records", "Records to be repaired or dismissed.", jobs, skips)
        firings = schedules.visible_firings(self.actor).filter(needs_attention=True).order_by()
        unattended = firings.values_list("job_name").annotate(Sum("times"))
        yield _by_job("firings_needing_attention", "Missed or refused firings, and late files.", jobs, unattended)

    def _last_good_runs(self, jobs: list[str]) -> Iterator[GaugeMetricFamily]:
        runs = [run for job in jobs if (run := last_good_run(job))]
        ends = {(run.job_name,): run.ended_at.timestamp() for run in runs if run.ended_at}
        yield _gauge("last_success_timestamp_seconds", "When the job last completed.", ends, "job_name")
        lengths = {(run.job_name,): run.duration.total_seconds() for run in runs if run.duration}
        yield _gauge("last_success_duration_seconds", "How long that execution ran.", lengths, "job_name")
        steps = StepExecution.objects.filter(execution__in=runs, parent=None, kind="chunked")
        records = {
            (step["execution__job_name"], step["name"], count): step[count]
            for step in steps.values("execution__job_name", "name", *COUNTS)
            for count in COUNTS
        }
        yield _gauge("last_success_records", "The counts of that execution.", records, "job_name", "step", "count")

    def _capacity(self) -> Iterator[GaugeMetricFamily]:
        alive = Process.objects.alive()
        counts = dict.fromkeys(Process.Kind.values, 0) | dict(alive.values_list("kind").annotate(Count("id")))
        yield _gauge(
            "processes", "Workers and schedulers that are alive.", {(k,): n for k, n in counts.items()}, "kind"
        )
        yield _gauge("stuck_workers", "Workers that take none of the steps that wait.", {(): alive.stuck().count()})
        slots = alive.filter(draining=False).aggregate(slots=Sum("slots", default=0))["slots"]
        yield _gauge("worker_slots", "How many steps the workers can run at once.", {(): slots})
        steps = StepExecution.objects.live().filter(execution__inline=False)
        yield _gauge("running_steps", "Steps that workers hold.", {(): steps.filter(token__isnull=False).count()})
        queued = steps.filter(status=Status.QUEUED).aggregate(count=Count("id"), since=Min("queued_at"))
        yield _gauge("queued_steps", "Steps that wait for a worker.", {(): queued["count"]})
        wait = (timezone.now() - queued["since"]).total_seconds() if queued["since"] else 0
        yield _gauge("longest_wait_seconds", "How long the oldest of those has waited.", {(): max(wait, 0)})


def _by_job(name: str, meaning: str, jobs: list[str], rows: Iterable[tuple[str, int]]) -> GaugeMetricFamily:
    values = dict.fromkeys(jobs, 0) | dict(rows)
    return _gauge(name, meaning, {(job,): value for job, value in values.items()}, "job_name")


def _gauge(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> GaugeMetricFamily:
    """A job's label is `job_name`, since Prometheus has its own use for `job`."""
    gauge = GaugeMetricFamily(f"batchadmin_{name}", meaning, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
