"""The rejects as a CSV file, out and back in."""

import csv
import io
import random
from dataclasses import dataclass

import pytest

from jobs import InputFile, Job, Pipeline, Skip, chunked
from jobs.models import JobExecution
from jobs.operations.refusals import Refusal
from jobs.readers import CsvReader
from jobs.repair import editing
from jobs.repair.corrections import apply_corrections, replay_corrections
from jobs.repair.replay import replay
from jobs.repair.selection import Selection
from jobs.testing import run_execution
from jobs.writers import ModelWriter
from tests.support.defining import OPERATOR, Line, numbers
from tests.support.repairing import (
    at_line,
    edits,
    file_of,
    fix,
    loader,
    refusing,
    rejects,
    replayed,
    rows_of,
    run_job,
    states,
)
from tests.testapp.models.engine import Row

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def run(csv_file):
    return run_job(loader(), {"source": csv_file([1, "two,00420", 'three,"a;b,\nc"', "four,=1+1"])})


@pytest.fixture
def corrected(run):
    return [{**row, "number": str(number)} for number, row in enumerate(rows_of(rejects(run.execution)), 2)]


def apply(run, content, **options):
    return apply_corrections(OPERATOR, run.execution, io.BytesIO(content), "rejects.csv", **options)


def test_the_rejects_hold_each_records_columns_as_corrected_so_far_and_what_explains_it(run):
    fix(3, number="2")

    content = rejects(run.execution)

    first, _, last = rows_of(content)
    assert content.startswith(b"\xef\xbb\xbf(skip),number,text,(step),(file),(line),(field),(error)\r\n")
    name = f"skip-{at_line(3).pk}-v{at_line(3).version}"
    assert list(first.values())[:-1] == [name, "2", "00420", "load", "rows.csv", "3", "number"]
    assert (first["(error)"], last["text"]) == (at_line(3).message, "'=1+1")


def test_any_records_come_back_unchanged_and_no_cell_is_a_formula():
    dice = random.Random(1)
    pieces = [*"=+-@'\",;\t\r\n\0 \\0é😀\ud800\ufeff\u2028", "\r\n", "00420", "1E5", "(skip)"]
    text = lambda: "".join(dice.choices(pieces, k=dice.randint(0, 4)))  # noqa: E731
    names = ["a", "A", " a", "=b", "(line)", "(line)_", "(Skip)", "c\nd", "e;f", ""]
    run = refusing([{name: text() for name in dice.sample(names, 4)} for _ in range(300)])
    content = rejects(run.execution)

    outcome = apply(run, content, verbatim=True)

    assert (len(outcome.open), outcome.changed, list(outcome.warnings), set(edits())) == (300, 0, [], {None})
    cells = [cell for row in csv.reader(io.StringIO(content.decode(), newline="")) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "\t", "\r"))]


@pytest.mark.parametrize(
    "save",
    [
        file_of,
        lambda rows: file_of(rows, "utf-8-sig", delimiter=";"),
        lambda rows: file_of(rows, delimiter="\t", lineterminator="\n"),
        lambda rows: file_of(rows, quoting=csv.QUOTE_ALL, lineterminator="\r").rstrip(),
        lambda rows: b"sep=;\r\nMy rejects;;\r\n" + file_of(rows, delimiter=";") + b";;;\r\n \r\n",
        lambda rows: file_of([dict(reversed(row.items())) for row in reversed(rows)]),
        lambda rows: file_of([{name.upper() + " ": cell for name, cell in row.items()} | {"": ""} for row in rows]),
        lambda rows: file_of([{"(skip)": row["(skip)"], "number": row["number"]} for row in rows]),
    ],
)
def test_a_corrected_file_gives_the_same_rows_however_it_was_saved(run, corrected, save):
    outcome = apply(run, save(corrected))
    replayed(run)

    assert (outcome.changed, list(outcome.warnings)) == (3, [])
    assert list(Row.objects.order_by("id").values_list("number", "text"))[1:] == [
        (2, "00420"),
        (3, "a;b,\nc"),
        (4, "=1+1"),
    ]


def test_what_a_spreadsheet_did_to_other_cells_is_left_out_and_reported_unless_it_is_meant(run, corrected):
    corrected[0]["text"] = "420"

    (warning,) = apply(run, file_of(corrected)).warnings

    assert (edits()[0], 'text on line 2, "00420" to "420"' in warning) == ({"number": "2"}, True)
    apply(run, file_of(corrected), verbatim=True)
    assert edits()[0] == {"number": "2", "text": "420"}


def test_a_column_that_is_no_field_is_reported_so_that_a_misspelt_one_is_not_lost_silently(run, corrected):
    rows = [{name.replace("number", "numbr"): cell for name, cell in row.items()} for row in corrected]

    outcome = apply(run, file_of(rows))

    assert (outcome.changed, '"numbr"' in next(outcome.warnings)) == (0, True)


