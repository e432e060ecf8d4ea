"""Which row is the header, which separator it has, and which column fills which field."""

from dataclasses import dataclass, make_dataclass
from typing import Annotated

import pytest

from jobs.readers import Column, CsvReader, ExcelReader, JsonLinesReader
from tests.support.reading import Bad, entries, file_of, numbered, records, refusal, revived, workbook_of


@dataclass
class Tool:
    id: int
    name: str
    colour: str | None = None


@dataclass
class Label:
    code: str
    name: str


def as_csv(text, record, **options):
    return CsvReader(file_of(text, **options), record)


def as_sheet(text, record, **options):
    return ExcelReader(workbook_of({"a": [line.split(",") for line in text.splitlines()]}, **options), record)


both = pytest.mark.parametrize("table", [as_csv, as_sheet])


@both
@pytest.mark.parametrize("second", ["id,name,colour", "name,id", "NAME,Id"])
@pytest.mark.parametrize("gap", [1, 1500])
def test_a_second_header_with_other_columns_stops_the_file(table, second, gap):
    text = "id,name\n" + "1,anvil\n" * gap + f"{second}\n3,4\n"
    assert f"line {gap + 2:,}: This is a second header" in refusal(table(text, Tool))


@both
def test_the_operator_can_say_that_all_above_a_second_header_is_titles(table):
    assert records(table("id,name\n1,anvil\nid,name,colour\n3,saw,red\n", Tool, header_line=3)) == [
        Tool(3, "saw", "red")
    ]


@both
def test_a_row_of_group_names_right_above_the_header_is_a_title(table):
    assert records(table("id,name,\nid,name,colour\n3,saw,red\n", Tool)) == [Tool(3, "saw", "red")]


@both
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,anvil\nid,name\n2,bucket\n", Tool(2, "bucket")),
        ("1,anvil\nid,name,colour\n2,bucket,red\n", Tool(2, "bucket", "red")),
        ("A,anvil\ncode,name\nB,bucket\n", Label("B", "bucket")),
    ],
)
def test_a_record_above_the_header_is_not_passed_over(table, text, expected):
    assert "line 1: This looks like a record" in refusal(table(text, type(expected)))
    assert records(table(text, type(expected), header_line=2)) == [expected]


@both
def test_a_row_that_cannot_be_a_record_is_a_title(table):
    assert records(table("Made by,Ann\nid,name\n1,anvil\n", Tool)) == [Tool(1, "anvil")]
    assert records(table("Made by,Ann\ncode,name,note\nA,anvil,x\n", Label)) == [Label("A", "anvil")]


@both
def test_a_repeated_header_is_found_in_any_letter_case_and_among_numbers(table):
    assert records(table("code,name\nA,anvil\nCODE,Name\n", Label))[1] == Bad("Repeated header")
    assert records(table("name,2024\nA,5\nname,2024\n", dict))[1] == Bad("Repeated header")


@both
def test_a_repeated_header_is_a_bad_record_and_stays_one_in_a_replay(table):
    reader = table("code,name\nA,anvil\ncode,name\nB,bucket\n", Label)
    assert records(reader) == [Label("A", "anvil"), Bad("Repeated header"), Label("B", "bucket")]
    assert revived(reader, entries(reader))[1].cause == "Repeated header"


def test_a_required_column_with_another_symbol_is_missing():
    record = make_dataclass("Row", [("id", int), ("cost", Annotated[int, Column("Cost (£)")])])
    assert 'The column "Cost (£)" is missing' in refusal(as_csv("id,Cost (€)\n1,5\n", record))


def test_exports_that_were_joined_lose_their_byte_order_marks():
    joined = "\ufeffcode,name\nA,anvil\n" + '\ufeff"code",name\nB,bucket\n'
    assert numbered(as_csv(joined, Label)) == [
        (2, Label("A", "anvil")),
        (3, Bad("Repeated header")),
        (4, Label("B", "bucket")),
    ]
    bare = file_of("\ufeffA,anvil\n\ufeffB,bucket\n")
    assert records(CsvReader(bare, Label, header=False)) == [Label("A", "anvil"), Label("B", "bucket")]
    assert records(JsonLinesReader(file_of('\ufeff{"a": 1}\n' * 2))) == [{"a": "1"}] * 2


