"""A step's chunks, or its partitions, as a strip of cells. Where there are many, a cell shows the worst of several."""

from collections import Counter
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

from django.db.models import Count, F, Max, Min, Q, QuerySet
from django.urls import reverse

from jobs.console import formats
from jobs.console.charts.marks import Mark, numbered_url
from jobs.console.runs import shown_status
from jobs.models import ChunkEntry, Status, StepExecution
from jobs.models.steps import NOTABLE_CHUNKS

MOST_CHUNK_CELLS = 100
MOST_PARTITION_CELLS = 500


class ChunkKind(NamedTuple):
    words: str
    tone: str
    matches: Q


CHUNK_KINDS = {
    "rolled_back": ChunkKind("rolled back", "bad", Q(outcome=ChunkEntry.Outcome.ROLLED_BACK)),
    "whole": ChunkKind("skipped whole", "held", Q(outcome=ChunkEntry.Outcome.SKIPPED)),
    "skips": ChunkKind("with skips", "warn", Q(outcome=ChunkEntry.Outcome.COMMITTED, skipped__gt=0)),
    "retried": ChunkKind("with retries", "live", Q(retries__gt=0)),
}
PARTITIONS_WORST_FIRST = ("FAILED", "STOPPED", "RUNNING", "QUEUED", "WAITING", "COMPLETED")


@dataclass(frozen=True, slots=True)
class Strip:
    noun: str
    cells: list[Mark]
    legend: list[Mark]
    per_cell: int


def step_url(step: StepExecution) -> str:
    if step.partition_number:
        return reverse("batch:partition", args=[step.execution_id, step.name, step.partition_number])
    return reverse("batch:step", args=[step.execution_id, step.name])


def chunks_of(step: StepExecution) -> QuerySet[ChunkEntry]:
    """The entries behind the step's counts: its earlier attempts' too, but not those from before it began afresh."""
    attempts = step.attempts()
    first, is_copy = step.execution_id, step.passed_over and not step.partition_number
    earlier = attempts.filter(parent=None, execution__lt=first).order_by("-id")
    for execution, status, passed_over in earlier.values_list("execution", "status", "passed_over"):
        if status == Status.COMPLETED and not is_copy and not (step.parent and step.parent.passed_over):
            break
        first, is_copy = execution, passed_over
    rows = attempts.filter(execution__gte=first)
    if not step.partition_count:
        rows = rows.filter(partition_number=step.partition_number)
    return ChunkEntry.objects.filter(step__in=list(rows.values_list("id", flat=True)))


def strip_of(step: StepExecution) -> Strip:
    return _partitions(step) if step.partition_count else _chunks(step)


def _chunks(step: StepExecution) -> Strip:
    """Only the chunks with something to note are read. The rest follow from the step's count."""
    notable, url = chunks_of(step).filter(NOTABLE_CHUNKS), step_url(step)
    last = max(step.chunks, notable.aggregate(last=Max("number", default=0))["last"])
    expected = max(round(step.chunks / step.progress), last) if step.progress else last
    per_cell = max(ceil(expected / MOST_CHUNK_CELLS), 1)
    tallies = {f"is_{name}": Count("id", filter=kind.matches) for name, kind in CHUNK_KINDS.items()}
    unclean = Count("id", filter=~CHUNK_KINDS["rolled_back"].matches)
    rows = notable.values(cell=(F("number") - 1) / per_cell).annotate(first=Min("number"), unclean=unclean, **tallies)
    found: dict[int, Any] = {row["cell"]: row for row in rows}

    cells = []
    for cell in range(ceil(expected / per_cell)):
        first, row = cell * per_cell + 1, found.get(cell, {})
        name = f"Chunk {first:,}" if per_cell == 1 else f"Chunks {first:,} to {first + per_cell - 1:,}"
        kinds = [kind for key, kind in CHUNK_KINDS.items() if row.get(f"is_{key}")]
        if first > last or (first > step.chunks and not kinds):
            cells.append(Mark("none"))
        else:
            title = f"{name}: {', '.join(kind.words for kind in kinds) or 'clean'}"
            link = f"{url}?after={row.get('first', first) - 1}#chunks"
            cells.append(Mark(kinds[0].tone if kinds else "good", title, link))

    clean = step.chunks - sum(row["unclean"] for row in found.values())
    legend = [Mark("good", f"{clean:,} clean", f"{url}#chunks")] if clean > 0 else []
    for key, kind in reversed(CHUNK_KINDS.items()):
        if total := sum(row[f"is_{key}"] for row in found.values()):
            legend.append(Mark(kind.tone, f"{total:,} {kind.words}", f"{url}?show={key}#chunks"))
    return Strip("chunk", cells, legend, per_cell)


def _partitions(step: StepExecution) -> Strip:
    url, partition_url = step_url(step), numbered_url("batch:partition", step.execution_id, step.name, ...)
    rows = list(step.partitions.order_by("partition_number").values_list("partition_number", "status", "skipped"))
    per_cell = max(ceil(len(rows) / MOST_PARTITION_CELLS), 1)
    cells = []
    for start in range(0, len(rows), per_cell):
        group = rows[start : start + per_cell]
        number, status, skipped = min(group, key=lambda row: (PARTITIONS_WORST_FIRST.index(row[1]), -row[2]))
        look = formats.LOOKS[shown_status(status, has_skips=skipped > 0)]
        tone = "none" if status == Status.WAITING else look.tone
        cells.append(Mark(tone, f"Partition {number:,}: {look.word}", partition_url(number)))
    tally = Counter(status for _, status, _ in rows)
    legend = [
        Mark(formats.LOOKS[status].tone, f"{tally[status]:,} {status.lower()}", f"{url}?status={status}#partitions")
        for status in reversed(PARTITIONS_WORST_FIRST)
        if tally[status]
    ]
    if skipping := sum(status == Status.COMPLETED and skipped > 0 for _, status, skipped in rows):
        legend.insert(1, Mark("warn", f"{skipping:,} of them with skips", f"{url}?show=all#chunks"))
    return Strip("partition", cells, legend, per_cell)
