from dataclasses import dataclass, make_dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest

from jobs.readers import Column, CsvReader
from jobs.records import WHOLE_TEXT
from tests.support.reading import (
    ANN,
    BO,
    CY,
    Bad,
    Person,
    batches,
    column,
    entries,
    file_of,
    numbered,
    records,
    refusal,
    restarting,
    revived,
    values,
    workbook_of,
)

HEADER = "first_name,age,email\n"
CLEAN = HEADER + "Ann,31,a@x.org\nBo,42,b@x.org\n"


def people(content, **options):
    return CsvReader(file_of(content, **options), Person)


SAVED_AS = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": "first_name,age,email\r\nAnn,31,a@x.org\rBo,42,b@x.org\n",
    "no final newline": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark before a quote": '\ufeff"first_name"' + CLEAN[10:],
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "sep line with an unusual separator": "\ufeffsep=^\r\n" + CLEAN.replace(",", "^"),
    "space after separators": CLEAN.replace(",", ", "),
    "space before quotes": '"first_name", "age", "email"\n"Ann", "31", "a@x.org"\n"Bo", "42", "b@x.org"\n',
    "space before quotes in the rows only": HEADER + '"Ann", "31", "a@x.org"\n  "Bo" ,42, "b@x.org" \n',
    "unused last columns left off": CLEAN.replace("email", "email,approve,reject"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "several trailing separators": CLEAN.replace("\n", ",,,\n"),
    "trailing separator on rows only": HEADER + "Ann,31,a@x.org,\nBo,42,b@x.org,\n",
    "trailing separator on the header only": CLEAN.replace("email", "email,"),
    "trailing separator but for one row": "first_name,age,email,\nAnn,31,a@x.org,\nBo,42,b@x.org\n",
    "all quoted": '"first_name","age","email"\n"Ann","31","a@x.org"\n"Bo","42","b@x.org"\n',
    "title rows": 'People; all "of them\nExported,2024-01-31,by,cron\n\n' + CLEAN,
    "group names": "Person,,Contact\n" + CLEAN,
    "group name that is also a field": "Who,Age,Contact\n" + CLEAN,
    "spaced names": CLEAN.replace("first_name", "First Name"),
    "camel case": CLEAN.replace("first_name", "firstName"),
    "capitals and a space": CLEAN.replace("first_name", "FIRST_NAME "),
    "wrapped name": CLEAN.replace("first_name", '"First\nname"'),
    "another order": "email,first_name,age\na@x.org,Ann,31\nb@x.org,Bo,42\n",
    "extra column": "first_name,note,age,email\nAnn,x,31,a@x.org\nBo,,42,b@x.org\n",
    "unnamed index column": ",first_name,age,email\n0,Ann,31,a@x.org\n1,Bo,42,b@x.org\n",
    "unnamed last column": "first_name,age,email,\nAnn,31,a@x.org,x\nBo,42,b@x.org,y\n",
    "empty rows": HEADER + '\nAnn,31,a@x.org\n  \n,,\n , ,\n"","",""\n,\nBo,42,b@x.org\n,,\n\n',
}


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content, size):
    assert records(people(content), size) == [ANN, BO]


def test_lines_are_those_that_an_editor_shows():
    content = "Title\n\n" + HEADER + "\nAnn,31,a@x.org\n,,\r\nB\fo\u2028,42,b@x.org\rCy,53,c@x.org"
    assert [line for line, _ in numbered(people(content))] == [5, 7, 8]


def test_two_columns_for_one_field_are_refused():
    assert '"firstName", "First Name" all stand for' in refusal(people("firstName,First Name,age,email\n"))


def test_a_missing_column_is_named_with_those_found():
    assert refusal(people("Title\nfirst_name,years,email\nAnn,31,a@x.org\n")) == (
        'people.csv, line 2: The column "age" is missing. The file has "first_name", "years", "email". '
        "Add or rename what is missing."
    )


