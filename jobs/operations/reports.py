"""An execution in words and as a document, the same on every face."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Sum

from jobs.conflicts import Code
from jobs.definition import registry
from jobs.definition.blueprint import Blueprint
from jobs.definition.steps import StepKind
from jobs.models import Failure, JobExecution, Output, SkipCause, Status, StepExecution
from jobs.models.steps import COUNTS, last_attempts
from jobs.operations.access import Actor, Permission
from jobs.operations.readings import HowRead, readings_of
from jobs.parameters import arguments, secrets

FILES_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Report:
    execution: JobExecution
    steps: Sequence[StepExecution]
    """The steps that have begun, with their totals across attempts and partitions."""
    failures: Sequence[Failure]
    outputs: Sequence[Output]
    """All of the instance's, whichever execution made them."""
    open_skips: int
    may_see_records: bool

    @property
    def is_held(self) -> bool:
        """A step met a conflict as it started, such as an input that falls short of what it expects."""
        return self.execution.status == Status.FAILED and bool(self.failures and self.failures[0].conflict)

    @property
    def is_held_with_reason(self) -> bool:
        """Whether everyone may read why. The messages of other conflicts may quote a query."""
        return self.is_held and self.failures[0].conflict in (Code.SHORT_INPUT, Code.STALE)

    @property
    def can_restart(self) -> bool:
        execution = self.execution
        return execution.is_unfinished and (execution.is_replay or execution.job_name not in registry.one_shot_jobs())

    @property
    def own_outputs(self) -> list[Output]:
        """An attempt that was restarted has only the files that were there when it ended."""
        execution = self.execution
        return [each for each in self.outputs if execution.is_latest or each.execution_id <= execution.pk]

    @property
    def out_of_date(self) -> list[str]:
        """The steps that ran before an earlier step's last records were written. A replay tells of its run's."""
        run = self.execution.original
        return [step.name for step in (last_attempts(run).values() if run else self.steps) if step.out_of_date]

    @property
    def awaited(self) -> str:
        return waiting_sentence(self.steps)

    @property
    def headline(self) -> str:
        """What happened, and where it stands now. It holds no record values."""
        status = self.execution.status
        if status == Status.COMPLETED:
            return f"Completed{self._totals()}{self._skips()}"
        if self.awaited:
            return self.awaited
        if status == Status.QUEUED:
            return "Queued, and waiting for a worker."
        if self.execution.is_live:
            names = " and ".join(step.name for step in self.steps if step.is_live) or "the job's listener"
            return f"Stopping {names} at the end of its chunk." if status == Status.STOPPING else f"Running {names}."
        if self.is_held_with_reason:
            return f"Held before writing. {self.failures[0].message}"
        if self.is_held:
            return f"{self.failures[0].cause}.{self._resumption()}"
        if status == Status.FAILED and self.failures:
            failure = self.failures[0]
            step = f" in {failure.step.name}" if failure.step else ""
            at = f"line {failure.line:,} of {failure.source}" if failure.source and failure.line else failure.place
            return f"Failed{step}{f' at {at}' if failure.line else ''}.{self._resumption()}"
        return f"{self.execution.note or self.execution.get_status_display() + '.'}{self._resumption()}"

    def explain(self, failure: Failure) -> str:
        return str(failure) if self.may_see_records else f"{failure.cause}. {failure.advice}".strip()

    def files(self, limit: int | None = FILES_SHOWN) -> tuple[list[HowRead], int]:
        """How the first of its files were read, and how many more there are."""
        rows = readings_of(self.execution)
        first = [HowRead.of(row, may_see_records=self.may_see_records) for row in rows[:limit]]
        return first, rows.count() - len(first) if len(first) == limit else 0

    def document(self) -> dict[str, Any]:
        execution, (files, more_files) = self.execution, self.files()
        return {
            **summary_of(execution, self.steps),
            "summary": self.headline,
            "held": self.is_held,
            "open_skips": self.open_skips,
            "out_of_date": self.out_of_date,
            "failures": [self._failure_document(failure) for failure in self.failures],
            "outputs": [
                {
                    "name": output.name,
                    "size": output.file.size,
                    "out_of_date": output.out_of_date,
                    "execution": output.execution_id,
                }
                for output in self.outputs
            ],
            "files": [each.document() for each in files],
            "more_files": more_files,
        }

    def _failure_document(self, failure: Failure) -> dict[str, Any]:
        return {
            "step": str(failure.step) if failure.step else None,
            "phase": failure.phase,
            "error": failure.error_class,
            "cause": failure.cause,
            "conflict": failure.conflict or None,
            "message": self.explain(failure),
            "file": failure.source or None,
            "line": failure.line,
            "field": failure.field or None,
        }

    def _totals(self) -> str:
        if (step := input_step(self.steps)) is None:
            return "."
        counts = f"{step.written:,} written, {step.filtered:,} filtered, {step.skipped:,} skipped"
        more = sum(each.skipped for each in self.steps) - step.skipped
        others = f" Other steps skipped {records(more)}." if more else ""
        return f": {step.name} read {records(step.read)} ({counts}).{others}"

    def _skips(self) -> str:
        if not self.open_skips:
            return ""
        return (
            f" {records(self.open_skips)} {'is' if self.open_skips == 1 else 'are'} still to be repaired or dismissed."
        )

    def _resumption(self) -> str:
        step = next((step for step in self.steps if step.status != Status.COMPLETED and step.read), None)
        if step is None:
            return self._rolled_back()
        committed = f" {records(step.read)} {'is' if step.read == 1 else 'are'} committed"
        if not self.can_restart:
            return f"{committed}."
        if step.partition_count:
            left = step.partition_count - step.partitions_done
            return f"{committed}; a restart goes on with {left:,} of {step.partition_count:,} partitions."
        at = f"line {step.next_line:,}" if step.next_line else f"record {step.read + 1:,}"
        return f"{committed}; a restart continues at {at}."

    def _rolled_back(self) -> str:
        for step in self.steps:
            if step.kind != StepKind.CHUNKED or step.status == Status.COMPLETED or not step.exactly_once:
                continue
            if (vertex := self.execution.graph.vertices.get(step.name)) and vertex.atomic:
                return f" The step {step.name} is all or nothing, so it has kept no record."
        return ""


