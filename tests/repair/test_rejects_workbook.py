"""The rejects as a workbook, out and back in."""

import io
import random
import re
import shutil
import subprocess
import zipfile
from datetime import date, datetime, time

import pytest

from jobs.operations.refusals import Refusal
from jobs.repair import rejects_workbook
from jobs.repair.corrections import apply_corrections
from jobs.repair.rejects_workbook import NOT_SHOWN
from jobs.repair.selection import Selection
from jobs.testing import run_job
from tests.support.defining import OPERATOR
from tests.support.repairing import (
    cells_of,
    edits,
    fix,
    loader,
    refusing,
    rejects,
    retyped,
    rows_of,
    workbook_of,
)

pytestmark = pytest.mark.django_db

FRAGILE = [
    *("00420", "4111111111111111111", "1.50", "1,5", "1E5", "+4930123", "1-2", "2024-01-02", "12:30", "true", "#N/A"),
    *("=1+1", "{=A1}", "@SUM(A1)", "'quoted", "'=1", "http://example.com", "<r>x</r>", "<&>", "Łukasz 😀", ""),
    *("_x0041_", "_x0041_x0042_", "_x005F_", "_x000D_", " both ", " ", "\t", "a\tb", "a\nb", "a\r\nb", "a\r", "\n"),
    *("\0", "\x01\x1b\x7f\x85", "␀", "\ud800", "\uffff", "x" * 32_767, "x" * 32_768, "😀" * 16_384),
]


def download(run, **filters):
    with rejects_workbook.rejects_workbook(OPERATOR, Selection(run.execution, **filters)) as file:
        return file.read()


def upload(run, content, **options):
    return apply_corrections(OPERATOR, run.execution, io.BytesIO(content), "rejects.xlsx", **options)


def fragile_run(mixed):
    choose, short = random.Random(13).choices, [text for text in FRAGILE if len(text) < 100]
    texts = FRAGILE + ["".join(choose(short, k=3)) for _ in range(mixed)]
    return refusing([{"value": text, "=odd\0_x0041_ ": "x"} for text in texts]), texts


@pytest.fixture
def run(csv_file):
    return run_job(loader(), {"source": csv_file([1, "two,00420", "three,=1+1", "four,42"])})


def test_it_holds_what_the_csv_file_does_in_cells_and_columns_that_are_all_text(run):
    fix(3, number="2")

    workbook = download(run)

    header, *rows = cells_of(workbook)
    as_csv = rows_of(rejects(run.execution).replace(b"'=", b"="))
    assert [dict(zip(header, row, strict=True)) for row in rows] == as_csv
    parts = zipfile.ZipFile(io.BytesIO(workbook))
    formats = re.findall(r'<xf numFmtId="(\d+)"', parts.read("xl/styles.xml").decode().partition("<cellXfs")[2])
    styles = re.findall(r'<(?:c|col) [^>]*?(?:(?:s|style)="(\d+)"|>)', parts.read("xl/worksheets/sheet1.xml").decode())
    assert {formats[int(style or 0)] for style in styles} == {"49"}  # Excel's number for the format Text.


def test_any_text_comes_back_unchanged():
    run, texts = fragile_run(1000)

    found = upload(run, workbook := download(run))

    hidden = [text for text, row in zip(FRAGILE, cells_of(workbook)[1:], strict=False) if NOT_SHOWN in row]
    assert hidden == ["<r>x</r>", "_x0041_x0042_", "x" * 32_768, "😀" * 16_384]
    assert (len(found.open), list(found.warnings)) == (len(texts), [])
    assert [(text, edit) for text, edit in zip(texts, edits(), strict=True) if edit] == []


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("soffice"), reason="It needs LibreOffice.")
def test_any_text_comes_back_unchanged_from_libreoffice(tmp_path):
    run, texts = fragile_run(300)
    (tmp_path / "rejects.xlsx").write_bytes(download(run))
    command = ["soffice", f"-env:UserInstallation={tmp_path.as_uri()}", "--convert-to", "xlsx", "--outdir", "saved"]
    subprocess.run([*command, "rejects.xlsx"], cwd=tmp_path, check=True)

    found = upload(run, (tmp_path / "saved/rejects.xlsx").read_bytes())

    assert (len(found.open), list(found.warnings)) == (len(texts), [])
    assert [(text, edit) for text, edit in zip(texts, edits(), strict=True) if edit] == []


