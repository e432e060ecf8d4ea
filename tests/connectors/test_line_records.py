from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest

from jobs.definition.errors import DefinitionError
from jobs.readers import Column, Delimited, FixedWidth, FixedWidthReader, LineReader, RegexReader
from jobs.records import WHOLE_TEXT
from tests.support.reading import Bad, entries, file_of, numbered, records, refusal, revived


@dataclass
class Town:
    name: str
    code: str


@dataclass
class Payment:
    day: Annotated[date, Column(format="%d%m%y")]
    amount: Annotated[Decimal, Column(implied_decimals=2)]


@dataclass
class Head:
    id: int


@dataclass
class Item:
    code: str
    price: Decimal


@dataclass
class Note:
    text: str


@dataclass
class Order:
    head: Head
    items: list[Item]
    note: Note | None


LAYOUTS = {
    "O": FixedWidth(Head, {"_": 1, "id": 3}),
    "I,": Delimited(Item, columns=["_", "code", "price"]),
    "ON": FixedWidth(Note, {"text": (3, 40)}),
}


def test_the_layout_says_whether_widths_count_bytes_or_characters():
    assert records(FixedWidthReader(file_of("Köln  NW\n"), Town, [6, 2])) == [Town("Köln", "NW")]
    assert records(FixedWidthReader(file_of("Köln NW\n"), Town, [6, 2], unit="bytes")) == [Town("Köln", "NW")]
    file = file_of("東京  13\n".encode("shift_jis"), encoding="shift_jis")
    assert records(FixedWidthReader(file, Town, [6, 2], unit="bytes")) == [Town("東京", "13")]


def test_a_line_in_the_other_unit_is_a_bad_record():
    file = file_of("Bonn  NW\nKöln  NW\nAbcdeö\n")
    assert records(FixedWidthReader(file, Town, [6, 2], unit="bytes"))[1:] == [
        Bad("Line too long"),
        Bad("Column ends within a character"),
    ]


def test_trimmed_or_added_trailing_spaces_change_nothing():
    file = file_of("Bonn  N\r\nUlm\r\n\r\nKiel  SH    \r\n")
    assert records(FixedWidthReader(file, Town, [6, 4])) == [Town("Bonn", "N"), Town("Ulm", ""), Town("Kiel", "SH")]


def test_implied_decimals_are_exact_and_a_cut_number_is_bad():
    file = file_of("3101240001250\n310124001250-\n31012400012\n3101240012.50\n")
    assert records(FixedWidthReader(file, Payment, [6, 7])) == [
        Payment(date(2024, 1, 31), Decimal("12.50")),
        Payment(date(2024, 1, 31), Decimal("-12.50")),
        Bad("Line too short"),
        Bad("amount is not a row of digits"),
    ]


def test_positions_count_from_one_and_leave_the_rest_alone():
    reader = FixedWidthReader(
        file_of("Title\nNW-Bonn and more\n"), Town, {"name": (4, 7), "code": (1, 2)}, skip_lines=1
    )
    assert numbered(reader) == [(2, Town("Bonn", "NW"))]


@pytest.mark.parametrize("widths", [[6], {"name": 6}, [6, 0], {"name": (0, 3), "code": (4, 5)}])
def test_a_layout_that_does_not_fit_the_record_is_the_developers_mistake(widths):
    with pytest.raises(DefinitionError):
        FixedWidth(Town, widths)


@pytest.mark.parametrize("pattern", [r"(\w+) in (\w+)", r"(?P<name>\w+)( in )(?P<code>\w+)"])
def test_a_pattern_must_match_the_whole_line_but_for_trailing_spaces(pattern):
    reader = RegexReader(file_of("Bonn in NW  \nUlm in BW!\n"), Town, pattern)
    assert records(reader) == [Town("Bonn", "NW"), Bad("Line does not match")]


def test_a_file_of_which_no_line_matches_fails_as_a_whole():
    assert "None of the first 100 records" in refusal(RegexReader(file_of("a,b\n" * 500), Town, r"(\w+) in (\w+)"))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_that_do_not_start_a_record_continue_one(end):
    file = file_of("1 failed\n  at a\n\n  at b\n\n2 ok\n".replace("\n", end))
    reader = RegexReader(file, dict, r"(?P<id>\d) (?P<text>.*)", starts=r"\d ")
    assert numbered(reader) == [(1, {"id": "1", "text": "failed\n  at a\n\n  at b"}), (6, {"id": "2", "text": "ok"})]


def test_the_longest_prefix_chooses_the_record_type():
    reader = LineReader(file_of("O001\nI,a,1.50\nONfragile\nX\n"), LAYOUTS)
    assert records(reader) == [Head(1), Item("a", Decimal("1.50")), Note("fragile"), Bad("Unknown record type")]


def test_a_skipped_record_keeps_its_type_for_replay():
    reader = LineReader(file_of("O001\nI,a,free\n"), LAYOUTS)
    bad = entries(reader)[1]
    assert bad.fields == {"(type)": "Item", "code": "a", "price": "free"}
    assert revived(reader, [bad], {"price": "0"}) == [Item("a", Decimal(0))]


def test_a_group_of_lines_is_one_record_and_stands_or_falls_whole():
    content = "I,z,1\nO001\nI,a,1.50\nI,b,2\nONfragile\nO002\nI,c,free\nO003\nX\nO004\nONa\nONb\nO005\n"
    reader = LineReader(file_of(content), LAYOUTS, group=Order)
    assert numbered(reader) == [
        (1, Bad("No Head line")),
        (2, Order(Head(1), [Item("a", Decimal("1.50")), Item("b", Decimal(2))], Note("fragile"))),
        (6, Bad("items is not a number")),
        (8, Bad("Unknown record type")),
        (10, Bad("Too many Note lines")),
        (13, Order(Head(5), [], None)),
    ]
    found = entries(reader)
    assert str(found[2].record) == 'items[0].price is "free", which is not a number.'
    assert revived(reader, [found[3]], {WHOLE_TEXT: "O003\r\nONx"}) == [Order(Head(3), [], Note("x"))]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Oslo||01", Town("Oslo", "01")),
        ('"Os||lo"||"0|1"', Town("Os||lo", "0|1")),
        ('"A ""B""" || "01"', Town('A "B"', "01")),
        ('"Oslo"|||01', Town("Oslo", "|01")),
        ('"Oslo"|01', Bad("Misplaced quote")),
    ],
)
def test_a_delimiter_may_have_several_characters(line, expected):
    assert records(LineReader(file_of(line), Delimited(Town, "||"))) == [expected]


def test_a_delimiter_cannot_be_empty():
    with pytest.raises(DefinitionError, match="cannot be empty"):
        Delimited(Town, "")
