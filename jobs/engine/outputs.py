"""Output files: a durable part per chunk, joined at the step's end and published by a token-guarded row."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO

from django.db import transaction
from django.db.models import Min, QuerySet, Sum

from jobs.definition.errors import DefinitionError, JobError
from jobs.definition.files import InputFile
from jobs.definition.runtime import Part
from jobs.definition.steps import StepKind
from jobs.engine.errors import EngineError
from jobs.engine.unsaved import Unsaved
from jobs.files import storage
from jobs.models import JobExecution, Output, OutputPart, StepExecution
from jobs.parameters import arguments


class Outputs:
    """The files of one attempt at a step."""

    def __init__(self, step: StepExecution) -> None:
        self.unsaved = Unsaved()
        self.is_under_way = False
        """Its chunks have begun. What runs before them runs in each attempt, and may write a file again."""
        self._step = step
        self._execution = step.execution
        self._folder = f"instances/{step.execution.instance.key}"
        self._parts_folder = parts_folder(step.execution, step.name)
        self._owner = {
            "instance_id": step.execution.instance_id,
            "replay_number": step.execution.replay_number,
            "step": step.name,
        }
        self._joined: set[str] = set()
        self.forget_names()

    def file(self, name: str) -> "StepOutput":
        self._requested[checked_name(name)] = None
        return StepOutput(self, name)

    @property
    def requested(self) -> list[str]:
        """The names that the job has asked for, but not to read them, since `forget_names`."""
        return list(self._requested)

    def forget_names(self) -> None:
        self._requested: dict[str, None] = {}
        self._first_names: dict[str, str] = {}

    def keep_names(self, first: Sequence[str]) -> None:
        """Let each name that is new stand for one that is no longer asked for, in their order."""
        new = [name for name in self._requested if name not in first]
        gone = [name for name in first if name not in self._requested]
        self._first_names = dict(zip(new, gone, strict=True)) if len(new) == len(gone) else {}

    def name_for(self, requested: str) -> str:
        return self._first_names.get(requested, requested)

    def names_of_parts(self, partition_number: int) -> list[str]:
        parts = self._parts().filter(partition_number=partition_number)
        return list(parts.values("name").annotate(first=Min("id")).order_by("first").values_list("name", flat=True))

    def add_part(self, name: str, content: IO[bytes] | None, records: int = 0, summary: Any = None) -> None:
        part = OutputPart(**self._owner, partition_number=self._step.partition_number, name=name)
        if content:
            file = storage.store(self._parts_folder, name, content)
            part.path, part.size, part.sha256 = file.path, file.size, file.sha256
        part.records, part.summary = records, summary
        part.save()

    def records_held(self, name: str) -> int:
        parts = self._parts().filter(name=name, partition_number=self._step.partition_number)
        return int(parts.aggregate(records=Sum("records", default=0))["records"])

    def join(self, name: str, assemble: Callable[[Sequence[Part], BinaryIO], None]) -> None:
        if self._step.partition_number:
            self.add_part(name, None, summary={})  # The step itself joins the parts of all its partitions.
        elif name not in self._joined:
            self._joined.add(name)
            rows = self._parts().filter(name=name).exclude(path="").order_by("partition_number", "id")
            entries: Any = rows.values("name", "path", "size", "sha256", "summary")
            if len({entry["summary"] is None for entry in entries}) > 1:
                raise DefinitionError(f"{name} is written by a writer and by append(). Give each a file of its own.")
            parts = [Part(partial(storage.read_verified, entry), entry["summary"]) for entry in entries]
            with storage.explaining_full_disk(name), storage.scratch_file() as whole:
                assemble(parts, whole)
                whole.flush()
                self._finish(name, whole)

    def write(self, name: str, content: IO[bytes]) -> None:
        if self.is_under_way:
            own = {"step": self._step.name, "partition_number": self._step.partition_number, "out_of_date": False}
            if self._published(self._published_name(name)).filter(**own).exists():
                raise _written_twice(name)
        self._finish(name, content)

    def input_file(self, name: str) -> InputFile:
        self._requested.pop(name, None)
        output = self._published(name).first()
        if output is None:
            raise JobError(
                f"No step has published {name}. An output is there once the step that writes it has completed."
            )
        return arguments.input_file(arguments.encode_file(output.file), verify=True)

    def first_partition_of_each_file(self) -> list[int]:
        firsts = self._parts().filter(summary__isnull=False).values("name").annotate(first=Min("partition_number"))
        return sorted(set(firsts.values_list("first", flat=True)))

    def save(self) -> None:
        """Store what was appended, and show the finished files. The transaction must go on to check the claim."""
        self._save_appended()
        self._publish()

    def _save_appended(self) -> None:
        for name, content in self.unsaved.appended():
            self.add_part(name, content)

    def _publish(self) -> None:
        for name, file in self.unsaved.finished.items():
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

    def complete(self) -> None:
        """Publish all that the step has made. No part may be left out of its file."""
        if self._step.partition_number:
            self.save()
            return
        self._save_appended()
        left = self._parts().exclude(path="").exclude(name__in=self._joined)
        for name, records in left.values_list("name").annotate(Sum("records")).order_by("name"):
            if records:
                raise EngineError(
                    f"{records:,} records were written to {name}, but the step no longer has a writer for it. "
                    "Put that writer back and restart, or abandon this run.",
                    cause="Written records are in no file",
                )
            self.join(name, lambda parts, file: file.writelines(part.read() for part in parts))
        self._publish()
        drop_parts(self._execution, self._step.name)

    def _finish(self, name: str, content: IO[bytes]) -> None:
        name = self._published_name(name)
        if name in self.unsaved.finished:
            raise _written_twice(name)
        self.unsaved.finished[name] = storage.store(f"{self._folder}/outputs", name, content)

    def _published_name(self, name: str) -> str:
        path = PurePosixPath(name)
        return (
            f"{path.stem}.replay-{self._execution.replay_number}{path.suffix}"
            if self._step.kind == StepKind.REPLAY
            else name
        )

    def _published(self, name: str) -> QuerySet[Output]:
        return Output.objects.select_related("file").filter(instance=self._execution.instance_id, name=name)

    def _parts(self) -> QuerySet[OutputPart]:
        return OutputPart.objects.filter(**self._owner)

    def _withdraw(self, name: str) -> None:
        """Make way for a new version of a file, but never for another step's or partition's."""
        old = self._published(name).first()
        if old is None:
            return
        if (old.step, old.partition_number) != (self._step.name, self._step.partition_number):
            raise DefinitionError(f"The step {old.step} has already published {name}. Give each file its own name.")
        old.delete()
        old.file.delete()
        # A later step's checkpoint may lie in it. Then it stays until the instance is pruned.
        steps = StepExecution.objects.filter(execution__instance=self._execution.instance_id)
        if not steps.filter(spec__files__contains=[{"path": old.file.path}]).exists():
            transaction.on_commit(partial(storage.delete, [old.file.path]), robust=True)


@dataclass(frozen=True, slots=True)
class StepOutput:
    outputs: Outputs
    requested: str

    @property
    def name(self) -> str:
        return self.outputs.name_for(self.requested)

    def add_part(self, data: bytes, records: int, summary: Any) -> None:
        self.outputs.add_part(self.name, io.BytesIO(data), records, summary)

    def records_held(self) -> int:
        return self.outputs.records_held(self.name)

    def publish(self, assemble: Callable[[Sequence[Part], BinaryIO], None]) -> None:
        self.outputs.join(self.name, assemble)

    def write(self, content: bytes | str) -> None:
        self.outputs.write(self.name, io.BytesIO(_bytes(content)))

    def append(self, content: bytes | str) -> None:
        self.outputs.unsaved.append(self.name, _bytes(content))

    def as_input(self) -> InputFile:
        return self.outputs.input_file(self.requested)

    def open(self) -> BinaryIO:
        return self.as_input().open()


def parts_folder(execution: JobExecution, step: str) -> str:
    return f"instances/{execution.instance.key}/parts/{execution.replay_number}-{step}"


def drop_parts(execution: JobExecution, step: str) -> None:
    """Forget a step's parts, and delete them along with those of chunks that were rolled back."""
    OutputPart.objects.filter(instance=execution.instance_id, replay_number=execution.replay_number, step=step).delete()
    transaction.on_commit(partial(storage.delete_folder, parts_folder(execution, step)), robust=True)


def checked_name(name: str) -> str:
    if name.strip(". ") == "" or len(name) > 200 or not name.isprintable() or {"/", "\\"} & set(name):
        raise DefinitionError(
            f"{name!r} cannot name an output. Use a file name of up to 200 characters, with no folder."
        )
    return name


def _bytes(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _written_twice(name: str) -> DefinitionError:
    return DefinitionError(
        f"The step has already written {name}, and write() would replace all of that. "
        f'To build a file piece by piece, call self.output("{name}").append(...) instead.'
    )