def test_only_the_rows_that_are_left_in_the_file_are_replayed_and_only_once(run, corrected):
    def bring(rows):
        outcome, made = replay_corrections(OPERATOR, run.execution, io.BytesIO(file_of(rows)), "r.csv", inline=True)
        run_execution(made)
        return outcome.summary

    bring(corrected[:1])
    assert states() == ["repaired", "open", "open"]

    assert bring(corrected).endswith(
        "2 records to replay, and corrects 2. 1 more had been repaired or dismissed already."
    )
    with pytest.raises(Refusal, match="No open record matches"):
        bring(corrected)
    assert numbers() == [1, 2, 3, 4]


def test_a_replay_that_is_refused_keeps_none_of_the_files_corrections(run, corrected):
    replay(OPERATOR, Selection(run.execution, ids=[at_line(3).pk]), inline=True)

    for rows, message in ((corrected, "is replaying this record"), (corrected[1:], "is already running")):
        with pytest.raises(Refusal, match=message):
            replay_corrections(OPERATOR, run.execution, io.BytesIO(file_of(rows)), "r.csv")

    assert (set(edits()), JobExecution.objects.count()) == ({None}, 2)


def test_a_line_that_could_not_be_split_is_corrected_as_text_or_spread_over_the_columns(csv_file):
    run = run_job(loader(), {"source": csv_file(["x,t", "2,a,b", "3,c,d", "4,e,f"])})
    rows = rows_of(rejects(run.execution))
    rows[1]["(text)"] = '2,"a,b"'
    rows[2] |= {"number": "3", "text": "c,d", "(text)": ""}
    rows[3] |= {"number": "4", "text": "e,f"}

    apply(run, file_of(rows))
    replayed(run)

    assert list(Row.objects.order_by("id").values_list("number", "text")) == [(2, "a,b"), (3, "c,d"), (4, "e,f")]


def test_records_of_several_steps_share_one_file(csv_file):
    @dataclass
    class Other:
        text: int

    class Load(Job, name="load"):
        source: InputFile

        @chunked(skip=Skip(limit=1))
        def first(self):
            return Pipeline(reader=CsvReader(self.source, Line), writer=ModelWriter(Row))

        @chunked(skip=Skip(limit=1))
        def second(self):
            rows = CsvReader(self.source, Other)
            return Pipeline(reader=rows, processor=lambda row: {"number": row.text}, writer=ModelWriter(Row))

    run = run_job(Load, {"source": csv_file(["x,y"])})
    first, second = rows_of(rejects(run.execution))

    apply(run, file_of([{**first, "number": "1"}, {**second, "text": "2"}]))

    assert (list(replayed(run).steps), numbers()) == (["first", "second"], [1, 2])


def with_last(rows, **cells):
    return file_of([*rows[:-1], {**rows[-1], **{f"({name})": cell for name, cell in cells.items()}}])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda rows: with_last(rows, skip="skip-999999999"),
            r"line 5: skip-999999999 is not a skipped record of load",
        ),
        (lambda rows: with_last(rows, skip=""), r"line 5: \(skip\) is \"\", which names no skipped record"),
        (lambda rows: with_last(rows, skip=rows[0]["(skip)"]), "is also on line 2"),
        (lambda rows: with_last(rows, line="3"), "If only some columns were sorted"),
        (lambda rows: file_of(rows).replace(b"'=1+1", b"a,b"), "line 5: The header has 8 cells, but this row has 9"),
        (lambda rows: file_of(rows).replace(b"'=1+1,", b""), "line 5: The header has 8 cells, but this row has 7"),
        (lambda rows: file_of(rows).replace(b"'=1+1", b'"a'), "line 5: Its quotes do not pair up"),
        (lambda rows: file_of([row | {"Number": "9"} for row in rows]).replace(b"Number", b"number"), "2 columns"),
        (lambda rows: file_of(rows, "utf-16"), 'Save it as "CSV UTF-8"'),
        (lambda rows: file_of(rows) + "é".encode("cp1252"), 'Save it as "CSV UTF-8"'),
        (lambda rows: file_of(rows).splitlines()[0], "It holds no records"),
        (lambda rows: b"number,text\n1,t\n", r"It has no column \(skip\)"),
        (lambda rows: b"", r"It has no column \(skip\)"),
    ],
)
def test_a_bad_file_gets_a_message_and_changes_nothing(run, corrected, spoil, message, monkeypatch):
    monkeypatch.setattr("jobs.repair.corrections.RECORDS_AT_ONCE", 1)

    with pytest.raises(Refusal, match=message):
        apply(run, spoil(corrected))

    assert set(edits()) == {None}


def test_a_file_from_another_execution_changes_nothing(run, corrected, csv_file):
    other = run_job("load", {"source": csv_file(["x,t"], "other.csv")})

    with pytest.raises(Refusal, match="Is this file from another execution"):
        apply(other, file_of(corrected))

    assert set(edits()) == {None}


def test_dismissed_records_can_be_downloaded_but_are_not_changed_by_an_upload(run, corrected):
    editing.dismiss(OPERATOR, Selection(run.execution), "No")

    assert (len(rows_of(rejects(run.execution))), len(rows_of(rejects(run.execution, state="dismissed")))) == (0, 3)
    assert (apply(run, file_of(corrected)).closed, set(edits())) == (3, {None})
