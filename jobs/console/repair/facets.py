"""The counted filters beside the records. Their numbers come from running totals, not from counting records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet

from jobs.console.repair.filters import address
from jobs.definition.steps import StepKind
from jobs.models import ChunkEntry, SkipCause
from jobs.repair.selection import Selection, State

MOST_OPTIONS = 15
CHUNK_KINDS = {
    "some": ("With skipped records", Q(outcome=ChunkEntry.Outcome.COMMITTED)),
    "whole": ("Skipped whole", Q(outcome=ChunkEntry.Outcome.SKIPPED)),
}


class Option(NamedTuple):
    label: str
    total: int
    url: str
    is_current: bool


def facets_of(selection: Selection, causes: Sequence[SkipCause], chunks: str) -> list[tuple[str, list[Option]]]:
    """`causes` are all of the instance's. `chunks` is the kind of chunk that is listed in place of records, if any."""
    wide = Selection(selection.execution, selection.state, selection.step)
    own = [cause for cause in causes if cause.step == selection.step]
    steps, fields = list(_steps(wide, causes)), list(_fields(wide, own, selection.field))
    facets = [
        ("Step", steps if len(steps) > 1 else []),
        ("State", list(_states(wide, own, None if chunks else selection))),
        ("Cause", list(_causes(wide, own, selection.cause))),
        ("Field", fields if len(fields) > 1 or selection.field else []),
        ("Chunks", list(_chunks(wide, chunks))),
    ]
    return [(title, options) for title, options in facets if options]


def chunks_with_skips(selection: Selection) -> QuerySet[ChunkEntry]:
    rows = selection.step_rows().filter(kind=StepKind.CHUNKED, skipped__gt=0).values_list("id", flat=True)
    return ChunkEntry.objects.filter(step__in=list(rows), skipped__gt=0)


def total_of(causes: Sequence[SkipCause], state: str) -> int:
    return sum(getattr(cause, name) for cause in causes for name in ([state] if state else State.values))


def _steps(wide: Selection, causes: Sequence[SkipCause]) -> Iterator[Option]:
    for name in dict.fromkeys(cause.step for cause in causes):
        total = total_of([cause for cause in causes if cause.step == name], wide.state)
        yield Option(name, total, address(replace(wide, step=name)), name == wide.step)


def _states(wide: Selection, causes: Sequence[SkipCause], current: Selection | None) -> Iterator[Option]:
    for state, label in (*State.choices, ("", "All")):
        is_current = current is not None and current.state == state and not current.corrected
        yield Option(str(label), total_of(causes, state), address(wide.in_state(state)), is_current)
        if state == State.OPEN:
            corrected = replace(wide, state=state, corrected=True)
            yield Option("Open, corrected", corrected.count(), address(corrected), bool(current and current.corrected))


def _causes(wide: Selection, causes: Sequence[SkipCause], current: int | None) -> Iterator[Option]:
    """Choosing the current one again lets go of it."""
    totals = Counter({cause: total_of([cause], wide.state) for cause in causes})
    for rank, (cause, total) in enumerate(totals.most_common()):
        if (total and rank < MOST_OPTIONS) or cause.pk == current:
            url = address(wide if cause.pk == current else replace(wide, cause=cause.pk))
            yield Option(cause.text, total, url, cause.pk == current)


def _fields(wide: Selection, causes: Sequence[SkipCause], current: str) -> Iterator[Option]:
    totals = Counter[str]()
    for cause in causes:
        totals[cause.field] += total_of([cause], wide.state)
    for rank, (name, total) in enumerate(totals.most_common()):
        if name and ((total and rank < MOST_OPTIONS) or name == current):
            yield Option(name, total, address(replace(wide, field="" if name == current else name)), name == current)


def _chunks(wide: Selection, current: str) -> Iterator[Option]:
    counts = {kind: Count("id", filter=which) for kind, (_, which) in CHUNK_KINDS.items()}
    for kind, total in chunks_with_skips(wide).aggregate(**counts).items():
        yield Option(CHUNK_KINDS[kind][0], total, address(wide, chunks=kind), kind == current)
