"""Steps through a JSON document that may be larger than memory.

The json module parses each value. ijson would give no record's line or text, and msgspec needs the whole document.
"""

import json
import re
from typing import Any

from jobs.definition.errors import BadFile
from jobs.files.reading.source import BLOCK, FileText, line_ends
from jobs.records import limits
from jobs.records.kinds import BadValue
from jobs.records.nested import DECODER, MAX_DEPTH, MAX_VALUES, has_too_many_values
from jobs.records.text import quoted

NUMBER_TAIL = re.compile(r"\.?|[eE][-+]?")
FILLED = re.compile(r"[^ \t\r\n]")
# It only finds where a value ends. What is wrong within a well-formed one is the fault of that record alone.
FRAMER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)


class Scanner:
    """A window on JSON text that holds at least the value at hand."""

    def __init__(self, text: FileText) -> None:
        self.text = text
        self._line: int
        self.seek(["0", 0, 1, False])

    def seek(self, position: Any) -> None:
        place, offset, self._line, self._after_cr = position
        self.text.seek(place)
        self.mark = (place, 0, 0.0)
        """The last block read: its place in the file, where it starts in the window, and the progress before it."""
        self.window, self.index, self._counted = "", 0, 0
        self._read_more(max(offset, BLOCK))
        self.index = self._counted = offset

    @property
    def line(self) -> int:
        if passed := self.window[self._counted : self.index]:
            self._line += line_ends(passed) - (self._after_cr and passed[0] == "\n")
            self._counted, self._after_cr = self.index, passed[-1] == "\r"
        return self._line

    def position(self) -> Any:
        place, start, _ = self.mark
        return [place, self.index - start, self.line, self._after_cr]

    def progress(self) -> float:
        _, start, before = self.mark
        return before + (self.text.source.progress() - before) * (self.index - start) / (len(self.window) - start or 1)

    def peek(self) -> str:
        """Pass any space, and give the next character. It is empty at the end."""
        while not (found := FILLED.search(self.window, self.index)):
            self.index = len(self.window)
            if not self._read_more(BLOCK):
                return ""
        self.index = found.start()
        return found[0]

    def expect(self, character: str) -> None:
        if self.peek() != character:
            raise self.broken(f'"{character}"')
        self.index += 1

    def value(self) -> str:
        self.peek()
        while (end := self._end_of_value()) is None:
            pass
        return self._pass(end)

    def record(self) -> tuple[str, Any]:
        """The text of the value at hand and, if one try can parse it as an object, that object. Otherwise None."""
        try:
            if self.window.startswith("{", self.index) and len(self.window) <= MAX_VALUES:
                parsed, end = DECODER.raw_decode(self.window, self.index)
                return self._pass(end), parsed
        except (BadValue, ValueError, ArithmeticError, RecursionError):
            pass
        return self.value(), None

    def broken(self, expected: str) -> BadFile:
        if self.index >= len(self.window.rstrip()):
            problem = "The JSON stops before it is complete. The file is cut short: get a complete copy of it."
            return BadFile(self.text.source.name, problem, line=self.line, cause="Truncated or damaged file")
        found = quoted(self.window[self.index : self.index + 21], 20)
        problem = (
            f"This is not valid JSON. {expected} should stand in place of {found}. "
            "Correct the file, or get a complete copy."
        )
        return BadFile(self.text.source.name, problem, line=self.line, cause="Not valid JSON")

    def _end_of_value(self) -> int | None:
        """None if more had to be read first."""
        held = len(self.window) - self.index
        try:
            end = FRAMER.raw_decode(self.window, self.index)[1]
        except json.JSONDecodeError as error:
            may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self.window) - 16
            if may_go_on and (held > limits.RECORD_SIZE or has_too_many_values(self.window[self.index :])):
                raise limits.record_too_large(self.text.source.name, self.line) from None
            if may_go_on and self._read_more(min(max(held, BLOCK), limits.RECORD_SIZE + BLOCK - held)):
                return None
            self._pass(len(self.window) if error.msg.startswith("Unterminated") else error.pos)
            raise self.broken("Something else") from None
        except RecursionError:
            problem = f"A value is nested deeper than the limit of {MAX_DEPTH}. Correct the file."
            raise BadFile(self.text.source.name, problem, line=self.line, cause="Nested too deeply") from None
        # A number that reaches the window's edge may have more digits, or an exponent, beyond it.
        open_ended = (
            self.window[end - 1].isdigit() and NUMBER_TAIL.fullmatch(self.window, end) and held <= limits.RECORD_SIZE
        )
        return None if open_ended and self._read_more(max(held, BLOCK)) else end

    def _pass(self, end: int) -> str:
        passed, self.index = self.window[self.index : end], end
        return passed

    def _read_more(self, size: int) -> bool:
        kept, place, before = self.window[self.index :], self.text.tell(), self.text.source.progress()
        if more := self.text.read(self.line + line_ends(kept), size=size):
            self.window, self.index, self._counted = kept + more, 0, 0
            self.mark = (place, len(kept), before if place != "0" else 0.0)
        return bool(more)
