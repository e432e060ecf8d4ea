"""Which skipped records an operator means."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from django.db.models import Q, QuerySet, Sum

from jobs.models import JobExecution, SkipCause, SkippedRecord, StepExecution
from jobs.models.skips import SkipQuerySet
from jobs.models.steps import StepQuerySet
from jobs.models.text import storable

State = SkippedRecord.State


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

    def step_rows(self) -> StepQuerySet:
        rows = StepExecution.objects.filter(execution__instance=self.execution.instance_id)
        if self.step:
            rows = rows.filter(name=self.step)
        return rows if self.partition is None else rows.filter(partition_number=self.partition)

    def count(self) -> int:
        """From the running totals, wherever they can tell."""
        if replace(self, step="", cause=None, field="") != Selection(self.execution, self.state) or not self.state:
            return self.records().count()
        return int(self.causes().aggregate(total=Sum(self.state, default=0))["total"])

    def _holds_text(self) -> Q:
        """Records are stored as JSON. The plain match is quick, and the pattern then leaves out the fields' names."""
        spelled = storable(json.dumps(self.search, ensure_ascii=False))[1:-1]
        escaped = "".join(f"\\{char}" if char.isascii() and not char.isalnum() else char for char in spelled)
        inside = r'(?:[^"\\]|\\.)*'
        pattern = f'": "{inside}{escaped}{inside}"[,}}]'
        return Q(fields__icontains=spelled, fields__iregex=pattern) | Q(edits__iregex=pattern)
