"""The files that a job takes as parameters."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, Self


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read a file, where the operator had to say. None leaves it to the job, and then to the reader."""

    encoding: str | None = None
    delimiter: str | None = None
    date_order: Literal["DMY", "MDY"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    sheet: str | None = None


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file as it was at launch. `open()` gives its bytes, seekable, on any worker."""

    name: str
    size: int
    open: Callable[[], BinaryIO] = field(repr=False, compare=False)
    sha256: str = ""
    options: ReadOptions = ReadOptions()

    @classmethod
    def at(cls, path: str | Path, options: ReadOptions | None = None) -> Self:
        """A file on this machine that is not a parameter, such as one that an earlier step fetched."""
        path = Path(path)
        return cls(path.name, path.stat().st_size, lambda: path.open("rb"), options=options or ReadOptions())

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class InputFolder:
    """The files that a folder or a glob held at launch, in name order."""

    name: str
    files: Sequence[InputFile]

    def __iter__(self) -> Iterator[InputFile]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __str__(self) -> str:
        return self.name
