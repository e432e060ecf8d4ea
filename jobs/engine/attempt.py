"""One try at a claimed step, with a job object of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from django.db import transaction

from jobs.definition import registry
from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import DefinitionError
from jobs.definition.job import Job
from jobs.definition.runtime import OpenContext
from jobs.definition.steps import Step, StepKind
from jobs.engine.chunks.pipeline import OpenPipeline, build_pipeline
from jobs.engine.claims.claim import Claim, LostClaim
from jobs.engine.errors import during
from jobs.engine.failures import store_failure
from jobs.engine.flow.advance import advance, advance_past, end_steps, lock_again
from jobs.engine.log import StepLog
from jobs.engine.runtime import StepRuntime
from jobs.models import Failure, JobExecution, Phase, Status, StepExecution
from jobs.parameters import arguments
from jobs.parameters.secrets import Redactor


class Attempt:
    def __init__(self, claim: Claim, log: StepLog, redact: Redactor) -> None:
        self.claim = claim
        self.row = claim.step
        self.log = log
        self.redact = redact
        self.runtime = StepRuntime(claim, redact)
        self.listener_notified = False

    @cached_property
    def blueprint(self) -> Blueprint:
        name = self.row.execution.job_name
        blueprint = registry.find(name)
        if blueprint is None:
            raise DefinitionError(f"The worker {self.row.worker} has no job named {name}. Deploy the job's code to it.")
        return blueprint

    @cached_property
    def step(self) -> Step:
        row = self.row
        if row.kind == StepKind.HOOK:
            hook = getattr(self.blueprint.job_class, row.name)
            return Step(method=lambda job: hook(job, **row.partition or {}), kind=StepKind.HOOK)
        step = self.blueprint.steps.get(row.name)
        if step is None or row.kind not in (step.kind, StepKind.REPLAY):
            raise DefinitionError(
                f"The job's code no longer has the {row.kind} step {row.name}. Put it back, and restart."
            )
        return step

    @cached_property
    def job(self) -> Job:
        values = arguments.decode(self.blueprint, self.row.execution.parameters, verify=True)
        job = self.blueprint.job_class(self.runtime, values)
        if self.row.partition_number:
            self.enter_partition(job, self.row)
        return job

    @property
    def open_context(self) -> OpenContext:
        is_replay = self.row.kind == StepKind.REPLAY
        return OpenContext(self.blueprint.time_zone, is_replay=is_replay, exactly_once=self.step.exactly_once)

    @property
    def has_listeners(self) -> bool:
        """Step listeners are told of steps, not of partitions or of the job's own listeners."""
        return self.row.kind != StepKind.HOOK and not self.row.partition_number

    def enter_partition(self, job: Job, partition: StepExecution) -> None:
        if self.step.partitions is None:
            raise DefinitionError(f"The step {self.row.name} no longer has partitions. Put them back, and restart.")
        self.runtime.partition = self.step.partitions.value(job, self.redact.unsealed(partition.partition))

    def another(self) -> "Attempt":
        """One with a job object of its own, so that nothing that it sets or counts reaches this one."""
        return Attempt(self.claim, self.log, self.redact)

    @contextmanager
    def built(self, partition: StepExecution | None) -> Iterator[OpenPipeline]:
        """The step's pipeline, to look at. Whatever building it writes is rolled back."""
        with during(Phase.START), self.claim.transaction():
            if partition:
                self.enter_partition(self.job, partition)
            with build_pipeline(self.job, self.step) as pipeline:
                yield pipeline
            transaction.set_rollback(True)

    def listener(self, name: str) -> Callable[..., None] | None:
        """The job's method of that name, if it has one of its own, so that no other job pays for the call."""
        if getattr(self.blueprint.job_class, name) is getattr(Job, name):
            return None
        method: Callable[..., None] = getattr(self.job, name)
        return during(Phase.LISTENER)(method)

    def declare(self, **facts: Any) -> None:
        """Store what a takeover or a replay needs to know of the step, before it does anything."""
        if changes := {name: fact for name, fact in facts.items() if getattr(self.row, name) != fact}:
            self.claim.save(**changes)

    def tell_listener(self, status: Status, error: str = "") -> None:
        if self.has_listeners and (after_step := self.listener("after_step")):
            self.listener_notified = True
            after_step(self.runtime.result_of(self.row, status, self.runtime.exit_code or status, error))

    def complete(self, **changes: Any) -> None:
        """End the step as completed. Call it in the claim's transaction, with which the step's outputs appear."""
        self.tell_listener(Status.COMPLETED)
        with during(Phase.FINISH):
            self.runtime.outputs.complete()
            changes.update(self.runtime.state())
        execution = self._begin_release()
        end_steps(self.claim.row, Status.COMPLETED, self.runtime.exit_code, **changes)
        if self.row.kind != StepKind.REPLAY and not (self.row.out_of_date or self.row.partition_number):
            self._bring_up_to_date()
        advance_past(self.row, execution, Status.COMPLETED)

    def fail(self, failure: Failure | None, **changes: Any) -> None:
        """End the step as failed. Call it in the claim's transaction."""
        execution = self._begin_release()
        if failure:
            store_failure(failure, execution, self.row)
        end_steps(self.claim.row, Status.FAILED, **changes)
        end_steps(StepExecution.objects.filter(parent=self.row, status=Status.WAITING), Status.STOPPED)
        advance_past(self.row, execution, Status.FAILED)

    def _bring_up_to_date(self) -> None:
        """A step that has run afresh makes up for its earlier runs, which a replay had left behind."""
        execution = self.row.execution
        if execution.is_replay or execution.attempt > 1:
            earlier = StepExecution.objects.filter(execution__instance=execution.instance_id, name=self.row.name)
            earlier.filter(out_of_date=True).update(out_of_date=False)

    @contextmanager
    def releasing(self) -> Iterator[JobExecution]:
        """Give up the claim in the block, and then move the execution on. Call it in the claim's transaction."""
        execution = self._begin_release()
        yield execution
        advance(execution)

    def _begin_release(self) -> JobExecution:
        self.log.save(final=True)
        execution = lock_again(self.row.execution)
        if not self.claim.row.select_for_update(no_key=True).exists():
            raise LostClaim
        self.claim.releasing = True
        return execution
