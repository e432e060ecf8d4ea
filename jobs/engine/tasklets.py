"""Runs a step that is one function: a tasklet, a decider, or a job's listener."""

import threading

from jobs.commands.wrapping import CommandJob
from jobs.definition.errors import DefinitionError, refuse_unrun
from jobs.definition.steps import Pipeline, StepKind
from jobs.engine.attempt import Attempt
from jobs.engine.commands import running
from jobs.engine.errors import during
from jobs.engine.retries import retry_in_transaction
from jobs.models import Phase


def run_tasklet(attempt: Attempt, claim_lost: threading.Event) -> None:
    step, claim = attempt.step, attempt.claim
    attempt.declare(exactly_once=step.exactly_once or (step.atomic and not step.side_effects))
    if step.atomic:
        with claim.transaction():
            _call(attempt, claim_lost)
            attempt.complete()
    else:
        with claim.labelled_session():
            _call(attempt, claim_lost)
        # Its work is done, so an outage now must not make an operator wonder whether to do it again.
        retry_in_transaction(claim, attempt.complete)


def _call(attempt: Attempt, claim_lost: threading.Event) -> None:
    step = attempt.step
    with during(Phase.LISTENER if step.kind == StepKind.HOOK else Phase.TASKLET):
        if isinstance(attempt.job, CommandJob) and step.name == "run" and running.can_use_subprocess():
            running.run_in_subprocess(attempt.job, attempt, claim_lost)
            return
        answer = step.method(attempt.job)
        if step.kind == StepKind.DECIDER:
            if not answer or not isinstance(answer, str):
                raise DefinitionError(f"The decider {step.name} returned {answer!r:.60}. Return an exit code, as text.")
            attempt.runtime.exit_code = answer
        elif isinstance(answer, Pipeline):
            raise DefinitionError(f"The tasklet {step.name} returned a Pipeline. Mark it with @chunked() instead.")
        refuse_unrun(answer, f"The step {step.name}")
