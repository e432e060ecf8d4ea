"""Cuts an XML document into its records as the bytes come, expanding no entity and fetching nothing.

The parser is expat, since lxml gives wrong lines: past line 65,535, for a tag of several lines, and where lines end
in CR. lxml also refuses a namespace prefix that is not declared, as in the text of a skipped record.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from jobs.definition.errors import BadFile
from jobs.records import limits
from jobs.records.nested import MAX_DEPTH, MAX_VALUES

LONG_TAG = 64 * 1024
BLOCKS_FOR_LONG_TAG = 16
"""expat scans an unfinished tag from its start each time that it is fed, so a long one gets more at once."""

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


class RecordParser:
    """Within a record, expat calls the tree builder directly, and the limits are checked on the tree."""

    def __init__(self, file: str, tag: str | None, encoding: str | None) -> None:
        self.file = file
        self.tag = local_name(tag) if tag else None
        self.others: Counter[str] = Counter()
        """The first few names of elements and attributes outside the records."""
        self.bytes_fed = 0
        self._found: list[Found] = []
        self._parser = parser = expat.ParserCreate(encoding, intern=None)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_outside, self._end_outside
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.NotStandaloneHandler = self._note_outside_dtd
        self._outside_dtd = False
        self._depth_outside = 0
        self._record: Element | None = None

    def records(self, blocks: Iterator[bytes]) -> Iterator[Found]:
        """A fault is raised only after the records that come before it."""
        unfinished = 0
        while True:
            data = b"".join(islice(blocks, BLOCKS_FOR_LONG_TAG if unfinished > LONG_TAG else 1))
            try:
                self._feed(data)
                unfinished = self._check_unfinished() if data else 0
            except BadFile:
                yield from self._found
                raise
            yield from self._found
            self._found.clear()
            if not data:
                return

    def _feed(self, data: bytes) -> None:
        """No bytes mean the end."""
        self.bytes_fed += len(data)
        try:
            self._parser.Parse(data, not data)
        except expat.ExpatError as error:
            raise self._broken(error) from None
        except (LookupError, ValueError):
            problem = "XML cannot be read in this encoding. Save it as UTF-8, or set the file's encoding option."
            raise BadFile(self.file, problem, cause="Wrong encoding", read_option="encoding") from None

    def _check_unfinished(self) -> int:
        """Return how many bytes have come of a record, a comment or a tag that has yet to end."""
        line, start = self._place() if self._record is None else self._record_start
        size = self.bytes_fed - start
        if size > limits.RECORD_SIZE:
            raise limits.record_too_large(self.file, line)
        if self._record is not None:
            self._check_limits(self._record, size)
        return size

    def _place(self) -> tuple[int, int]:
        return self._parser.CurrentLineNumber, self._parser.CurrentByteIndex

    def _start_outside(self, name: str, attributes: dict[str, str]) -> None:
        local = local_name(name)
        if local == self.tag or (self.tag is None and self._depth_outside):
            self._start_record(name, attributes)
            return
        self._depth_outside += 1
        if self._depth_outside > MAX_DEPTH:
            self._refuse_depth()
        if len(self.others) < 100:
            self.others.update([local, *attributes])

    def _end_outside(self, name: str) -> None:
        self._depth_outside -= 1

    def _start_record(self, name: str, attributes: dict[str, str]) -> None:
        parser, self._builder = self._parser, TreeBuilder()
        self._record_start = self._place()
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
        self._found.append(Found(record, line, start, size))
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
        raise BadFile(self.file, problem, line=self._parser.CurrentLineNumber, cause="XML entities")

    def _refuse_depth(self) -> NoReturn:
        problem = f"Its elements are nested deeper than the limit of {MAX_DEPTH}. Correct the file."
        raise BadFile(self.file, problem, line=self._parser.CurrentLineNumber, cause="Nested too deeply")

    def _broken(self, error: expat.ExpatError) -> BadFile:
        if error.code in CUT_SHORT:
            problem = "The XML stops before it is complete. The file is cut short: get a complete copy of it."
            return BadFile(self.file, problem, line=error.lineno, cause="Truncated or damaged file")
        problem = (
            f"This is not valid XML: {expat.ErrorString(error.code)}. "
            "Correct the file or, if the line looks right, set the file's encoding option."
        )
        return BadFile(self.file, problem, line=error.lineno, cause="Not valid XML", read_option="encoding")
