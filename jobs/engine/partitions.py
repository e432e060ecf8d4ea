"""A partitioned step's own two turns on a worker: to plan its partitions, and to finish once they have ended."""

from jobs.definition.errors import DefinitionError
from jobs.definition.steps import StepKind
from jobs.engine.advance import UNCLAIMED
from jobs.engine.attempt import Attempt
from jobs.engine.chunks.pipeline import open_pipeline
from jobs.engine.context import require_json
from jobs.engine.errors import during
from jobs.engine.replay import partitions_to_replay
from jobs.models import Phase, Status, StepExecution

MOST_PARTITIONS = 10_000


def fan_out(attempt: Attempt) -> None:
    """Store the plan, unless an earlier attempt has, and let the partitions run."""
    row, claim = attempt.row, attempt.claim
    with during(Phase.START):
        planned = _plan(attempt) if row.partition_count is None else []
        state = attempt.runtime.state()
    for partition in planned:
        partition.execution_id, partition.parent = row.execution_id, row
        partition.name, partition.kind, partition.queue = row.name, row.kind, row.queue
        partition.status = Status.WAITING
    with claim.transaction(), attempt.releasing():
        StepExecution.objects.bulk_create(planned, batch_size=500)
        claim.row.update(fanned_out=True, partition_count=row.partition_count or len(planned), **state, **UNCLAIMED)


def join(attempt: Attempt) -> None:
    """Make each output from the parts of all partitions, with the writer of the first partition that has it."""
    partitions = attempt.row.partitions
    with attempt.claim.transaction():
        for partition in partitions.filter(partition_number__in=attempt.runtime.outputs.first_partition_of_each_file()):
            attempt.enter_partition(attempt.job, partition)
            opened = open_pipeline(attempt.job, attempt.step, attempt.setting, read=False)
            with opened as pipeline, during(Phase.FINISH):
                pipeline.writer.finish()
        attempt.runtime.partition = None
        attempt.complete()


def _plan(attempt: Attempt) -> list[StepExecution]:
    if attempt.row.kind == StepKind.REPLAY:
        return partitions_to_replay(attempt.row)
    name, partitioner = attempt.row.name, attempt.step.partitions
    if partitioner is None:
        raise DefinitionError(f"The step {name} no longer has partitions. Restart the job.")
    partitions = []
    for number, planned in enumerate(partitioner.plan(attempt.job), 1):
        if number > MOST_PARTITIONS:
            raise DefinitionError(f"The step {name} has more than {MOST_PARTITIONS:,} partitions. Make them larger.")
        require_json(planned, f"Partition {number}")
        label = attempt.redact(partitioner.label(planned))[:200]
        entry = attempt.redact.sealed(planned)
        partitions.append(StepExecution(partition_number=number, partition=entry, partition_label=label))
    return partitions
