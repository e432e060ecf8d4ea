"""A partitioned step's own two turns on a worker: to plan its partitions, and to finish once they have ended."""

from jobs.definition.errors import DefinitionError
from jobs.definition.steps import StepKind
from jobs.engine import columns, readings
from jobs.engine.attempt import Attempt
from jobs.engine.checkpoints import continuity
from jobs.engine.checkpoints.spec import Spec
from jobs.engine.chunks.pipeline import open_pipeline
from jobs.engine.context import require_json
from jobs.engine.errors import during
from jobs.engine.flow.advance import UNCLAIMED
from jobs.engine.replay.records import partitions_to_replay
from jobs.models import Phase, Status, StepExecution

MOST_PARTITIONS = 10_000


def fan_out(attempt: Attempt) -> None:
    """Store the plan, unless an earlier attempt has, and let the partitions run."""
    row, claim = attempt.row, attempt.claim
    with during(Phase.START):
        planned = _plan(attempt) if row.partition_count is None else []
        state = attempt.runtime.state()
        if first := planned[0] if planned else row.partitions.order_by("partition_number").first():
            state["spec"] = continuity.bind_plan(attempt, first)
        columns.check_partitions(attempt, planned or row.partitions.filter(status=Status.WAITING, read=0))
        whole_chunks = attempt.step.skip and attempt.step.skip.whole_chunk
        state["partition_skips"] = row.skipped_chunks if whole_chunks else row.skipped
    for partition in planned:
        partition.execution_id, partition.parent = row.execution_id, row
        partition.name, partition.kind, partition.queue = row.name, row.kind, row.queue
        partition.status = Status.WAITING
    with claim.transaction(), attempt.releasing():
        attempt.runtime.outputs.save()
        StepExecution.objects.bulk_create(planned, batch_size=500)
        claim.row.update(fanned_out=True, partition_count=row.partition_count or len(planned), **state, **UNCLAIMED)


def join(attempt: Attempt) -> None:
    """Make each output from the parts of all partitions, with the writer of the first partition that has it."""
    outputs = attempt.runtime.outputs
    with attempt.claim.transaction():
        for partition in attempt.row.partitions.filter(partition_number__in=outputs.first_partition_of_each_file()):
            attempt.enter_partition(attempt.job, partition)
            outputs.forget_names()
            opened = open_pipeline(attempt.job, attempt.step, attempt.open_context, read=False)
            with opened as pipeline, during(Phase.FINISH):
                outputs.keep_names(
                    Spec.stored_in(partition).outputs or outputs.names_of_parts(partition.partition_number)
                )
                pipeline.writer.finish()
        attempt.runtime.partition = None
        attempt.complete(columns=readings.steady_columns(attempt.row))


def first_partition(attempt: Attempt) -> StepExecution | None:
    """As it is stored or else, unsaved, as it would be planned now."""
    with during(Phase.START):
        return attempt.row.partitions.order_by("partition_number").first() or next(iter(_plan(attempt)), None)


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
