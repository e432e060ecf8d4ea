"""What a job sees of the engine while one of its steps runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from django.db.models import Q

from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OutputFile, Skipped, StepResult
from jobs.definition.steps import StepKind
from jobs.engine.claims.claim import Claim
from jobs.engine.context import Context
from jobs.engine.outputs import Outputs
from jobs.models import ExecutionKind, Failure, JobExecution, SkippedRecord, StepExecution
from jobs.parameters.secrets import Redactor


class StepRuntime:
    def __init__(self, claim: Claim, redact: Redactor) -> None:
        self._claim = claim
        self._redact = redact
        self._step = step = claim.step
        self.outputs = Outputs(step)
        self.partition: Any = None
        self._exit_code = step.chosen_exit_code

    @cached_property
    def context(self) -> Context:
        """Most steps use no context, so it is loaded when first asked for."""
        inherited: dict[str, Any] = {}
        for earlier in self._ended_steps():
            inherited.update(earlier.context)
        if self._step.parent:
            inherited.update(self._step.parent.context)
        return Context(inherited, self._step.context, self._redact)

    @property
    def exit_code(self) -> str:
        return str(self._exit_code)

    @exit_code.setter
    def exit_code(self, code: str) -> None:
        if not isinstance(code, str):
            raise DefinitionError(f'An exit code is text, such as "EMPTY", but this one is {code!r:.60}.')
        self._exit_code = code

    def state(self) -> dict[str, Any]:
        """What the job has set, as fields of the step's row."""
        context = self.context.own() if "context" in vars(self) else self._step.context
        return {"context": context, "chosen_exit_code": self.exit_code}

    def roll_back(self) -> None:
        """Forget what the job has set since the last chunk."""
        self._exit_code = self._claim.step.chosen_exit_code
        self.outputs.unsaved.clear()
        if "context" in vars(self):
            self.context.reset(self._claim.step.context)

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """If the block raises, put the context and the outputs back as its savepoint does the database."""
        before = self.state()["context"]
        try:
            with self.outputs.unsaved.undoing():
                yield
        except Exception:
            if "context" in vars(self):
                self.context.reset(before)
            raise

    def output(self, name: str) -> OutputFile:
        return self.outputs.file(name)

    def result(self, step: str) -> StepResult:
        rows = [row for row in self._ended_steps() if row.name == step and row.kind != StepKind.REPLAY]
        if not rows:
            raise DefinitionError(f"The step {step} has not run, so it has no result. Ask for it in a later step.")
        failure = Failure.objects.filter(execution=rows[-1].execution_id, step__name=step).order_by("id").first()
        return self.result_of(rows[-1], rows[-1].status, rows[-1].exit_code, str(failure or ""))

    def result_of(self, step: StepExecution, status: str, exit_code: str, error: str = "") -> StepResult:
        contexts = step.partitions.order_by("partition_number").values_list("context", flat=True)
        return StepResult(
            name=step.name,
            status=str(status),
            exit_code=str(exit_code),
            error=error,
            read=step.read,
            written=step.written,
            filtered=step.filtered,
            skipped=step.skipped,
            skips=partial(_open_skips, step),
            partition_contexts=self._redact.unsealed(list(contexts)) if step.partition_count else [],
        )

    def stop_if_asked(self) -> None:
        """Not once it has appended to a file: nothing tells whether its next start would append the same again."""
        if not self.outputs.unsaved.appended():
            self._claim.heed_requests()

    def _ended_steps(self) -> list[StepExecution]:
        """In the order in which they began. A replay also sees its original's earlier steps, and their replays."""
        step, execution = self._step, self._step.execution
        seen = Q(execution=execution)
        if original := execution.original:
            redone = [vertex.name for vertex in original.graph.after(step.name)]
            redone += [] if step.kind == StepKind.REPLAY else [step.name]
            replays = JobExecution.objects.filter(instance=execution.instance_id, kind=ExecutionKind.REPLAY)
            seen = Q(execution__in=[original.pk, *replays.values_list("id", flat=True)]) & ~Q(name__in=redone)
        rows = StepExecution.objects.filter(seen, parent=None, ended_at__isnull=False)
        return list(rows.select_related("execution").order_by("id"))


def _open_skips(step: StepExecution) -> Iterator[Skipped]:
    records = SkippedRecord.objects.filter(instance=step.execution.instance_id, step__name=step.name).open()
    return records.each_skipped()