@pytest.mark.parametrize("content", ["", "\ufeff", "\n \n"])
def test_an_empty_file_is_refused_with_the_columns_wanted(content):
    assert 'empty. It should have a header with the columns "first_name", "age", "email"' in refusal(people(content))


def test_a_header_alone_has_no_records():
    assert records(people(HEADER)) == []


def test_a_column_may_be_renamed_or_left_out_if_it_has_a_default():
    @dataclass
    class Row:
        change: Annotated[int, Column("Change")]
        share: Annotated[int, Column("Change %")]
        note: str | None = "none"

    assert records(CsvReader(file_of("Change %,Change\n1,2\n"), Row)) == [Row(2, 1, "none")]


def test_a_line_that_starts_with_a_hash_is_a_record_unless_comments_are_on():
    file = file_of(HEADER + "#1,2,x\nAnn,31,a@x.org\n")
    assert records(CsvReader(file, Person)) == [Person("#1", 2, "x"), ANN]
    assert records(CsvReader(file, Person, comment="#")) == [ANN]


def test_a_quote_within_a_field_is_a_character():
    file = file_of('id,name,size,price\n7,pipe,3",4.50\n8,tap,1",2\n')
    assert [row["size"] for row in records(CsvReader(file, dict))] == ['3"', '1"']


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_quoted_line_break_is_kept_across_a_restart(size):
    content = HEADER + 'Ann,31,a@x.org\n"B\n\n,,\r\no",42,b@x.org\nCy,53,c@x.org\n'
    found = restarting(lambda: people(content), size)
    assert [(each.line, each.record) for each in found] == [
        (2, ANN),
        (3, Person("B\n\n,,\r\no", 42, "b@x.org")),
        (7, CY),
    ]


@pytest.mark.parametrize("last", ["Cy,53,c@x.org", '"Cy",53,c@x.org'])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('"Al"x,2,y', "Misplaced quote"),
        ('Al,2,"y', "Unclosed quote"),
        ("Al,2", "Too few fields"),
        ("Lee, Al,2,y", "Too many fields"),
        ("Lee, Al,2,", "Too many fields"),
        ("first_name,age,email", "Repeated header"),
    ],
)
def test_a_broken_line_costs_only_itself(line, cause, last):
    content = f"{HEADER}Ann,31,a@x.org\n{line}\nBo,42,b@x.org\n{last}\n"
    assert numbered(people(content)) == [(2, ANN), (3, Bad(cause)), (4, BO), (5, CY)]
    assert entries(people(content))[1].fields == {WHOLE_TEXT: line}


def test_an_open_quote_is_not_closed_by_an_inch_mark_further_down():
    content = HEADER + 'Al,"2,y\nBo,42,b@x.org\nCy,53,3"\n'
    assert records(people(content)) == [Bad("Unclosed quote"), BO, Person("Cy", 53, '3"')]


@pytest.mark.parametrize(
    "lines",
    [
        'Al,2,"y\nBo,42,b@x.org\nDi,5,3"',
        'Al,2,"y\r\nDi,5,3"',
        '"Al,2,y\n\nBo,42,b@x.org\nDi",5,z',
    ],
)
def test_rows_that_two_stray_quotes_enclose_are_not_taken_for_one_value(lines):
    reader = people(f"{HEADER}Ann,31,a@x.org\n{lines}\nCy,53,c@x.org\n")
    assert records(reader) == [ANN, Bad("Stray quotes join records"), CY]
    joined = entries(reader)[1]
    assert (joined.line, joined.fields) == (3, {WHOLE_TEXT: lines})
    assert revived(reader, [joined])[0].cause == "Stray quotes join records"
    assert revived(reader, [joined], {"first_name": "Al", "age": "2", "email": lines}) == [Person("Al", 2, lines)]


@pytest.mark.parametrize(
    "text", ["1 High St\nSpringfield, 62704, USA", "colours\nred,green,blue", "a,b\nc,1,d", "x,1,y\n"]
)
def test_a_value_of_several_lines_may_have_separators_in_it(text):
    assert records(people(f'{HEADER}Al,2,"{text}"\n')) == [Person("Al", 2, text)]