def test_rows_may_leave_off_unused_columns_only_if_all_do():
    assert records(as_csv("id,name,yes,no\n1,anvil\n2,saw\n", Tool)) == [Tool(1, "anvil"), Tool(2, "saw")]
    assert records(as_csv("id,name,yes\n1,x\n2,saw,x\n", Tool)) == [Bad("Too few fields"), Tool(2, "saw")]
    assert records(as_csv("id,name,colour\n1,red\n", Tool)) == [Bad("Too few fields")]


def test_a_trailing_separator_that_only_some_rows_have_may_be_a_shift_however_many_they_are():
    found = records(as_csv("code,name\n" + "Lee, Al,\n" * 5 + "B,bucket\n", Label))
    assert found == [Bad("Too many fields")] * 5 + [Label("B", "bucket")]


@both
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",,\nid,name,qty\n1,anvil,2\n" + ",,\n" * 20, [{"id": "1", "name": "anvil", "qty": "2"}]),
        ("Stock,\nMarch,\nid,name\n1,anvil\n", [{"id": "1", "name": "anvil"}]),
        (",a,b\nnorth,1,2\n", [{"column_1": "north", "a": "1", "b": "2"}]),
        (",a\nnorth,1\n", [{"column_1": "north", "a": "1"}]),
        ("a,,b\n1,,2\n", [{"a": "1", "b": "2"}]),
        ("a,b,\n1,2,\n3,4,x\n", [{"a": "1", "b": "2", "column_3": ""}, {"a": "3", "b": "4", "column_3": "x"}]),
        ("0,1\n1,0\n", [{"0": "1", "1": "0"}]),
    ],
)
def test_a_dict_has_every_column_with_a_heading_or_a_value(table, text, expected):
    assert records(table(text, dict)) == expected


@both
def test_a_value_far_down_in_a_column_with_no_heading_is_not_dropped(table):
    assert records(table("a,,b\n" + "1,,2\n" * 150 + "3,x,4\n", dict))[-1] == Bad("Too many fields")


@both
def test_a_title_that_could_be_the_header_of_a_dict_is_asked_about(table):
    text = "Stock list,March\nid,name,qty\n1,anvil,2\n"
    assert "line 1: This may be the header or a title. Set the file's header_line" in refusal(table(text, dict))
    assert records(table(text, dict, header_line=2)) == [{"id": "1", "name": "anvil", "qty": "2"}]
    assert "No row starts on this line" in refusal(table(text, dict, header_line=9))


def test_one_column_of_values_with_separators_is_not_taken_for_a_title_and_a_table():
    assert "header_line option" in refusal(as_csv("price\n1,50\n2,75\n", dict))
    assert records(as_csv("price\n1,50\n", dict, delimiter=";")) == [{"price": "1,50"}]
    assert records(as_csv("link\na;b\nc\n", dict)) == [{"link": "a;b"}, {"link": "c"}]


def test_two_separators_that_fit_a_dict_are_asked_about_unless_a_row_rules_one_out():
    text = "name;price, net\nanvil;1,50\nbucket;2,75\n"
    assert 'Any of ",", ";" may be the separator. Set the file\'s delimiter option' in refusal(as_csv(text, dict))
    assert records(as_csv(text, dict, delimiter=";"))[0] == {"name": "anvil", "price, net": "1,50"}
    assert records(as_csv(text + "saw;3\n", dict))[0] == {"name": "anvil", "price, net": "1,50"}


@both
@pytest.mark.parametrize(
    ("columns", "headings", "expected"),
    [
        (["margin", "Margin %"], "Margin %,Margin", (2, 1)),
        (["Price (€)", "Price ($)"], "price $,price €", (2, 1)),
        (["Price (€)", "other"], "Price ($),Price (€)", (2, None)),
        (["Price (€)", "other"], "other,Price ($)", (None, 1)),
        (["Price (€)", "other"], "other,price", (2, 1)),
        (["price", "other"], "other,Price ($)", (2, 1)),
        (["margin", "Margin %"], "Margin %,x", (None, 1)),
        (["first_name", "other"], "First Name,first_name", (2, None)),
    ],
)
def test_the_closest_heading_fills_a_field_and_another_symbol_does_not(table, columns, headings, expected):
    fields = [(name, Annotated[int | None, Column(column)], None) for name, column in zip("ab", columns, strict=True)]
    record = make_dataclass("Row", fields)
    assert records(table(f"{headings}\n1,2\n", record)) == [record(*expected)]