def input_step(steps: Iterable[StepExecution]) -> StepExecution | None:
    """The step whose counts stand for the run's: the first that reads records. Later ones may read a whole table."""
    reading = (step for step in steps if step.kind in (StepKind.CHUNKED, StepKind.REPLAY))
    return min(reading, key=lambda step: (step.kind != StepKind.REPLAY, step.pk), default=None)


def report(actor: Actor, execution: JobExecution) -> Report:
    steps = {step.name: step for step in execution.steps.with_totals()}
    if execution.attempt > 1 and execution.status != Status.COMPLETED:
        # What an earlier attempt committed still counts, even if this one has not come to that step.
        steps |= {name: step for name, step in last_attempts(execution).items() if name not in steps and step.read}
    causes = SkipCause.objects.filter(instance=execution.instance_id)
    return Report(
        execution=execution,
        steps=[step for step in steps.values() if step.kind != StepKind.HOOK or step.status == Status.FAILED],
        failures=list(execution.failures.select_related("step").order_by("id")[:20]),
        outputs=list(
            Output.objects.filter(instance=execution.instance_id).select_related("file").order_by("id")[:1000]
        ),
        open_skips=causes.aggregate(open=Sum("open", default=0))["open"],
        may_see_records=actor.may(Permission.VIEW_RECORDS),
    )


def summaries_of(executions: Sequence[JobExecution]) -> list[dict[str, Any]]:
    steps = steps_by_execution(executions)
    return [summary_of(execution, steps[execution.pk]) for execution in executions]


def steps_by_execution(executions: Sequence[JobExecution]) -> dict[int, list[StepExecution]]:
    steps: dict[int, list[StepExecution]] = {execution.pk: [] for execution in executions}
    for step in StepExecution.objects.filter(execution__in=executions).with_totals():
        steps[step.execution_id].append(step)
    return steps


def summary_of(execution: JobExecution, steps: Sequence[StepExecution]) -> dict[str, Any]:
    times = ("created_at", "started_at", "ended_at")
    return {
        "id": execution.pk,
        "job": execution.job_name,
        "status": execution.status,
        "instance": execution.instance_id,
        "attempt": execution.attempt,
        "replay_of": execution.original_id,
        "launched_by": execution.launched_by,
        **{name: (at.isoformat() if (at := getattr(execution, name)) else None) for name in times},
        "parameters": {name: _public(value) for name, value in execution.parameters.items()},
        "steps": [
            {
                "name": step.name,
                "status": step.status,
                **{name: getattr(step, name) for name in COUNTS},
                "chunks": step.chunks,
                "exit_code": step.exit_code,
                "partitions": step.partition_count,
                "passed_over": step.passed_over,
            }
            for step in steps
        ],
    }


def job_document(job: Blueprint) -> dict[str, Any]:
    return {
        "name": job.name,
        "description": job.description,
        "parameters": [
            {
                "name": parameter.name,
                "type": parameter.kind,
                "list": parameter.many,
                "choices": parameter.choices,
                "required": parameter.required,
                "identifying": parameter.identifying,
                "secret": parameter.secret,
                "help": parameter.help,
            }
            for parameter in job.parameters.values()
        ],
        "steps": [vertex.name for vertex in job.graph.steps],
    }


def waiting_sentence(steps: Sequence[StepExecution]) -> str:
    """Empty unless all of an execution's live steps wait for another run."""
    live = [step for step in steps if step.is_live]
    if not live or not all(step.waits_for for step in live):
        return ""
    until = f"has got past {live[0].name}" if live[0].started_at else "has ended"
    return f"Waiting until #{live[0].waits_for}, an earlier run, {until}."


def records(number: int) -> str:
    return f"{number:,} record{'s' * (number != 1)}"


def _public(stored: Any) -> Any:
    """A stored value without a secret's ciphertext or a file's place in storage."""
    if secrets.is_sealed(stored):
        return secrets.MASK
    if not isinstance(stored, dict):
        return stored
    public = {key: value for key, value in stored.items() if key != "path"}
    if "files" in public:
        public["files"] = list(map(_public, arguments.files_in(stored)))
    return public
