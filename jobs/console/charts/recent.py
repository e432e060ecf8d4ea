"""Each job's last runs, as bars."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import NamedTuple

from django.db.models import Exists, OuterRef
from django.db.models.expressions import RawSQL
from django.utils import timezone

from jobs.console import formats
from jobs.console.charts.marks import Mark, numbered_url
from jobs.console.runs import shown_status
from jobs.definition.blueprint import Blueprint
from jobs.models import JobExecution, SkipCause, Status

# A range in place of `=` keeps the planner on the index by job. It would otherwise walk back through all executions
# in search of a job that has not run for long.
LAST_OF_EACH = """
    SELECT id FROM unnest(%s::text[]) job (name), LATERAL (
        SELECT id FROM batch_jobexecution WHERE job_name BETWEEN job.name AND job.name AND kind = 'run'
        ORDER BY job_name, id DESC LIMIT %s
    ) last
"""
WORST_FIRST = ("FAILED", "STOPPED", "WITH_SKIPS", "STOPPING", "RUNNING", "QUEUED", "ABANDONED", "COMPLETED", "")


class Past(NamedTuple):
    pk: int
    status: str
    created_at: datetime
    seconds: float
    attempt: int


@dataclass(frozen=True, slots=True)
class Recent:
    job: Blueprint
    runs: list[Past]
    """The oldest first."""
    next_run: datetime | str | None = None

    @property
    def last(self) -> Past | None:
        return self.runs[-1] if self.runs else None

    @property
    def usual_seconds(self) -> float | None:
        """A restart does only part of the work, so it says nothing of what is usual."""
        whole = [
            run.seconds for run in self.runs if run.status in (Status.COMPLETED, "WITH_SKIPS") and run.attempt == 1
        ]
        return median(whole) if whole else None

    @property
    def in_words(self) -> str:
        tally = Counter(formats.LOOKS[run.status].word.lower() for run in self.runs)
        return ", ".join(f"{number} {word}" for word, number in tally.most_common())

    @property
    def durations(self) -> list[Mark]:
        return self.bars([run.seconds for run in self.runs], [formats.span(run.seconds) for run in self.runs])

    def bars(self, heights: Sequence[float], labels: Sequence[str]) -> list[Mark]:
        """One bar for each run."""
        url, top, zone = (
            numbered_url("batch:execution", ...),
            max(heights, default=0) or 1,
            timezone.get_current_timezone(),
        )
        return [
            Mark(
                formats.LOOKS[run.status].tone,
                f"#{run.pk} · {formats.LOOKS[run.status].word} · {label} · "
                f"{run.created_at.astimezone(zone):%d %b %H:%M}",
                url(run.pk),
                f"height:{100 * height / top:.0f}%",
            )
            for run, height, label in zip(self.runs, heights, labels, strict=True)
        ]


def recent_runs(
    jobs: Sequence[Blueprint], most: int, next_runs: Mapping[str, datetime | str] | None = None
) -> list[Recent]:
    """The jobs whose last run went worst come first."""
    last = RawSQL(LAST_OF_EACH, [[job.name for job in jobs], most])  # noqa: S611
    skips = Exists(SkipCause.objects.filter(instance=OuterRef("instance"), open__gt=0))
    rows = JobExecution.objects.filter(pk__in=last).annotate(has_skips=skips).order_by("id")
    fields = ("id", "job_name", "status", "has_skips", "attempt", "created_at", "started_at", "ended_at")
    runs, now = defaultdict(list), timezone.now()
    for row in rows.values_list(*fields, named=True):
        seconds = ((row.ended_at or now) - row.started_at).total_seconds() if row.started_at else 0
        status = shown_status(row.status, has_skips=row.has_skips)
        runs[row.job_name].append(Past(row.id, status, row.created_at, seconds, row.attempt))
    recents = [Recent(job, runs[job.name], (next_runs or {}).get(job.name)) for job in jobs]
    return sorted(recents, key=lambda each: (WORST_FIRST.index(each.last.status if each.last else ""), each.job.name))
