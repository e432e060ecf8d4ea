"""A text file's lines, with a look ahead and a position to come back to."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from jobs.files.reading.source import BLOCK, FileText, line_ends
from jobs.records import limits

LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
BYTE_ORDER_MARK = "\ufeff"
END_OF_FILE = "\x1a"
"""Ctrl-Z, which DOS programs and mainframe transfers put after the last line."""


def split_lines(text: str) -> list[str]:
    """The lines as an editor shows them, each with its end."""
    lines = text.splitlines(keepends=True)
    # splitlines is quick, but also breaks at form feeds and the like.
    as_expected = len(lines) == line_ends(text) + (not text.endswith(("\r", "\n")))
    return lines if as_expected else LINE.findall(text)


class Block(NamedTuple):
    place: str
    first_line: int
    next_line: int
    size: int
    progress: tuple[float, float]


class Lines:
    """With `hold_last`, the last line that is not blank is kept out of the others, and is `last` at the end."""

    def __init__(self, text: FileText, *, hold_last: bool = False) -> None:
        self.text = text
        self.hold_last = hold_last
        self.has_marks = False
        """Whether a byte-order mark has been met past the start, as where files were joined end to end."""
        self._start("0", 1)

    def _start(self, place: str, line: int) -> None:
        self.number = line
        """The number of the next line."""
        self._buffer: list[str] = []
        self._index = 0
        self._held: list[str] = []
        self._blocks = deque([Block(place, line, line, 0, (0.0, self.text.source.progress() if line > 1 else 0.0))])

    def peek(self, count: int) -> list[str]:
        """The next lines. There are fewer at the end of the file, or if they are very long."""
        self._current_block()
        ahead = sum(block.size for block in self._blocks) - self._blocks[0].size
        while len(self._buffer) - self._index < count:
            if (ahead > limits.BATCH_SIZE and self._index < len(self._buffer)) or not self._fill():
                break
            ahead += self._blocks[-1].size
        return self._buffer[self._index : self._index + count]

    def ahead(self) -> Iterator[str]:
        """The lines to come, without passing them."""
        offset = 0
        while self._index + offset < len(self._buffer) or self._fill():
            if self._index + offset < len(self._buffer):
                yield self._buffer[self._index + offset]
                offset += 1

    def pop(self) -> str:
        """Pass the next line and return it. It is empty at the end."""
        while self._index == len(self._buffer):
            if not self._fill():
                return ""
        self._index += 1
        self.number += 1
        return self._buffer[self._index - 1]

    def skip(self, count: int) -> None:
        """Pass lines that have been looked at."""
        self._index += count
        self.number += count

    @property
    def last(self) -> str:
        return self._held[0] if self._held else ""

    @property
    def held(self) -> int:
        """How many lines `last` and the blank ones after it are."""
        return len(self._held)

    def position(self) -> Any:
        block = self._current_block()
        return [block.place, block.first_line, self.number]

    def seek(self, position: Any) -> None:
        place, first_line, line = position
        self.text.seek(place)
        self._start(place, first_line)
        while self.number < line and self.pop():
            pass

    def progress(self) -> float:
        block = self._current_block()
        before, after = block.progress
        return before + (after - before) * (self.number - block.first_line) / (block.next_line - block.first_line or 1)

    def _current_block(self) -> Block:
        while len(self._blocks) > 1 and self._blocks[1].first_line <= self.number:
            self._blocks.popleft()
        return self._blocks[0]

    def _fill(self) -> bool:
        previous, place = self._blocks[-1], self.text.tell()
        if not (text := self.text.read(previous.next_line, size=BLOCK, whole_lines=True).removesuffix(END_OF_FILE)):
            return False
        lines = split_lines(text)
        self.has_marks = self.has_marks or BYTE_ORDER_MARK in text
        progress = (previous.progress[1], self.text.source.progress())
        self._blocks.append(Block(place, previous.next_line, previous.next_line + len(lines), len(text), progress))
        self._current_block()
        del self._buffer[: self._index]
        self._index = 0
        self._buffer += self._all_but_last(lines) if self.hold_last else lines
        return True

    def _all_but_last(self, lines: list[str]) -> list[str]:
        last = next((index for index in reversed(range(len(lines))) if not lines[index].isspace()), None)
        if last is not None:
            passed, self._held = self._held + lines[:last], lines[last:]
            return passed
        if not self._held:
            return lines
        if sum(block.size for block in self._blocks) > 2 * limits.RECORD_SIZE + limits.BATCH_SIZE:
            raise limits.record_too_large(self.text.source.name, self.number)
        self._held += lines
        return []
