"""Makes a step's row in an execution, going on from where its last attempt ended."""

from collections.abc import Collection
from copy import copy

from django.db.models import Q, TextField, Value
from django.db.models.functions import Concat

from jobs.definition.graph import Vertex
from jobs.definition.steps import StepKind
from jobs.models import JobExecution, Output, OutputPart, SkippedRecord, Status, StepExecution


def is_passed_over(vertex: Vertex, last: StepExecution | None) -> bool:
    if last is None or last.superseded:
        return False
    if last.status == Status.FAILED:
        # The flow stopped on this failure and named another step to restart at.
        edge = vertex.edge_for(last.exit_code)
        return edge is not None and edge.end == Status.STOPPED
    return last.status == Status.COMPLETED and not (vertex.always or (vertex.repeatable and last.out_of_date))


def starts_used(last: StepExecution | None) -> int:
    """A step that was stopped while it was still queued has not used up a start."""
    return last.starts - (last.started_at is None) if last else 0


def begin_step(execution: JobExecution, vertex: Vertex, last: StepExecution | None) -> StepExecution:
    if last and is_passed_over(vertex, last):
        step = _copy(last, execution)
        step.passed_over = True
    elif last and last.status != Status.COMPLETED and not last.superseded:
        step = _resumed(last, execution, Status.QUEUED)
        if vertex.kind == StepKind.CHUNKED and vertex.edge_for(last.exit_code):
            mark_out_of_date(execution, vertex.name)  # The flow went on without the rest of its records.
    else:
        step = StepExecution(execution=execution, name=vertex.name, kind=vertex.kind)
        if vertex.kind == StepKind.CHUNKED and (last or execution.is_replay):
            dismiss_skips(execution.instance_id, [step.name], f"The step ran again in {execution}.")
        if (last or execution.is_replay) and vertex.kind != StepKind.REPLAY:
            Output.objects.filter(instance=execution.instance_id, step=step.name).update(out_of_date=True)
        if last and last.superseded:
            OutputPart.objects.filter(instance=execution.instance_id, replay_number=0, step=step.name).delete()
    if not step.passed_over:
        step.queue, step.starts = vertex.queue, starts_used(last) + 1
        if execution.starts_after and execution.started_at is None:
            step.status, step.waits_for = Status.WAITING, execution.starts_after
    step.save()
    if last and step.partition_count:
        _resume_partitions(step, last)
    return step


def mark_out_of_date(run: JobExecution, name: str) -> None:
    """Mark the later steps that have run, even in part, without records that the named step is now writing."""
    later = [vertex.name for vertex in run.graph.after(name)]
    rows = StepExecution.objects.filter(execution__instance=run.instance_id, name__in=later, parent=None)
    has_run = Q(status=Status.COMPLETED) | Q(read__gt=0)
    rows.filter(has_run, out_of_date=False).exclude(kind=StepKind.REPLAY).update(out_of_date=True)
    Output.objects.filter(instance=run.instance_id, step__in=later, out_of_date=False).update(out_of_date=True)


def _copy(last: StepExecution, execution: JobExecution) -> StepExecution:
    step = copy(last)
    step.pk, step._state.adding = None, True
    step.execution = execution
    step.read_before = last.read
    return step


def _resumed(last: StepExecution, execution: JobExecution, status: Status) -> StepExecution:
    step = _copy(last, execution)
    step.status, step.passed_over = status, False
    for name in ("exit_code", "worker", "request", "takeovers", "queued_at", "sent_at", "started_at", "ended_at"):
        setattr(step, name, StepExecution._meta.get_field(name).get_default())  # type: ignore[union-attr]
    step.exactly_once, step.fanned_out, step.has_turn = True, False, False
    step.progress = last.progress if last.read else None  # An atomic step showed progress that it did not keep.
    return step


def _resume_partitions(step: StepExecution, last: StepExecution) -> None:
    partitions = []
    for earlier in last.partitions.order_by("partition_number"):
        if step.passed_over or earlier.status == Status.COMPLETED:
            partition = _copy(earlier, step.execution)
            partition.passed_over = True
        else:
            partition = _resumed(earlier, step.execution, Status.WAITING)
        partition.parent, partition.queue = step, step.queue
        partitions.append(partition)
    StepExecution.objects.bulk_create(partitions, batch_size=500)


def dismiss_skips(instance_id: int, steps: Collection[str], note: str) -> None:
    """A step that begins afresh reads its skipped records again, so replaying the old ones would double them."""
    earlier = SkippedRecord.objects.filter(instance=instance_id, step__name__in=steps)
    # With nobody named as having closed them, they cannot be reopened.
    earlier.filter(state=SkippedRecord.State.DISMISSED).exclude(closed_by="").update(
        closed_by="", note=Concat("note", Value(f" {note}"), output_field=TextField())
    )
    earlier.close(SkippedRecord.State.DISMISSED, note=note)
