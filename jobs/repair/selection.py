"""Which skipped records an operator means."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from django.db import connection
from django.db.models import Count, Q, QuerySet, Sum

from jobs.models import JobExecution, SkipCause, SkippedRecord, StepExecution
from jobs.models.skips import SkipQuerySet
from jobs.models.steps import StepQuerySet
from jobs.models.text import storable

State = SkippedRecord.State

# Only the index by cause gives this order. Asked for an order by id, the planner may walk the primary key instead,
# past every record of every earlier run.
NEAREST = """
    SELECT found.id FROM unnest(%s::bigint[], %s::varchar[]) wanted (cause_id, state), LATERAL (
        SELECT id, cause_id, state FROM batch_skippedrecord
        WHERE (cause_id, state, id) {sign} (wanted.cause_id, wanted.state, %s) {also}
        ORDER BY cause_id {order}, state {order}, id {order} LIMIT %s
    ) found WHERE (found.cause_id, found.state) = (wanted.cause_id, wanted.state)
"""


@dataclass(frozen=True, slots=True)
class Seen:
    """What the operator was shown of a selection. What is None is not checked."""

    count: int | None = None
    version: int | None = None


UNSEEN = Seen()


@dataclass(frozen=True, slots=True)
class Selection:
    """The records of an execution's instance that pass every filter. Any attempt or replay stands for the instance."""

    execution: JobExecution
    state: str = State.OPEN
    """Empty for any."""
    step: str = ""
    cause: int | None = None
    field: str = ""
    chunk: int | None = None
    partition: int | None = None
    corrected: bool = False
    search: str = ""
    ids: Sequence[int] | None = None

    def in_state(self, state: str) -> Self:
        return replace(self, state=state)

    def causes(self) -> QuerySet[SkipCause]:
        wanted = {"step": self.step, "pk": self.cause, "field": self.field}
        causes = SkipCause.objects.filter(instance=self.execution.instance_id)
        return causes.filter(**{name: value for name, value in wanted.items() if value})

    def records(self) -> SkipQuerySet:
        records = SkippedRecord.objects.filter(cause__in=list(self.causes().values_list("id", flat=True)))
        if self.state:
            records = records.filter(state=self.state)
        if self.chunk is not None:
            records = records.filter(chunk=self.chunk)
        if self.chunk is not None or self.partition is not None:
            records = records.filter(step__in=list(self.step_rows().values_list("id", flat=True)))
        if self.corrected:
            records = records.filter(edits__isnull=False)
        if self.search:
            records = records.filter(self._holds_text())
        return records if self.ids is None else records.among(self.ids)

    def nearest(self, size: int, *, after: int | None = None, before: int | None = None) -> SkipQuerySet:
        """Few records, among which are the `size` that come next by id. Sorting these costs the same at any scale."""
        if not replace(self, corrected=False)._is_by_cause():
            return self.records()
        states = [self.state] if self.state else State.values
        pairs = [(cause.pk, state) for cause in self.causes() for state in states if getattr(cause, state)]
        sign, order, edge = (">", "ASC", after or 0) if before is None else ("<", "DESC", before)
        query = NEAREST.format(sign=sign, order=order, also="AND edits IS NOT NULL" if self.corrected else "")
        with connection.cursor() as cursor:
            cursor.execute(query, [[pair[0] for pair in pairs], [pair[1] for pair in pairs], edge, size])
            return SkippedRecord.objects.among(pk for (pk,) in cursor.fetchall())

    def step_rows(self) -> StepQuerySet:
        rows = StepExecution.objects.filter(execution__instance=self.execution.instance_id)
        if self.step:
            rows = rows.filter(name=self.step)
        return rows if self.partition is None else rows.filter(partition_number=self.partition)

    def count(self) -> int:
        """From the running totals, wherever they can tell."""
        if not self._is_by_cause():
            return self.records().count()
        return sum(map(sum, self.causes().values_list(*([self.state] if self.state else State.values))))

    def fields_at_fault(self) -> list[str]:
        """The most frequent first."""
        counted = (
            self.causes().values_list("field").annotate(count=Sum(self.state))
            if self.state and self._is_by_cause()
            else self.records().values_list("field").annotate(count=Count("id"))
        )
        return [field for field, count in counted.order_by("-count", "field") if field and count]

    def _is_by_cause(self) -> bool:
        return replace(self, step="", cause=None, field="") == Selection(self.execution, self.state)

    def _holds_text(self) -> Q:
        """Records are stored as JSON. The plain match is quick, and the pattern then leaves out the fields' names."""
        spelled = storable(json.dumps(self.search, ensure_ascii=False))[1:-1]
        escaped = "".join(f"\\{char}" if char.isascii() and not char.isalnum() else char for char in spelled)
        inside = r'(?:[^"\\]|\\.)*'
        pattern = f'": "{inside}{escaped}{inside}"[,}}]'
        return Q(fields__icontains=spelled, fields__iregex=pattern) | Q(edits__iregex=pattern)
