"""Cuts an XML document into its records as the bytes come, expanding no entity and fetching nothing."""

import re
from collections import Counter, deque
from itertools import chain
from typing import NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from jobs.definition.errors import BadFile
from jobs.readers import limits
from jobs.records.nested import MAX_DEPTH, MAX_VALUES

_KNOWN = rb"&(?:#|(?:amp|lt|gt|quot|apos);)"
PLAIN_TAG = re.compile(rb"""<(?:[^>"']|"(?:[^"&]|%s)*+"|'(?:[^'&]|%s)*+')*+>""" % (_KNOWN, _KNOWN))
"""A start tag with no entity in it but XML's own."""
CUT_SHORT = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


def local_name(name: str) -> str:
    """Without its namespace prefix."""
    return name.rpartition(":")[2]


class Found(NamedTuple):
    element: Element
    line: int
    offset: int
    size: int
    beside_first: bool
    """Whether it has the same parent as the first record."""


class RecordParser:
    """Within a record, expat calls the tree builder directly, and the limits are checked on the tree."""

    def __init__(self, file: str, tag: str | None, encoding: str | None) -> None:
        self.file = file
        self.tag = local_name(tag) if tag else None
        self.found: deque[Found] = deque()
        self.others: Counter[str] = Counter()
        """The first few names of elements and attributes outside the records."""
        self.ended = False
        self.pending = 0
        """How many bytes of an unfinished record or tag have come."""
        self._fault: BadFile | None = None
        self._parser = parser = expat.ParserCreate(encoding, intern=None)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_outside, self._end_outside
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.NotStandaloneHandler = self._note_outside_dtd
        self._outside_dtd = False
        self._parents: list[object] = []
        self._first_parent: object = None
        self._record: Element | None = None
        self._fed = self._bytes_jumped = self._lines_jumped = 0
        self._landing: int | None = None

    def feed(self, data: bytes) -> None:
        """Parse some more. No bytes mean the end. A fault is raised once the records before it have been taken."""
        try:
            if not self._fault:
                self._parse(data)
        except BadFile as error:
            self._fault = error
        if self._fault and not self.found:
            raise self._fault

    def jump(self, length: int, line: int) -> None:
        """The next bytes start a record on `line`, and come after `length` bytes that the parser never sees."""
        self._bytes_jumped, self._landing = length, line

    @property
    def _line(self) -> int:
        return self._parser.CurrentLineNumber + self._lines_jumped

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.Parse(data, not data)
        except expat.ExpatError as error:
            raise self._broken(error) from None
        except (LookupError, ValueError):
            problem = "XML cannot be read in this encoding. Save it as UTF-8, or set the file's encoding option."
            raise BadFile(self.file, problem, cause="Wrong encoding") from None
        self.ended = not data
        self._fed += len(data)
        # Outside a record, what the parser holds is a comment or a tag that has yet to end.
        line, start = (self._line, self._parser.CurrentByteIndex) if self._record is None else self._record_start
        self.pending = self._fed - start
        if data and self.pending > limits.RECORD_SIZE:
            raise limits.record_too_large(self.file, line)
        if self._record is not None:
            self._check_limits(self._record, self.pending)

    def _start_outside(self, name: str, attributes: dict[str, str]) -> None:
        local = local_name(name)
        if local == self.tag or (self.tag is None and self._parents):
            self._start_record(name, attributes)
            return
        self._parents.append(object())
        if len(self._parents) > MAX_DEPTH:
            self._refuse_depth()
        if len(self.others) < 100:
            self.others.update([local, *attributes])

    def _end_outside(self, name: str) -> None:
        self._parents.pop()

    def _start_record(self, name: str, attributes: dict[str, str]) -> None:
        parser, self._builder = self._parser, TreeBuilder()
        if self._landing is not None:
            self._lines_jumped, self._landing = self._landing - parser.CurrentLineNumber, None
        self._record_start = (self._line, parser.CurrentByteIndex)
        parser.StartElementHandler = start = self._start_warily if self._outside_dtd else self._builder.start
        parser.EndElementHandler, parser.CharacterDataHandler = self._end, self._builder.data
        self._record = start(name, attributes)

    def _start_warily(self, name: str, attributes: dict[str, str]) -> Element:
        """Where a DTD lies outside the file, expat drops an unknown entity from an attribute without a word."""
        if attributes and not PLAIN_TAG.match((self._parser.GetInputContext() or b"").replace(b"\0", b"")):
            self._refuse_entity()
        return self._builder.start(name, attributes)

    def _end(self, name: str) -> None:
        if self._builder.end(name) is self._record:
            self._end_record(self._record)

    def _end_record(self, record: Element) -> None:
        parser, (line, start) = self._parser, self._record_start
        size = parser.CurrentByteIndex - start
        self._check_limits(record, size)
        parent = self._parents[-1] if self._parents else self
        self._first_parent = self._first_parent or parent
        self.found.append(Found(record, line, start + self._bytes_jumped, size, parent is self._first_parent))
        parser.StartElementHandler, parser.EndElementHandler = self._start_outside, self._end_outside
        parser.CharacterDataHandler = self._record = None

    def _check_limits(self, record: Element, size: int) -> None:
        if size > MAX_VALUES and sum(1 + len(each.keys()) for each in record.iter()) > MAX_VALUES:
            raise limits.record_too_large(self.file, self._record_start[0])
        parents, depth = [record], 1
        while size > len("<a>") * MAX_DEPTH and (parents := list(filter(len, chain.from_iterable(parents)))):
            if (depth := depth + 1) >= MAX_DEPTH:
                self._refuse_depth()

    def _note_outside_dtd(self) -> int:
        self._outside_dtd = True
        return 1

    def _refuse_entity(self, *details: object) -> NoReturn:
        problem = "It declares or uses entities, which are never expanded. Export it with their text written out."
        raise BadFile(self.file, problem, line=self._line, cause="XML entities")

    def _refuse_depth(self) -> NoReturn:
        problem = f"Its elements are nested deeper than the limit of {MAX_DEPTH}. Correct the file."
        raise BadFile(self.file, problem, line=self._line, cause="Nested too deeply")

    def _broken(self, error: expat.ExpatError) -> BadFile:
        line = error.lineno + self._lines_jumped
        if error.code in CUT_SHORT:
            problem = "The XML stops before it is complete. The file is cut short: get a complete copy of it."
            return BadFile(self.file, problem, line=line, cause="Truncated or damaged file")
        problem = (
            f"This is not valid XML: {expat.ErrorString(error.code)}. "
            "Correct the file or, if the line looks right, set the file's encoding option."
        )
        return BadFile(self.file, problem, line=line, cause="Not valid XML")
