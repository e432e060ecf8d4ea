"""What a file's values show of its dates and numbers, and the read options for what they cannot show."""

from dataclasses import make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from jobs import BadFile
from jobs.definition.errors import DefinitionError
from jobs.readers import Control, CsvReader, Delimited, ExcelReader, JsonLinesReader, LineReader
from tests.support.reading import Bad, batches, column, entries, file_of, records, refusal, revived, values, workbook_of

Title = make_dataclass("Title", [("id", int), ("title", str)])
Amount = make_dataclass("Amount", [("value", Decimal)])
TWO_WAYS = [
    (date, "01/02/2024", "13/04/2024", "04/13/2024", "date_order"),
    (datetime, "01/02/2024 09:00", "13/04/2024 09:00", "04/13/2024 09:00", "date_order"),
    (Decimal, "1,234", "4.50", "4,50", "decimal_mark"),
]


@pytest.mark.parametrize(("kind", "unclear", "usual", "other", "option"), TWO_WAYS)
def test_no_unclear_value_is_read_if_one_value_anywhere_disagrees(kind, unclear, usual, other, option):
    with pytest.raises(BadFile) as raised:
        next(batches(column(kind, unclear, *[usual] * 2500, other), 1))
    assert all(part in str(raised.value) for part in ("Line 3 has", "line 2,503 has", f"{option} option"))


@pytest.mark.parametrize(("kind", "unclear", "usual", "other", "option"), TWO_WAYS)
@pytest.mark.parametrize("gap", [1, 2500])
def test_clear_values_that_disagree_stop_the_file_until_the_option_says_which_are_bad(
    kind, unclear, usual, other, option, gap
):
    cells = [*[usual] * gap, other]
    assert f"{option} option" in refusal(column(kind, *cells))
    found = values(column(kind, *cells, **{option: "DMY" if option == "date_order" else "."}))
    assert [isinstance(each, Bad) for each in found] == [False] * gap + [True]


def test_an_answer_that_an_older_checkpoint_holds_still_stands():
    reader = column(date, "13/04/2024", "01/02/2024", "04/13/2024")
    first = next(batches(column(date, "13/04/2024"), 1)).checkpoint
    old = {"file": 0, "position": first["position"], "inferred": {"Row.value date_order": "DMY"}}
    [batch] = batches(reader, checkpoint=old)
    assert (batch.records[0].value, batch.records[1].cause) == (date(2024, 2, 1), "value is not a date")


@pytest.mark.parametrize(
    "reader",
    [
        lambda *cells: ExcelReader(workbook_of({"a": [["value"], *([cell] for cell in cells)]}), Amount),
        lambda *cells: JsonLinesReader(
            file_of("".join(f'{{"value": {x!r}}}\n' for x in cells).replace("'", '"')), Amount
        ),
    ],
)
def test_a_stored_number_says_nothing_of_how_text_is_written(reader):
    assert values(reader(7.5, "1,234", "2,5", 1.234)) == list(map(Decimal, ["7.5", "1.234", "2.5", "1.234"]))
    assert "decimal_mark option" in refusal(reader(7.5, "1,234"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,234.50", "-$3", "$-4", "($5.00)", "$1,234", "6"], ["1234.50", "-3", "-4", "-5.00", "1234", "6"]),
        (["1.234,50 €", "€ 2", "-1,234€"], ["1234.50", "2", "-1.234"]),
        (["R$ 1,50"], ["1.50"]),
        (["￥１，２３４．５", "¥7"], ["1234.5", "7"]),
    ],
)
def test_an_amount_may_have_the_sign_of_its_columns_one_currency(cells, expected):
    assert list(map(str, values(column(Decimal, *cells)))) == expected


def test_in_a_column_of_several_currencies_every_amount_with_a_sign_is_bad():
    reader = column(Decimal, *["$5"] * 1500, "6", "€7", "8%")
    mixed = Bad("value is in a column of several currencies")
    assert values(reader, 100) == [mixed] * 1500 + [Decimal(6), mixed, Bad("value is not a number")]
    assert revived(reader, entries(reader)[:1], {"value": "5"})[0].value == 5