def test_a_few_odd_lines_among_many_leave_batches_full_and_lines_true():
    content = HEADER + ("Ann,31,a@x.org\n" * 97 + 'Al,2\n\n"B\no",42,b@x.org\n') * 4
    assert [len(batch.records) for batch in batches(people(content), 150)] == [150, 150, 96]
    assert [each for each in numbered(people(content)) if each[1] != ANN][-2:] == [
        (402, Bad("Too few fields")),
        (404, Person("B\no", 42, "b@x.org")),
    ]


def test_lines_that_each_close_a_quote_and_open_another_are_not_merged():
    assert records(people(HEADER + 'a",x,"b\n' * 20 + 'c",5,3\n'))[:20] == [Bad("Unclosed quote")] * 20


def test_short_and_long_lines_do_not_cancel_out():
    assert records(people(HEADER + "Ann,31\nx,Bo,42,b@x.org\n")) == [Bad("Too few fields"), Bad("Too many fields")]


def test_text_is_kept_as_typed():
    typed = ["00420", "NA", "null", "1E5", " Ann ", "=1+1", ""]
    assert values(column(str, *typed)) == typed


def test_a_nul_is_a_bad_record_that_names_the_field():
    assert values(column(str, "a", "b\0")) == ["a", Bad("value holds a NUL character")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,56", "1,234.56"], ["1234.56", "1234.56"]),
        (["1,234", "4.50"], ["1234", "4.50"]),
        (["1,234", "4,50"], ["1.234", "4.50"]),
        (["1.234", "1.234,5"], ["1234", "1234.5"]),
        (["1.005", "0.125"], ["1.005", "0.125"]),
    ],
)
@pytest.mark.parametrize("size", [1, 10])
def test_the_decimal_mark_is_the_one_that_the_column_shows(cells, expected, size):
    assert list(map(str, values(column(Decimal, *cells), size))) == expected


def test_another_column_may_show_the_decimal_mark():
    row = make_dataclass("Row", [("count", int), ("price", Decimal)])
    assert records(CsvReader(file_of("count;price\n1.200;4,50\n"), row)) == [row(1200, Decimal("4.50"))]


@pytest.mark.parametrize("kind", [int, float, Decimal])
@pytest.mark.parametrize("cell", ["1,234", "1.000"])
def test_a_decimal_mark_that_never_shows_is_asked_for(kind, cell):
    message = refusal(column(kind, "7", cell))
    assert f'line 3: value is "{cell}"' in message
    assert "Set the file's decimal_mark option" in message


@pytest.mark.parametrize(("proof", "expected"), [("31/01/2024", date(2024, 2, 1)), ("1/31/2024", date(2024, 1, 2))])
def test_a_date_far_ahead_settles_the_order_and_restarts_keep_it(proof, expected):
    cells = ["01/02/2024"] * 2500 + [proof, "01/02/2024"]
    found = restarting(lambda: column(date, *cells), 1251)
    assert [each.record.value for each in found] == [expected] * 2500 + [date(2024, 1, 31), expected]


def test_a_date_order_that_never_shows_is_asked_for():
    assert refusal(column(date, "05/05/2024", "01/02/2024")) == (
        'people.csv, line 3: value is "01/02/2024", which may have the day or the month first. Nothing else in the '
        "file shows which. Set the file's date_order option to DMY (day first) or MDY (month first)."
    )


def test_the_operators_option_beats_the_jobs_which_beats_the_file():
    cells, job = ["01/02/2024", "31/01/2024"], {"date_order": "MDY"}
    assert values(column(date, *cells, fixed=job)) == [date(2024, 1, 2), Bad("value is not a date")]
    assert values(column(date, *cells, fixed=job, date_order="DMY")) == [date(2024, 2, 1), date(2024, 1, 31)]
    assert values(column(Decimal, "1,234", fixed={"decimal_mark": "."}, decimal_mark=",")) == [Decimal("1.234")]


