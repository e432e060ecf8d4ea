"""Output files: a durable part per chunk, joined at the step's end and published by a token-guarded row."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO

from django.db import transaction
from django.db.models import Min, QuerySet

from jobs.definition.errors import DefinitionError, JobError
from jobs.definition.runtime import Part
from jobs.definition.steps import StepKind
from jobs.engine import storage
from jobs.models import JobExecution, Output, OutputPart, StepExecution, StoredFile


class Outputs:
    """The files of one attempt at a step."""

    def __init__(self, step: StepExecution) -> None:
        self._step = step
        self._execution = step.execution
        self._folder = f"instances/{step.execution.instance.key}"
        self._parts_folder = parts_folder(step.execution, step.name)
        self._owner = {"instance_id": step.execution.instance_id, "series": step.execution.series, "step": step.name}
        self._finished: dict[str, StoredFile] = {}
        self._joined: set[str] = set()

    def file(self, name: str) -> "StepOutput":
        return StepOutput(self, checked_name(name))

    def add_part(self, name: str, data: bytes | None, summary: Any = None) -> None:
        path = "" if data is None else storage.save(self._parts_folder, io.BytesIO(data))
        number = self._step.partition_number
        OutputPart.objects.create(**self._owner, partition_number=number, name=name, path=path, summary=summary)

    def join(self, name: str, assemble: Callable[[Sequence[Part], BinaryIO], None]) -> None:
        if self._step.partition_number:
            self.add_part(name, None)  # The step itself joins the parts of all its partitions.
        elif name not in self._joined:
            self._joined.add(name)
            rows = self._parts().filter(name=name).exclude(path="").order_by("partition_number", "id")
            parts = [Part(partial(storage.read_file, path), note) for path, note in rows.values_list("path", "summary")]
            with storage.scratch_file() as whole:
                assemble(parts, whole)
                whole.flush()
                self.finish(name, whole)

    def finish(self, name: str, content: IO[bytes]) -> None:
        if self._step.kind == StepKind.REPLAY:
            path = PurePosixPath(name)
            name = f"{path.stem}.replay-{self._execution.series}{path.suffix}"
        self._finished[name] = storage.store(f"{self._folder}/outputs", name, content)

    def open(self, name: str) -> BinaryIO:
        outputs = Output.objects.filter(instance=self._execution.instance_id)
        output = outputs.select_related("file").filter(name=name).first()
        if output is None:
            raise JobError(
                f"No step has published {name}. An output is there once the step that writes it has completed."
            )
        return storage.open_file(output.file.path)

    def first_partition_of_each_file(self) -> list[int]:
        return sorted(
            set(self._parts().values("name").annotate(first=Min("partition_number")).values_list("first", flat=True))
        )

    def publish(self) -> None:
        """Make the finished files visible. The transaction must go on to check the claim."""
        for name, file in self._finished.items():
            self._withdraw(name)
            file.pk = None
            file.save()
            Output.objects.create(
                instance_id=self._execution.instance_id,
                execution=self._execution,
                step=self._step.name,
                partition_number=self._step.partition_number,
                name=name,
                file=file,
                out_of_date=self._step.out_of_date,
            )

    def forget_finished(self) -> None:
        self._finished.clear()

    def drop_parts(self) -> None:
        """Forget the parts, and delete them along with those of chunks that were rolled back."""
        if not self._step.partition_number:
            self._parts().delete()
            transaction.on_commit(partial(storage.delete_folder, self._parts_folder), robust=True)

    def _parts(self) -> QuerySet[OutputPart]:
        return OutputPart.objects.filter(**self._owner)

    def _withdraw(self, name: str) -> None:
        """Make way for a new version of a file, but never for another step's or partition's."""
        old = Output.objects.select_related("file").filter(instance=self._execution.instance_id, name=name).first()
        if old is None:
            return
        if (old.step, old.partition_number) != (self._step.name, self._step.partition_number):
            raise DefinitionError(f"The step {old.step} has already published {name}. Give each file its own name.")
        old.delete()
        old.file.delete()
        transaction.on_commit(partial(storage.delete, [old.file.path]), robust=True)


@dataclass(frozen=True, slots=True)
class StepOutput:
    outputs: Outputs
    name: str

    def append(self, data: bytes, summary: Any = None) -> None:
        self.outputs.add_part(self.name, data, summary)

    def publish(self, assemble: Callable[[Sequence[Part], BinaryIO], None]) -> None:
        self.outputs.join(self.name, assemble)

    def write(self, content: bytes | str) -> None:
        self.outputs.finish(self.name, io.BytesIO(content.encode() if isinstance(content, str) else content))

    def open(self) -> BinaryIO:
        return self.outputs.open(self.name)


def parts_folder(execution: JobExecution, step: str) -> str:
    return f"instances/{execution.instance.key}/parts/{execution.series}-{step}"


def checked_name(name: str) -> str:
    if name.strip(". ") == "" or len(name) > 200 or not name.isprintable() or {"/", "\\"} & set(name):
        raise DefinitionError(
            f"{name!r} cannot name an output. Use a file name of up to 200 characters, with no folder."
        )
    return name
