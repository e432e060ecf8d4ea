from datetime import date

import pytest

from jobs.repair.lookalikes import is_lookalike

DAMAGED = [
    ("00420", "420"),
    ("00", "0"),
    ("01.10", "1.1"),
    ("+491701234567", "491701234567"),
    ("+491701234567", "4.91701E+11"),
    ("4111111111111111", "4.11111E+15"),
    ("4111111111111111", "4,11111E+15"),
    ("4111111111111119", "4111111111111110"),
    ("9007199254740993123", "9007199254740990000"),
    ("100000000000", "1E+11"),
    ("0.1234567890123", "0.123456789"),
    ("1E5", "1.00E+05"),
    ("2024-01-02", "1/2/2024"),
    ("2024-01-02", "02.01.2024"),
    ("2024-01-02", "02/01/24"),
    ("01/02/2024", "1/2/2024"),
    ("31 Jan 2024", "31-Jan-24"),
    ("2024-01-31 14:30:45", "1/31/2024 14:30"),
    ("2024-01-31 14:30:45.123", "30:45.1"),
    ("14:30", "2:30:00 PM"),
    ("1987-02-28", "31836"),
    ("1-2", "2-Jan"),
    ("3/4", f"3/4/{date.today().year}"),
    ("1.2", "01. Feb"),
    ("MARCH1", "1-Mar"),
    ("SEPT2", "2-Sep"),
    ("Łukasz", "?ukasz"),
    ("Léa", "LÃ©a"),
    ("x" * 40_000, "x" * 32_767),
]
RESPELLED = [
    ("1.50", "1.5"),
    ("1,234.50", "1234.5"),
    ("1.50", "1,5"),
    ("12.0", "12"),
    ("(5)", "-5"),
    ("true", "TRUE"),
    ("false", "FALSCH"),
    ("31/01/2024", "2024-01-31"),
    ("2024-01-31", "1/31/2024"),
    ("1979-13-01", "1/13/1979"),
]
BLANKS = [(" 12 ", "12"), ("a\r\nb", "a\nb"), ("a\0b", "ab"), ("é", "e\u0301")]
MEANT = [
    ("forty", "40"),
    ("-5", "5"),
    ("420", "00420"),
    ("00420", "00421"),
    ("00420", "421"),
    ("12.5", "12"),
    ("1.005", "1.01"),
    ("1.005", "1"),
    ("150", "15"),
    ("1.50", "150"),
    ("99999999999", "100"),
    ("491701234567", "491701234568"),
    ("491701234567", "491701234560"),
    ("2024-01-02", "2024-02-01"),
    ("01/02/2024", "02/01/2024"),
    ("1987-02-30", "2/28/1987"),
    ("1987-02-30", "1987-02-28"),
    ("555 0100", "555-0100"),
    ("1991-11-O4", "11/4/1991"),
    ("2024-01-31 14:30:45", "1/31/2024 15:30"),
    ("09/08/1997?", "09/08/1997"),
    ("Léa", "Lea"),
    ("ann", "Ann"),
    ("May 5th Road", "5 May Road"),
    ("", "0"),
    ("0", ""),
]


def verdicts(old, new):
    """For a sound field, for one that was refused, and for one that could not be read."""
    return [is_lookalike(old, new, at_fault=level > 0, unreadable=level > 1) for level in range(3)]


@pytest.mark.parametrize(("old", "new"), DAMAGED, ids=lambda text: text[:24])
def test_damage_is_never_taken_for_a_correction(old, new):
    assert verdicts(old, new) == [True, True, True]


@pytest.mark.parametrize(("old", "new"), RESPELLED, ids=ascii)
def test_another_spelling_of_the_same_value_is_a_correction_only_where_it_could_not_be_read(old, new):
    assert verdicts(old, new) == [True, True, False]


@pytest.mark.parametrize(("old", "new"), BLANKS, ids=ascii)
def test_removing_blanks_is_a_correction_only_in_the_field_at_fault(old, new):
    assert verdicts(old, new) == [True, False, False]


@pytest.mark.parametrize(("old", "new"), MEANT)
def test_what_no_spreadsheet_does_by_itself_is_a_correction(old, new):
    assert verdicts(old, new) == [False, False, False]
