"""Two stray quotes can enclose whole rows, and make them one value of a row that has the right width."""

import re
from collections.abc import Sequence

from jobs.definition.errors import BadRecord
from jobs.files.reading.lines import split_lines

DIGIT = re.compile(r"\d")


def refuse_swallowed_rows(cells: Sequence[str], delimiter: str, *, spaced: bool) -> None:
    """It may yet be one true value, so its lines are not read as records either: text could then pose as rows."""
    for place, cell in enumerate(cells):
        is_prose = not spaced and f"{delimiter} " in cell
        if is_prose or cell.count(delimiter) < max(len(cells) - 1, 2):
            continue
        rows = [line.rstrip("\r\n").split(delimiter, len(cells)) for line in split_lines(cell) if not line.isspace()]
        if len(rows) < 2:
            continue
        rows[0][:0] = cells[:place]
        rows[-1] += cells[place + 1 :]
        if all(len(row) == len(cells) for row in rows) and _are_alike(rows[0], rows[-1], place):
            message = (
                f"A pair of quotes joins {len(rows):,} lines that each look like a record. If they are, remove the "
                "quotes from the file. If they are one record, give its fields one by one in a correction, or set "
                "the file's quote option to \", by which every quote is trusted."
            )
            raise BadRecord(message, cause="Stray quotes join records", read_option="quote")


def _are_alike(first: Sequence[str], last: Sequence[str], quoted_place: int) -> bool:
    """Whether most other columns hold the same sort of thing in both rows."""
    pairs = enumerate(zip(first, last, strict=True))
    alike = [_sort_of(one) == _sort_of(other) for place, (one, other) in pairs if place != quoted_place]
    return 2 * sum(alike) > len(alike)


def _sort_of(cell: str) -> str:
    if DIGIT.search(cell):
        return "figures"
    return "words" if cell.strip() else "nothing"
