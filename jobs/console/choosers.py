"""The ways to give a file: upload it, take a sample or an earlier run's, or pick it from the input folders."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jobs import conf
from jobs.console import formats
from jobs.console.pages import Request
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.models import StoredFile
from jobs.models.text import storable
from jobs.operations.access import Actor
from jobs.operations.inputs import files
from jobs.parameters import arguments

UPLOADS = re.compile(rf"{files.UPLOAD}:[0-9]{{1,18}}( {files.UPLOAD}:[0-9]{{1,18}})*")
EARLIER = re.compile(rf"{files.EXECUTION}:([0-9]{{1,18}})")
MOST_SUGGESTIONS = 200


class Choice(NamedTuple):
    text: str
    label: str
    note: str
    size: int | None = None


@dataclass(frozen=True, slots=True)
class Chooser:
    actor: Actor
    parameter: Parameter
    text: str
    """A reference such as `upload:7`, several uploads with spaces between them, a path, or nothing."""
    kept: Any = None
    """In a restart, the stored value that stays if nothing is chosen."""

    @property
    def value(self) -> str | list[str]:
        return self.text.split() if UPLOADS.fullmatch(self.text) else self.text

    @property
    def takes_many(self) -> bool:
        return self.parameter.kind == ParameterKind.FOLDER

    @property
    def path(self) -> str:
        is_reference = UPLOADS.fullmatch(self.text) or EARLIER.fullmatch(self.text)
        return "" if is_reference or self.text.partition(":")[0] == files.SAMPLE else self.text

    @property
    def has_folders(self) -> bool:
        return bool(conf.input_dirs())

    def choices(self) -> Iterator[Choice]:
        if self.kept:
            yield _stored_choice("", self.kept, "as before")
        elif not self.parameter.required:
            yield Choice("", "None", "")
        if UPLOADS.fullmatch(self.text):
            numbers = [each.partition(":")[2] for each in self.text.split()]
            if uploads := list(StoredFile.objects.filter(pk__in=numbers, uploaded_by=self.actor.name)):
                label = uploads[0].name if len(uploads) == 1 else formats.counted(len(uploads), "file")
                yield Choice(self.text, label, "uploaded", sum(each.size for each in uploads))
        elif earlier := EARLIER.fullmatch(self.text):
            stored = self.actor.execution(int(earlier[1])).parameters.get(self.parameter.name)
            if arguments.files_in(stored):
                yield _stored_choice(self.text, stored, f"as in #{earlier[1]}")
        for position, (label, path) in enumerate(self.parameter.samples.items()):
            texts = [f"{files.SAMPLE}:{label}", f"{files.SAMPLE}:{path.name}", *[files.SAMPLE][: position == 0]]
            yield Choice(self.text if self.text in texts else texts[0], label, "sample")

    def suggestions(self) -> list[str]:
        """Some of what the input folders hold, to pick from. Any other path inside them can be typed."""
        found = (path for folder in conf.input_dirs() for path in self._inside(folder))
        return sorted(storable(str(path)) for path in islice(found, MOST_SUGGESTIONS))

    def _inside(self, folder: Path) -> Iterator[Path]:
        if self.takes_many:
            yield folder
        for pattern in ("[!.]*", "[!.]*/[!.]*"):
            for path in islice(folder.glob(pattern), 5 * MOST_SUGGESTIONS):
                if path.is_dir() == self.takes_many and path.resolve().is_relative_to(folder):
                    yield path


def posted_text(request: Request, name: str) -> str:
    """What the form says of a file. One that came with it is stored, so that it outlasts a mistake elsewhere."""
    if uploads := request.FILES.getlist(f"{name}:upload"):
        return " ".join(files.upload(request.actor, upload) for upload in uploads)
    return request.POST.get(f"{name}:path", "").strip() or request.POST.get(name, "")


def _stored_choice(text: str, stored: Any, note: str) -> Choice:
    return Choice(text, arguments.as_text(stored), note, sum(file["size"] for file in arguments.files_in(stored)))
