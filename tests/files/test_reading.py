import gzip
import io
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass, make_dataclass, replace
from datetime import date

import pytest

from jobs import BadFile, InputFile, InputFolder
from jobs.definition.errors import DefinitionError
from jobs.definition.runtime import OpenContext, Skipped
from jobs.readers import CsvReader, JsonLinesReader, JsonReader, XmlReader
from tests.support.reading import ANN, BO, CY, Person, batches, entries, file_of, records, refusal, revived

HEADER = "first_name,age,email\n"


def test_files_are_read_in_name_order_and_no_batch_spans_two():
    files = [
        file_of("age;email;first_name\n53;c@x.org;Cy\n", "c.csv"),
        file_of(HEADER, "b.csv"),
        file_of(gzip.compress(f"{HEADER}Ann,31,a@x.org\nBo,42,b@x.org\n".encode()), "a.csv.gz"),
    ]
    for given in (files, InputFolder("in", files)):
        found = [(batch.source, batch.records) for batch in batches(CsvReader(given, Person))]
        assert found == [("a.csv.gz", [ANN, BO]), ("c.csv", [CY])]


def test_a_folder_with_no_files_has_no_records():
    assert records(CsvReader(InputFolder("in", []), Person)) == []


def test_each_file_has_its_own_date_order_even_in_a_replay():
    row = make_dataclass("Row", [("day", date)])
    reader = CsvReader([file_of("day\n31/01/2024\nx\n", "a"), file_of("day\n1/31/2024\nx\n", "b")], row)
    bad = entries(reader)[1::2]
    assert revived(reader, bad, {"day": "01/02/2024"}) == [row(date(2024, 2, 1)), row(date(2024, 1, 2))]


def test_a_path_is_not_a_file():
    with pytest.raises(DefinitionError, match=r"InputFile\.at"):
        CsvReader("people.csv", Person)


def test_a_gzip_file_cut_at_any_point_or_damaged_fails():
    whole = gzip.compress(f"{HEADER}Ann,31,a@x.org\n".encode())
    for length in range(2, len(whole)):
        assert "cut short" in refusal(CsvReader(file_of(whole[:length]), Person))
    assert "damaged" in refusal(CsvReader(file_of(whole[:-8] + bytes(8)), Person))


def test_a_long_gzip_file_that_is_cut_fails_at_its_end():
    whole = gzip.compress((HEADER + "Ann,31,a@x.org\n" * 30_000).encode(), compresslevel=0)
    assert "cut short" in refusal(CsvReader(file_of(whole[:-1000]), Person))


def test_the_name_and_the_locale_make_no_difference(tmp_path):
    path = tmp_path / "люди 2024.CSV"
    path.write_bytes(f"{HEADER}Zoë,1,z\n".encode())
    script = (
        "import sys; from jobs import InputFile; from jobs.readers import CsvReader;"
        "from jobs.definition.runtime import OpenContext;"
        "reader = CsvReader(InputFile.at(sys.argv[1])); reader.open(None, OpenContext());"
        "print(ascii(reader.read(9).records[0]['first_name']), 'python_calamine' in sys.modules)"
    )
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=ascii_locale, text=True)
    assert output == "'Zo\\xeb' False\n"


OBJECT = '{"first_name": "Ann", "age": 31, "email": "a@x.org"}'


def metered(content):
    """A file, and the size of each read of it."""
    sizes = []

    class Metered(io.BytesIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

        read1 = read

    return replace(file_of(content), open=lambda: Metered(content.encode())), sizes


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        (CsvReader, HEADER + "Ann,31,a@x.org\n" * 200_000),
        (JsonLinesReader, f"{OBJECT}\n" * 30_000),
        (JsonReader, f"[{','.join([OBJECT] * 30_000)}]"),
    ],
    ids=["csv", "json lines", "json"],
)
def test_resuming_near_the_end_reads_little_of_the_file(kind, content):
    file, sizes = metered(content)
    *_, before_last, last = batches(kind(file, Person), 999)
    renamed = replace(file, name="corrected")
    sizes.clear()
    [resumed] = batches(kind(renamed, Person), 999, before_last.checkpoint)
    assert (resumed.records, list(resumed.lines)) == (last.records, list(last.lines))
    assert sum(sizes) < file.size / 5


def test_a_replay_reads_little_of_an_xml_file():
    file, sizes = metered("<all>" + '<p first_name="Ann" age="31" email="a@x.org"/>' * 30_000 + "</all>")
    *_, last = batches(XmlReader(file, Person))
    sizes.clear()
    with closing(XmlReader(file, Person)) as reader:
        reader.open(last.checkpoint, OpenContext())
        assert reader.revive([Skipped(file.name, 1, last.fields(0))]) == last.records[:1]
    assert sum(sizes) < file.size / 5


@pytest.mark.parametrize("content", [HEADER + "Ann,1.000,x\nBo,2.5,y\n", "wrong\n"])
def test_every_opening_of_a_file_is_closed(content):
    opened = []

    def open_file():
        opened.append(io.BytesIO(content.encode()))
        return opened[-1]

    reader = CsvReader(InputFile("a", len(content), open_file), Person)
    assert (refusal if content == "wrong\n" else records)(reader)
    assert {each.closed for each in opened} == {True}


def test_a_reader_reads_ahead_only_if_it_runs_none_of_the_jobs_code():
    @dataclass
    class Checked(Person):
        def __post_init__(self):
            self.email = self.email.lower()

    assert CsvReader([], Person).reads_ahead
    assert not CsvReader([], Checked).reads_ahead


def test_a_column_that_no_record_can_be_read_in_is_one_fault_of_the_file_and_not_many_skips():
    text = "first_name,age,email\n" + "Ann,31 years,a@x.org\n" * 150

    with pytest.raises(BadFile, match=r'line 2: age is "31 years".* So it is with all 150 records'):
        records(CsvReader(file_of(text), Person))
    assert records(CsvReader(file_of(text + "Ann,31,a@x.org\n"), Person))[-1] == ANN
