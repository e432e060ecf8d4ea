"""Learning a column's date order, decimal mark and currency from the file itself."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from jobs.files.reading.cursor import Cursor, Table
from jobs.records.fields import Field
from jobs.records.kinds import CURES, Conventions, Unclear
from jobs.records.numbers import StoredNumber
from jobs.records.schema import Schema
from jobs.records.text import quoted

ROWS_AT_ONCE = 1000
MEANINGS = {"DMY": "the day first", "MDY": "the month first", ".": "a decimal point", ",": "a decimal comma"}


class Proof(NamedTuple):
    line: int
    text: str


class Survey:
    """Reads the file from its start with a cursor of its own, no further than a question needs.

    So an answer does not depend on the size of the chunks, or on where a restart came. A `brief` survey is for a
    preview, and takes the first values' word for the rest.
    """

    def __init__(self, start: Callable[[], Cursor[Any]], saved: Mapping[str, Any], *, brief: bool) -> None:
        self.brief = brief
        self._start = start
        self._settled: dict[str, str | None] = dict(saved.get("inferred", {}))
        self._so_far: dict[str, str | None] = dict(saved.get("so_far", {}))
        self._proofs: dict[tuple[str, str], dict[str, Proof]] = {}
        """For a column and a question, the first value that gives each answer."""

    def checkpoint(self) -> dict[str, Any]:
        return {"inferred": dict(self._settled), "so_far": dict(self._so_far)}

    def answers(self) -> dict[str, dict[str, str]]:
        """By question and field, those that a value has needed."""
        answers: dict[str, dict[str, str]] = {}
        for key, answer in (self._so_far | self._settled).items():
            column, _, question = key.rpartition(" ")
            if answer:
                answers.setdefault(question, {})[column.partition(".")[2]] = answer
        return answers

    def answer(self, column: str, question: str, *, throughout: bool) -> str | None:
        key = f"{column} {question}"
        if key in self._settled:
            return self._settled[key]
        if throughout and not self.brief:
            self._settled[key] = self._look(column, question, enough=2)
            self._so_far.pop(key, None)
            return self._settled[key]
        if key not in self._so_far:
            self._so_far[key] = self._look(column, question, enough=1)
        return self._so_far[key]

    def _look(self, column: str, question: str, enough: int) -> str | None:
        proofs = self._proofs.setdefault((column, question), {})
        while len(proofs) < enough and not self._cursor.finished:
            rows = self._cursor.take(ROWS_AT_ONCE)
            for table in rows.tables:
                self._note(table, rows.lines)
        if len(proofs) > 1:
            raise _disagreement(question, proofs)
        return next(iter(proofs), None) or self._from_other_columns(question)

    @cached_property
    def _cursor(self) -> Cursor[Any]:
        return self._start()

    def _note(self, table: Table, lines: Sequence[int]) -> None:
        for field, cells in zip(table.schema.fields, table.columns, strict=True):
            if not field.kind.has_evidence:
                continue
            texts = list(filter(None, cells))
            if self._cursor.has_typed_numbers:
                texts = [text for text in texts if type(text) is not StoredNumber]
            for question, answer in sorted(field.kind.evidence(texts)):
                proofs = self._proofs.setdefault((_column(table.schema, field), question), {})
                if answer not in proofs and len(proofs) < 2:
                    text = next(text for text in texts if (question, answer) in field.kind.evidence([text]))
                    proofs[answer] = Proof(lines[table.indexes[cells.index(text)]], text)

    def _from_other_columns(self, question: str) -> str | None:
        """A file has one decimal mark, if all its columns that show one agree."""
        answers = {answer for (_, asked), proofs in self._proofs.items() if asked == question for answer in proofs}
        return answers.pop() if question == "decimal_mark" and len(answers) == 1 else None


class ColumnSurvey(Conventions):
    """For a corrected value, which may be written plainly instead, a column that disagrees shows nothing."""

    def __init__(self, survey: Survey, schema: Schema, field: Field, *, for_corrections: bool) -> None:
        self._survey = survey
        self._column = _column(schema, field)
        self._for_corrections = for_corrections

    def so_far(self, question: str) -> str | None:
        return self._ask(question, throughout=False)

    def throughout(self, question: str) -> str | None:
        return self._ask(question, throughout=True)

    def _ask(self, question: str, *, throughout: bool) -> str | None:
        try:
            return self._survey.answer(self._column, question, throughout=throughout)
        except Unclear:
            if self._for_corrections:
                return None
            raise


def _column(schema: Schema, field: Field) -> str:
    return f"{schema.name}.{field.name}"


def _disagreement(question: str, proofs: Mapping[str, Proof]) -> Unclear:
    first, second = (
        f"{proof.line:,} has {MEANINGS.get(answer, answer)} ({quoted(proof.text, 40)})"
        for answer, proof in sorted(proofs.items(), key=lambda pair: pair[1])
    )
    sides = f"Line {first}, and line {second}."
    cure = f"{sides} {CURES.get(question, '')} Values that are written the other way are then bad records."
    return Unclear(
        "is in a column that is written in two ways",
        sides,
        cure=cure,
        read_option=question if question in CURES else "",
    )
