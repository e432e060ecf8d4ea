"""JSON Lines, and a JSON array of any length."""

import re
from typing import Any, Unpack

from jobs.connectors.json.scanner import FRAMER, Scanner
from jobs.definition.errors import BadFile, BadRecord
from jobs.files.reading.cursor import Cursor, Row
from jobs.files.reading.objects import CURE, split_object
from jobs.files.reading.reader import FileReader, Files, Options, fixed_options
from jobs.files.reading.source import FileText, Source, wrong_format
from jobs.files.reading.text import LineCursor
from jobs.records.kinds import BadValue
from jobs.records.nested import load_json, within_depth
from jobs.records.schema import Schema
from jobs.records.text import listing, quoted


def split_json(cursor: Cursor[Any], text: str, parsed: Any = None) -> Row:
    try:
        value = load_json(text) if parsed is None else within_depth(parsed, text)
    except BadValue as error:
        cause = f"The record {error.problem}"
        raise BadRecord(f"{cause}. {error.hint}".rstrip(), cause=cause) from None
    if not isinstance(value, dict):
        raise BadRecord("The record is not a JSON object.", cause="The record is not a JSON object")
    return split_object(cursor.schema, value, cursor.names_met)


class JsonLinesReader(FileReader):
    """One JSON object on each line."""

    def __init__(self, file: Files, record: type = dict, **options: Unpack[Options]) -> None:
        super().__init__(file, record, fixed_options(options))

    def cursor(self, source: Source) -> "JsonLinesCursor":
        return JsonLinesCursor(source, self.schema)


class JsonLinesCursor(LineCursor):
    wanted = "JSON Lines"
    has_typed_numbers = names_its_columns = True
    cure = f"Each line should be one JSON object. {CURE}"

    def __init__(self, source: Source, schema: Schema | None) -> None:
        super().__init__(source, schema)
        if re.match(r"\s*\[\s*\{", "".join(self.lines.peek(10))):
            raise wrong_format(self.name, "a JSON array", self.wanted)

    def split(self, raw: str) -> Row:
        return split_json(self, raw)


class JsonReader(FileReader):
    """An array of objects. It is the whole document, or stands under the keys of `path`, as in "data.items"."""

    def __init__(self, file: Files, record: type = dict, *, path: str = "", **options: Unpack[Options]) -> None:
        super().__init__(file, record, fixed_options(options))
        self.path = path.split(".") if path else []

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "path": ".".join(self.path)}

    def cursor(self, source: Source) -> "JsonCursor":
        return JsonCursor(source, self.schema, self.path)


class JsonCursor(Cursor[tuple[str, Any]]):
    """Walks the punctuation around the records, and leaves each value to the json module."""

    has_typed_numbers = names_its_columns = True
    cure = CURE

    def __init__(self, source: Source, schema: Schema | None, path: list[str]) -> None:
        super().__init__(source, schema)
        self.scanner = Scanner(FileText(source, "JSON"))
        self.path = path
        if not self.scanner.peek():
            raise source.empty("a JSON array")
        for key in path:
            self._enter(key)
        if self.scanner.peek() not in ("[", ""):
            found = f"{quoted('.'.join(path))} is not an array" if path else "It does not start with a JSON array"
            raise BadFile(self.name, f"{found}. {CURE}", line=self.scanner.line, cause="Wrong file format")
        self.scanner.expect("[")
        self.state = "first"

    def frame(self) -> tuple[int, tuple[str, Any], int] | None:
        if self.state != "done" and self.scanner.peek() == "]":
            self._finish()
        if self.state == "done":
            return None
        if self.state == "more":
            self.scanner.expect(",")
            self.scanner.peek()
        self.state = "more"
        line, record = self.scanner.line, self.scanner.record()
        return line, record, len(record[0])

    def split(self, raw: tuple[str, Any]) -> Row:
        return split_json(self, *raw)

    def text_of(self, raw: tuple[str, Any]) -> str:
        return raw[0]

    def split_text(self, text: str) -> Row:
        return split_json(self, text)

    def position(self) -> Any:
        return [self.state, self.scanner.position()]

    def seek(self, position: Any) -> None:
        self.state, place = position
        self.scanner.seek(place)

    def progress(self) -> float:
        return self.scanner.progress()

    def _enter(self, wanted: str) -> None:
        keys: list[str] = []
        if self.scanner.peek() == "{":
            self.scanner.expect("{")
            while self.scanner.peek() != "}":
                if keys:
                    self.scanner.expect(",")
                if (key := self._key()) == wanted:
                    return
                keys = [*keys[:20], key]
                self.scanner.value()
        if not self.scanner.peek():
            raise self.scanner.broken("An object")
        found = f" It has {listing(keys)}." if keys else ""
        problem = f"The key {quoted(wanted)}, under which the records should be, is missing.{found} {CURE}"
        raise BadFile(self.name, problem, line=self.scanner.line, cause="Wrong file format")

    def _key(self) -> str:
        if self.scanner.peek() != '"':
            raise self.scanner.broken("A key in double quotes")
        key: str = FRAMER.decode(self.scanner.value())
        self.scanner.expect(":")
        return key

    def _finish(self) -> None:
        """Read what follows the array, since only that shows the file to be whole."""
        self.scanner.expect("]")
        for entered in reversed(self.path):
            while self.scanner.peek() == ",":
                self.scanner.expect(",")
                if self._key() == entered:
                    problem = f"The key {quoted(entered)} appears twice. Put all the records in one array."
                    raise BadFile(self.name, problem, line=self.scanner.line, cause="Not valid JSON")
                self.scanner.value()
            self.scanner.expect("}")
        if self.scanner.peek():
            raise self.scanner.broken("The end of the file")
        self.state = "done"
