"""When each step and partition ran, attempt by attempt, all at one scale."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Coalesce, Now
from django.urls import reverse

from jobs.console import formats
from jobs.console.charts.marks import Mark, numbered_url
from jobs.models import JobExecution, StepExecution

MOST_BARS = 600
MOST_LANES = 16
LANE_HEIGHT = 9


@dataclass(frozen=True, slots=True)
class Track:
    name: str
    marks: list[Mark]
    height: int


@dataclass(frozen=True, slots=True)
class Timeline:
    attempts: list[tuple[JobExecution, list[Track]]]
    ticks: list[str]
    is_cut: bool
    """It leaves out some partitions."""


def draw_timeline(attempts: Sequence[JobExecution]) -> Timeline | None:
    """Each attempt's clock starts when it is launched. None if no step has begun."""
    begun = StepExecution.objects.filter(execution__in=attempts, passed_over=False, started_at__isnull=False)
    timed: QuerySet[Any] = begun.order_by("partition_number", "id").annotate(until=Coalesce("ended_at", Now()))
    fields = ("execution", "name", "partition_number", "status", "started_at", "until")
    rows: list[Any] = list(timed.values_list(*fields, named=True)[:MOST_BARS])
    if not rows:
        return None
    origins = {attempt.pk: attempt.created_at for attempt in attempts}
    seconds = max(0.001, *((row.until - origins[row.execution]).total_seconds() for row in rows))
    steps: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        steps[row.execution][row.name].append(row)
    return Timeline(
        [(each, [_track(bars, each.created_at, seconds) for bars in steps[each.pk].values()]) for each in attempts],
        ["0", *(formats.span(seconds * quarter / 4) for quarter in range(1, 5))],
        is_cut=len(rows) == MOST_BARS,
    )


def _track(rows: list[Any], origin: datetime, seconds: float) -> Track:
    """A partition goes in the first lane that is free, so the lanes show how many ran at once."""
    url = reverse("batch:step", args=[rows[0].execution, rows[0].name])
    partition_url = numbered_url("batch:partition", rows[0].execution, rows[0].name, ...)
    marks, lanes = [], [origin]
    for row in sorted(rows, key=lambda row: (row.partition_number > 0, row.started_at)):
        length = (row.until - row.started_at).total_seconds()
        look = formats.LOOKS[row.status]
        style = f"left:{100 * (row.started_at - origin).total_seconds() / seconds:.2f}%;"
        style += f"width:{100 * length / seconds:.2f}%"
        if not row.partition_number:
            marks.append(Mark(look.tone, f"{row.name} · {look.word} · {formats.span(length)}", url, style))
            continue
        if min(lanes) > row.started_at and len(lanes) < MOST_LANES:
            lanes.append(origin)
        lane = lanes.index(min(lanes))
        lanes[lane] = row.until
        title = f"Partition {row.partition_number} · {look.word} · {formats.span(length)}"
        style += f";top:{(lane + 2) * LANE_HEIGHT}px;height:{LANE_HEIGHT - 2}px"
        marks.append(Mark(look.tone, title, partition_url(row.partition_number), style))
    has_partitions = any(row.partition_number for row in rows)
    return Track(rows[0].name, marks, (2 + len(lanes) * has_partitions) * LANE_HEIGHT)
