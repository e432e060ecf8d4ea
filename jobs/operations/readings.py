"""How a run's files were read, in words and as a document, the same on every face."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from django.db.models import QuerySet

from jobs.models import FileReading, JobExecution
from jobs.records.report import FileReport
from jobs.records.text import listing, quoted

OPTION_NAMES = {
    "encoding": "Encoding",
    "delimiter": "Separator",
    "quote": "Quote",
    "escape": "Escape",
    "date_order": "Date order",
    "century": "Two-digit years from",
    "date_serials": "Date serials since",
    "decimal_mark": "Decimal mark",
    "currency": "Currency",
    "empty_values": "Empty values",
}
WORDS = {
    "delimiter": {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"},
    "date_order": {"DMY": "day first", "MDY": "month first", "YMD": "year first"},
    "decimal_mark": {".": "point", ",": "comma"},
}
LINE_KINDS = ("record", "header", "title", "blank", "comment", "trailer")
TITLES_SHOWN = 5


def readings_of(execution: JobExecution) -> QuerySet[FileReading]:
    """A replay reads no file."""
    rows = FileReading.objects.filter(instance=execution.instance_id).order_by("id")
    return rows.none() if execution.is_replay else rows


@dataclass(frozen=True, slots=True)
class HowRead:
    report: FileReport
    step: str = ""
    partition_number: int = 0

    @classmethod
    def of(cls, row: FileReading, *, may_see_records: bool) -> Self:
        """A title or a heading is the file's own text, and may be anything."""
        report = FileReport(**row.report)
        if not may_see_records:
            inferred = {} if report.takes_all else report.inferred
            report = replace(report, titles=[], columns=None, sparse=[], unused=[], inferred=inferred)
        return cls(report, row.step, row.partition_number)

    @property
    def name(self) -> str:
        report = self.report
        return f"{report.name}, sheet {quoted(report.sheet)}" if report.sheet else report.name

    def document(self) -> dict[str, Any]:
        report = self.report
        same = ("header_line", "options", "inferred", "columns", "absent", "unused", "records", "lines")
        return {
            "step": self.step,
            "partition_number": self.partition_number,
            "file": report.name,
            "sheet": report.sheet or None,
            "titles": [{"line": line, "text": text} for line, text in report.titles],
            **{name: getattr(report, name) for name in same},
        }

    def facts(self) -> Iterator[tuple[str, str]]:
        """Each has a label and a text."""
        report = self.report
        if report.records is not None:
            yield "Records", f"{report.records:,}"
        if report.lines:
            counts = ((kind, report.lines[kind]) for kind in LINE_KINDS if kind in report.lines)
            kinds = (f"{count:,} {kind} line{'s' * (count != 1)}" for kind, count in counts)
            yield "Lines", f"{sum(report.lines.values()):,} = {' + '.join(kinds)}"
        if report.header_line:
            yield "Header", f"line {report.header_line:,}"
        if report.titles:
            more = len(report.titles) - TITLES_SHOWN
            titles = [f"line {line}: {quoted(text)}" for line, text in report.titles[:TITLES_SHOWN]]
            yield "Titles passed over", "; ".join(titles) + (f"; and {more} more" if more > 0 else "")
        for option, label in OPTION_NAMES.items():
            if option in report.options:
                yield label, _in_words(option, report.options[option])
            elif option in report.inferred:
                yield label, "; ".join(_by_answer(option, report.inferred[option]))
        for label, names in (
            ("used", (report.columns or {}).values()),
            ("unused", report.unused),
            ("absent", report.absent),
        ):
            if names:
                yield f"Columns {label}", listing(names)


def _in_words(option: str, setting: str) -> str:
    return WORDS.get(option, {}).get(setting, setting)


def _by_answer(option: str, answers: Mapping[str, str]) -> Iterable[str]:
    for answer in dict.fromkeys(answers.values()):
        fields = [field for field, its in answers.items() if its == answer]
        yield f"{_in_words(option, answer)} in {listing(fields)}, as the file shows"
