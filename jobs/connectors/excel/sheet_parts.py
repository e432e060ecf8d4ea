"""What calamine does not tell of a zipped workbook: how far its sheets reach, and which cells only seem empty."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from jobs.records import limits

Place = tuple[int, int]
"""A row and a column, from 0."""

PREFIX = re.compile(rb"<\w+:")
# A cell that is only formatted closes itself, and takes no room.
FILLED_CELL = re.compile(rb"""<c\s(?:[^<>]*?\s)??r\s*+=\s*+["']([A-Za-z]++)(\d{1,10}+)["'][^<>]*+(?<!/)>(?!</)""")
UNPLACED_CELL = re.compile(rb"<c(?! r=)(?:>|\s(?![^<>]*\br\s*=)[^<>]*>)")
CELL = re.compile(rb"<c[\s/>]")
ROW = re.compile(rb"""<row\b(?:[^<>]*?\br\s*=\s*["'](\d{1,10}))?""")
DOUBTFUL_RESULT = re.compile(rb"(?:f>(?<=[/:]f>)|<f\s[^<>]*+(?<=/)>)(?!<v>(?:[^<0]|0[^<]))")
REFERENCE = re.compile(r"([A-Za-z]+)(\d+)")
XLSB_ROW, XLSB_CELLS = 0, range(2, 12)


@dataclass
class HiddenFacts:
    is_ods: bool = False
    """Then calamine does not know the merged cells either."""
    without_result: defaultdict[str, list[Place]] = field(default_factory=lambda: defaultdict(list))
    merged: defaultdict[str, list[tuple[Place, Place]]] = field(default_factory=lambda: defaultdict(list))


class SheetTooLarge(Exception):
    """A sheet is held as a full rectangle, so one value in a far corner would take gigabytes."""


def inspect(archive: zipfile.ZipFile) -> HiddenFacts | None:
    """None if it is no workbook."""
    parts = {_path(member.filename): member for member in archive.infolist()}
    facts = HiddenFacts()
    if "xl/workbook.xml" in parts:
        _inspect_xlsx(archive, parts, facts)
    elif "xl/workbook.bin" in parts:
        for path, member in parts.items():
            if path.startswith("xl/worksheets/") and path.endswith(".bin"):
                _inspect_xlsb(archive.read(member))
    elif {"mimetype", "content.xml"} <= parts.keys() and b"spreadsheet" in archive.read(parts["mimetype"]):
        with archive.open(parts["content.xml"]) as content:
            _inspect_ods(content, facts)
        facts.is_ods = True
    else:
        return None
    return facts


def _path(name: str) -> str:
    return name.replace("\\", "/").lower().lstrip("/")


def _check_area(area: int) -> None:
    if area > limits.SHEET_CELLS:
        raise SheetTooLarge


def _elements(part: IO[bytes], *names: str) -> Iterator[Any]:
    """Each is dropped once it has been looked at."""
    from lxml import etree

    try:
        for _, element in etree.iterparse(part, tag=[f"{{*}}{name}" for name in names], resolve_entities=False):
            yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise ValueError(error) from None


def _attributes(element: Any) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _inspect_xlsx(archive: zipfile.ZipFile, parts: dict[str, zipfile.ZipInfo], facts: HiddenFacts) -> None:
    doubtful = set()
    for member in archive.infolist():
        with archive.open(member) as part:
            for block, area in _areas(part):
                _check_area(area)
                if (b"<f>" in block or b"<f " in block) and DOUBTFUL_RESULT.search(block):
                    doubtful.add(_path(member.filename))
    if not doubtful:
        return
    with archive.open(parts["xl/_rels/workbook.xml.rels"]) as part:
        targets = {each.get("Id"): _path(each.get("Target", "")) for each in _elements(part, "Relationship")}
    with archive.open(parts["xl/workbook.xml"]) as part:
        settings = list(map(_attributes, _elements(part, "sheet", "calcPr")))
    # A program that cannot work formulas out may save 0 for each, and ask the spreadsheet to do it.
    zero_is_none = any(each.get("fullCalcOnLoad") in ("1", "true") for each in settings)
    for sheet in settings:
        if (path := "xl/" + targets.get(sheet.get("id"), "").removeprefix("xl/")) in doubtful:
            with archive.open(parts[path]) as part:
                facts.without_result[sheet["name"]] += _without_result(part, zero_is_none=zero_is_none)


def _without_result(part: IO[bytes], *, zero_is_none: bool) -> Iterator[Place]:
    line = width = 0
    for row in _elements(part, "row"):
        line, column = int(row.get("r", line + 1)), 0
        for cell in row.iterfind("{*}c"):
            found = REFERENCE.fullmatch(cell.get("r", ""))
            column = _column_number(found[1].encode()) if found else column + 1
            if len(cell) and cell.find("{*}f") is not None:
                result = cell.findtext("{*}v")
                is_text = result is not None and cell.get("t") == "str"
                if not (result or is_text or cell.get("t") == "inlineStr") or (zero_is_none and result == "0"):
                    width = max(width, column)
                    _check_area(line * width)
                    yield line - 1, column - 1


def _inspect_ods(content: IO[bytes], facts: HiddenFacts) -> None:
    """Rows and cells that are alike are stored once, with a count."""
    sheet, line, width = None, 0, 0
    for row in _elements(content, "table-row"):
        name = _attributes(next(row.iterancestors("{*}table"), row)).get("name", "")
        if name != sheet:
            sheet, line, width = name, 0, 0
        height, column = int(_attributes(row).get("number-rows-repeated", 1)), 0
        for cell in row.iterchildren("{*}table-cell", "{*}covered-table-cell"):
            said = _attributes(cell)
            start, column = column, column + int(said.get("number-columns-repeated", 1))
            if len(cell) or "value-type" in said or "formula" in said:
                width = max(width, column)
                _check_area((line + height) * width)
            if "formula" in said and not (len(cell) or "value-type" in said):
                facts.without_result[name].append((line, start))
            if (span := int(said.get("number-rows-spanned", 1))) > 1:
                facts.merged[name].append(((line, start), (line + span - 1, start)))
        line += height


def _inspect_xlsb(data: bytes) -> None:
    """Each record has its type, its length and its content. That of a row or a cell starts with its number."""
    at = row = height = width = 0
    while at < len(data):
        kind, at = _variable_number(data, at)
        length, at = _variable_number(data, at)
        number = int.from_bytes(data[at : at + 4], "little") + 1
        if kind == XLSB_ROW:
            row = number
        elif kind in XLSB_CELLS and (row > height or number > width):
            height, width = max(height, row), max(width, number)
            _check_area(height * width)
        at += length


def _variable_number(data: bytes, at: int) -> tuple[int, int]:
    """Seven bits to a byte. Return it, and where it ends."""
    number = 0
    for shift, byte in enumerate(data[at : at + 4]):
        number |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return number, at + shift + 1
    raise ValueError("A record is cut short.")


def _areas(part: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each block of a sheet, and the rectangle that the values span by then."""
    rows = columns = row = 0
    for block in _blocks(part):
        if cells := FILLED_CELL.findall(block):
            letters, numbers = zip(*cells, strict=True)
            rows = max(rows, *map(int, set(numbers)))
            columns = max(columns, *map(_column_number, set(letters)))
        for number in ROW.findall(block):
            row = int(number) if number else row + 1
        # Some programs give a cell no reference, and it then follows the one before.
        if UNPLACED_CELL.search(block):
            rows = max(rows, row)
            columns = max(columns, *(len(CELL.findall(each)) for each in ROW.split(block)[::2]))
        yield block, rows * columns


def _blocks(part: IO[bytes]) -> Iterator[bytes]:
    """They overlap, so that no tag is missed. Tags lose any prefix, since a pattern with a fixed start is quicker."""
    tail = b""
    while data := part.read(limits.MB):
        block, tail = tail + data, data[-500:]
        yield PREFIX.sub(b"<", block) if b":c" in block or b":row" in block else block


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:8].upper())))