def test_a_time_with_no_zone_is_in_the_jobs():
    zone = ZoneInfo("Asia/Tokyo")
    assert values(column(datetime, "2024-01-31 09:00:00"), time_zone=zone) == [datetime(2024, 1, 31, 9, tzinfo=zone)]


def test_without_a_header_columns_are_in_field_order_or_named():
    assert records(CsvReader(file_of("Ann,31,a@x.org\n"), Person, header=False)) == [ANN]
    file = file_of("31;x;Ann;a@x.org;\n")
    assert records(CsvReader(file, Person, False, ";", columns=["age", "_", "first_name", "email"])) == [ANN]


def test_the_wrong_separator_fails_the_file_and_the_option_cures_it():
    content = "Ann\t31\ta@x.org\n" * 500
    assert "delimiter option" in refusal(CsvReader(file_of(content), Person, header=False))
    assert records(CsvReader(file_of(content, delimiter="tab"), Person, header=False)) == [ANN] * 500
    assert "one character" in refusal(people(CLEAN, delimiter="::"))


@pytest.mark.parametrize("content", ["a;b\n1;2,5\n", "Title\n\na;b\n1;2,5\n"])
def test_a_dict_takes_every_column_as_text(content):
    assert records(CsvReader(file_of(content), dict)) == [{"a": "1", "b": "2,5"}]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"%PDF-1.7\n\xe2\xe3", "PDF"),
        (workbook_of({"a": [[1]]}).open().read(), "Excel workbook"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-le"), "UTF-16"),
        (bytes(range(256)), "not UTF-8"),
        (b'[{"first_name": "Ann", "age": 31, "email": "a"}]', "JSON"),
        (b"<!DOCTYPE html>\n<html>Please log in</html>", "HTML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_csv_is_named_for_what_it_is(content, named, header):
    assert named in refusal(CsvReader(file_of(content), Person, header=header))


def test_the_wrong_encoding_deep_in_a_file_names_its_line_and_the_cure():
    content = (HEADER + "Ann,31,a@x.org\r\n" * 20_000 + "Zoë,1,z\r\n").encode("cp1252")
    assert refusal(people(content)).startswith(
        "people.csv, line 20,002: This is not UTF-8 text. Set the file's encoding"
    )
    assert records(people(content, encoding="cp1252"))[-1].first_name == "Zoë"
    assert 'no encoding "base64"' in refusal(people(content, encoding="base64"))


def test_a_corrected_field_or_line_is_converted_as_the_file_was():
    reader = column(date, "31/01/2024", "soon", "1;2")
    _, bad_value, bad_line = entries(reader)
    assert (bad_value.record.field, bad_value.fields) == ("value", {"id": "1", "value": "soon"})
    assert revived(reader, [bad_value], {"value": "01/02/2024"})[0].value == date(2024, 2, 1)
    assert revived(reader, [bad_line], {WHOLE_TEXT: "2;03/04/2024"})[0].value == date(2024, 4, 3)


def test_a_correction_may_bring_fields_for_a_line_that_did_not_split():
    reader = people(HEADER + "Ann,31\n")
    assert revived(reader, entries(reader), {"first_name": "Ann", "age": "31", "email": "a@x.org"}) == [ANN]


def test_an_unclear_correction_fails_only_its_own_record():
    reader = column(date, "soon")
    [error] = revived(reader, entries(reader), {"value": "01/02/2024"})
    assert str(error).endswith("Write 2024-02-01 or 2024-01-02.")


@pytest.mark.parametrize("gap", [999, 1000, 1001, 2000, 2001, 5500])
def test_a_long_run_of_empty_rows_costs_no_record_and_keeps_line_numbers_true(gap):
    text = "first_name,age,email\n" + "".join(f"{name},31,a@x.org\n" + ",,\n" * gap for name in ("Ann", "Bo"))

    read = [(each.record.first_name, each.line) for each in entries(CsvReader(file_of(text), Person))]

    assert read == [("Ann", 2), ("Bo", gap + 3)]