@pytest.mark.parametrize(
    ("kind", "cell", "options", "expected"),
    [
        (date, "31/01/24", {"century": 2000}, date(2024, 1, 31)),
        (date, "1/31/50", {"century": "1950"}, date(1950, 1, 31)),
        (date, "31-Jan-49", {"century": 1950}, date(2049, 1, 31)),
        (date, "24-01-31", {"century": 2000, "date_order": "YMD"}, date(2024, 1, 31)),
        (datetime, "31.01.24 09:30", {"century": 2000}, datetime(2024, 1, 31, 9, 30, tzinfo=UTC)),
        (date, "45376", {"date_serials": 1900}, date(2024, 3, 25)),
        (date, "43914", {"date_serials": "1904"}, date(2024, 3, 25)),
        (datetime, "45376,3958333333", {"date_serials": 1900}, datetime(2024, 3, 25, 9, 30, tzinfo=UTC)),
        (int | None, "n/a", {"empty_values": "NULL, n/a"}, None),
        (date | None, " NULL", {"empty_values": ["NULL"]}, None),
    ],
)
def test_a_value_that_needs_an_answer_names_the_option_that_gives_it(kind, cell, options, expected):
    assert f"the file's {next(iter(options))} option" in str(entries(column(kind, cell))[0].record)
    assert values(column(kind, cell, **options)) == values(column(kind, cell, fixed=options)) == [expected]


def test_years_of_two_digits_still_show_the_date_order_or_leave_it_open():
    assert values(column(date, "01/02/24", "01/31/24", century=2000))[0] == date(2024, 1, 2)
    assert "date_order option" in refusal(column(date, "01/02/24", century=2000))


def test_a_short_date_with_dashes_may_start_with_its_year():
    assert "date_order option to DMY, MDY or YMD" in refusal(column(date, "24-01-31", century=2000))
    assert values(column(date, "24-01-31", century=2000, date_order="DMY")) == [date(2031, 1, 24)]


@pytest.mark.parametrize("proof", [" 13/4/2024", "13. 4. 2024", "１３/04/2024", "13-04-2024 00:00"])
def test_any_real_day_over_twelve_shows_the_order(proof):
    assert values(column(date, "01/02/2024", "02/30/2024", "2024-04-13", proof))[0] == date(2024, 2, 1)


def test_only_a_whole_value_as_given_is_a_marker_for_an_empty_one():
    assert values(column(str | None, "NULL", "Null", "NULL x", empty_values="NULL")) == [None, "Null", "NULL x"]


@pytest.mark.parametrize("option", [{"century": 24}, {"quote": "ab"}, {"date_serials": 1970}, {"header_line": 0}])
def test_a_keyword_that_makes_no_sense_is_the_developers_mistake(option):
    with pytest.raises(DefinitionError, match=f"The read option {next(iter(option))} is"):
        CsvReader([], **option)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ('1,"Blue" paint\n2,"Red"\n3,"open\n4,shut"\n', {"quote": "None"}, ['"Blue" paint', '"Red"', '"open', 'shut"']),
        ("1,'a,b'\n2,'it''s'\n3, 'x\ny'\n4,\"c\"\n", {"quote": "'"}, ["a,b", "it's", "x\ny", '"c"']),
        ('1,"a \\"big\\" one"\n2,a\\,b\n3,"\\\\"\n', {"escape": "backslash"}, ['a "big" one', "a,b", "\\"]),
        ("1,C:\\new\n2,\\N\n3,a\\\nb\n", {"escape": "\\", "quote": "none"}, ["C:\\new", "\\N", "a\nb"]),
        ('1, "a, b"\n2, "c\nd"\n3, e\n4,"f, ""g"""\n5, "h" i\n', {}, ["a, b", "c\nd", " e", 'f, "g"', ' "h" i']),
    ],
)
def test_values_are_quoted_and_escaped_as_the_options_say(rows, options, expected, size):
    for reader in (
        CsvReader(file_of("id,title\n" + rows, **options), Title),
        CsvReader(file_of("id,title\n" + rows), Title, **options),
    ):
        assert [each.title for each in records(reader, size)] == expected


def test_a_delimited_layout_follows_the_quote_option():
    assert records(LineReader(file_of("1,'a,b'\n", quote="'"), Delimited(Title))) == [Title(1, "a,b")]


def test_a_delimited_layout_follows_the_operators_separator_but_a_csv_files_trailer_keeps_its_own():
    assert records(LineReader(file_of("1;a,b\n", delimiter=";"), Delimited(Title))) == [Title(1, "a,b")]
    trailer = Control("END", Delimited(Amount, "|", columns=["_", "value"]), count="value")
    assert records(CsvReader(file_of("id;title\n1;a\nEND|1\n"), Title, delimiter=";", trailer=trailer)) == [
        Title(1, "a")
    ]


def test_a_quote_that_is_out_of_place_names_the_options():
    [entry] = entries(CsvReader(file_of('id,title\n1,"a \\"big\\" one"\n'), Title))
    assert "set its quote option or its escape option" in str(entry.record)