def test_a_changed_text_is_a_correction_even_if_it_looks_like_reformatting(run):
    found = upload(run, retyped(download(run), {"two": "2", "00420": "420", "=1+1": ('="a"&"b"', "ab"), "42": ""}))

    assert (edits(), list(found.warnings)) == ([{"number": "2", "text": "420"}, {"text": "ab"}, {"text": ""}], [])


def test_an_edited_cell_keeps_its_control_characters_and_line_ends_unless_they_were_deleted():
    run = refusing([{"a": "x\0\x1b\r\ny"}, {"a": "z\0"}, {"a": "z" * 40_000}])

    upload(run, retyped(download(run), {"x␀␛\ny": "X␀␛\ny", "z␀": "z", NOT_SHOWN: "short"}))

    assert edits() == [{"a": "X\0\x1b\r\ny"}, {"a": "z"}, {"a": "short"}]


@pytest.mark.parametrize(
    ("value", "named", "verbatim"),
    [
        (420, "the number 420", "420"),
        (date(2024, 1, 2), "the date 2024-01-02", "2024-01-02"),
        (1.234, "the number 1.234", None),
        (4111111111111111, "the number 4111111111111111", None),
        (datetime(2024, 1, 2, 3, 4), "the date 2024-01-02 03:04", None),
        (time(12, 30), "the time 12:30", None),
        (True, "the truth value True", None),
        (("=NA()", "#N/A"), "the error #N/A", None),
    ],
)
def test_a_cell_that_is_no_longer_text_is_refused_unless_it_is_plain_and_asked_for(run, value, named, verbatim):
    workbook = retyped(download(run), {"two": "2", "00420": value})

    with pytest.raises(Refusal, match=f'rejects.xlsx, line 2: The cell under "text" holds {named}.*format Text'):
        upload(run, workbook)
    assert edits() == [None] * 3

    if verbatim:
        upload(run, workbook, verbatim=True)
        assert edits()[0] == {"number": "2", "text": verbatim}
    else:
        with pytest.raises(Refusal, match=named):
            upload(run, workbook, verbatim=True)


def test_the_csv_file_may_be_saved_as_a_workbook_where_that_changes_no_value(run):
    rows = rows_of(rejects(run.execution))[1:]
    cells = [[int(cell) if cell.isdigit() else cell for cell in row.values()] for row in rows]

    found = upload(run, workbook_of([list(rows[0]), *cells]))

    assert (len(found.open), found.changed) == (2, 0)


def test_rows_and_columns_may_be_moved_or_deleted_below_a_title_and_beside_other_sheets(run):
    header, *rows = cells_of(retyped(download(run), {"two": "2", "four": "4"}))
    moved = [["", row[1], row[0]] for row in (header, rows[2], [""] * 2, rows[0])]

    upload(run, workbook_of([["Notes"]], [[], ["", "My rejects", date(2024, 1, 2)], *moved]))

    assert edits() == [{"number": "2"}, None, {"number": "4"}]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: workbook_of(rows, rows), 'The sheets "Sheet1", "Sheet2" all have'),
        (lambda rows: workbook_of([row[1:] for row in rows]), r"no column \(skip\)"),
        (lambda rows: workbook_of([]), r"no column \(skip\)"),
        (lambda rows: workbook_of(rows[:1]), "holds no records"),
        (lambda rows: workbook_of([[], *rows, rows[1]]), "line 6: skip-.* is also on line 3"),
        (lambda rows: workbook_of([*rows[:2], [rows[2][0], "", *rows[2][1:]]]), "line 3: .* Clear the cells"),
        (lambda rows: workbook_of(rows)[:-100], "cut short"),
    ],
)
def test_a_fault_is_named_and_changes_nothing(run, spoil, message):
    with pytest.raises(Refusal, match=f"^rejects.xlsx.*{message}"):
        upload(run, spoil(cells_of(retyped(download(run), {"two": "2"}))))

    assert edits() == [None] * 3


@pytest.mark.parametrize(("limit", "most"), [("MOST_CELLS", 23), ("MOST_TEXT", 250)])
def test_more_than_could_be_brought_back_is_refused_with_the_way_out(run, monkeypatch, limit, most):
    monkeypatch.setattr(rejects_workbook, limit, most)

    with pytest.raises(Refusal, match="Download them as CSV, or choose fewer"):
        download(run)
    assert len(cells_of(download(run, search="two"))) == 2


def test_more_fields_than_a_sheet_has_columns_are_refused():
    with pytest.raises(Refusal, match="16,384 columns"):
        download(refusing([{f"f{number}": "x" for number in range(16_380)}]))
