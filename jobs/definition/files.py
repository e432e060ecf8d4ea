"""The files that a job reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

from jobs.definition.read_options import ReadOptions


@dataclass(frozen=True, slots=True)
class InputFile:
    """`open()` gives its bytes, seekable. A step reads a stored copy, which is the same on every worker."""

    name: str
    size: int
    open: Callable[[], BinaryIO] = field(repr=False, compare=False)
    sha256: str = ""
    options: ReadOptions = field(default_factory=ReadOptions)
    stored_at: str = field(default="", repr=False, compare=False)
    """Its path in storage. Empty until it has been copied there."""
    origin: str = field(default="", repr=False, compare=False)
    """The path that it was made from."""

    @classmethod
    def at(cls, path: str | Path, options: ReadOptions | None = None) -> Self:
        """A file on this machine that is not a parameter. The step that reads it stores a copy as it starts."""
        path = Path(path)
        size = path.stat().st_size if path.exists() else 0  # Another worker may have stored it already.
        return cls(path.name, size, lambda: path.open("rb"), options=options or ReadOptions(), origin=str(path))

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
