"""The run's page says how each file was read, and the form takes every read option."""

from dataclasses import dataclass, fields
from datetime import date

import pytest

from jobs import InputFolder, Job, Pipeline, by_file, chunked, param
from jobs.definition.read_options import ReadOptions
from jobs.readers import CsvReader
from jobs.testing import run_job
from tests.console.support import document, form_values, texts, words, work_off
from tests.support.defining import RowWriter, numbers

pytestmark = pytest.mark.django_db


@dataclass
class Visit:
    number: int
    day: date | None
    paid: bool = False


def define(**step):
    class Visits(Job, name="visits"):
        source: InputFolder
        key: str | None = param(secret=True)

        @chunked(size=1, **step)
        def load(self):
            return Pipeline(reader=CsvReader(self.partition if step else self.source, Visit), writer=RowWriter())

    return Visits


def folder_of(path, count):
    for number in range(count):
        rows = f"{number}1;31/01/2024;x\n\n{number}2;2024-01-01;y\n"
        (path / f"{number:02}.csv").write_text(f"<b>Made</b> with hunter2-key\nNumber;Day;Who\n{rows}")
    return path


@pytest.mark.parametrize("step", [{}, {"partitions": by_file("source")}], ids=["one reader", "partitions"])
def test_a_restarted_runs_page_accounts_for_every_line_of_each_file(as_operator, tmp_path, step):
    run = run_job(define(**step), {"source": folder_of(tmp_path, 2), "key": "hunter2-key"}, crash_after=1).restart()

    shown = texts(as_operator.get(f"/executions/{run.execution.pk}/"), "//*[@id='files']//article")

    assert [text[:6] for text in shown] == ["00.csv", "01.csv"]
    for text in shown:
        assert "Lines5 = 2 record lines + 1 header line + 1 title line + 1 blank lineHeaderline 2" in text
        assert 'line 1: "<b>Made</b> with' in text
        assert "hunter2" not in text
        assert 'SeparatorsemicolonDate orderday first in "day"' in text
        assert text.endswith('Columns unused"Who"Columns absent"paid"')


def test_many_files_are_paged_and_their_text_is_kept_from_a_viewer(as_viewer, tmp_path):
    address = f"/executions/{run_job(define(), {'source': folder_of(tmp_path, 25)}).execution.pk}/"
    assert "See all 25" in words(as_viewer.get(address))

    first = as_viewer.get(address + "files/")
    second = as_viewer.get(document(first).xpath("//a[@rel='next']/@href")[0])

    assert [len(texts(page, "//article")) for page in (first, second)] == [20, 5]
    assert "semicolon" in words(first)
    assert not any(text in words(first) for text in ("Made", "Who"))


def test_the_form_has_every_read_option_and_a_launch_follows_them(as_operator, tmp_path, settings):
    define()
    settings.BATCHADMIN_INPUT_DIRS = [tmp_path]
    (tmp_path / "a.csv").write_text("number,day\n'1',31/01/24\n2,n/a\n3,45376\n")
    values = form_values(form := as_operator.get("/jobs/visits/launch/"))
    assert {f"source.{each.name}" for each in fields(ReadOptions)} <= set(document(form).xpath("//@name"))
    options = {"quote": "'", "century": "2000", "empty_values": "n/a", "date_serials": "1900"}
    values |= {"source:path": str(tmp_path)} | {f"source.{name}": text for name, text in options.items()}

    assert "It must be the first of a hundred years" in words(
        as_operator.post("/jobs/visits/launch/", values | {"source.century": "20"})
    )
    as_operator.post("/jobs/visits/launch/", values)

    assert (work_off().status, numbers()) == ("COMPLETED", [1, 2, 3])
