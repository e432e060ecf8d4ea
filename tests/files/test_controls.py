from dataclasses import dataclass
from decimal import Decimal

import pytest

from jobs import BadFile
from jobs.definition.errors import DefinitionError
from jobs.readers import Control, CsvReader, Delimited, LineReader
from tests.connectors.test_line_records import LAYOUTS, Order
from tests.support.reading import Bad, batches, file_of, records, refusal, restarting


@dataclass
class Transfer:
    account: int
    amount: Decimal


@dataclass
class FilePreview:
    tag: str
    bank: str


@dataclass
class Closing:
    tag: str
    count: int
    total: Decimal


def trailer(summed="amount", **more):
    return Control("T", Delimited(Closing), count="count", totals={"total": summed}, **more)


def bank(content, **more):
    header = Control("H", Delimited(FilePreview))
    return LineReader(file_of(content, "bank.txt"), Delimited(Transfer), header=header, trailer=trailer(**more))


BODY = "H,North\n1,0.10\n2,0.20\n\n3,-0.05\n"


@pytest.mark.parametrize("size", [1, 2, 3, 10])
def test_a_true_trailer_passes_across_restarts(size):
    assert [each.record.account for each in restarting(lambda: bank(BODY + "T,3,0.25\n\n"), size)] == [1, 2, 3]


@pytest.mark.parametrize("size", [1, 3, 10])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("T,4,0.25", "line 6: The trailer counts 4 records, but the file has 3."),
        ("T,3,0.26", "line 6: The trailer's total is 0.26, but the values of amount add up to 0.25."),
        ("T,x,0.25", 'The trailer cannot be read: count is "x"'),
        ("", "does not end with its trailer"),
        ("T,3,0.25\n4,1", "does not end with its trailer"),
    ],
)
def test_a_false_or_missing_trailer_fails_across_restarts(last, message, size):
    with pytest.raises(BadFile, match=message):
        restarting(lambda: bank(BODY + last), size)


def test_a_small_file_fails_before_it_gives_a_record():
    with pytest.raises(BadFile):
        next(batches(bank(BODY + "T,4,0.25")))


def test_the_header_is_required_and_is_there_for_the_processor():
    reader = bank("H,North\nT,0,0\n")
    assert (records(reader), reader.header.bank) == ([], "North")
    assert "does not start with its header" in refusal(bank("1,0.10\nT,1,0.10\n"))
    assert "does not start with its header" in refusal(bank(""))


def test_a_bad_record_counts_and_so_does_its_amount():
    assert records(bank("H,North\nx,0.10\nT,1,0.10")) == [Bad("account is not a whole number")]
    assert "leaving out 1 that cannot be read" in refusal(bank("H,North\n1,x\nT,1,0.10"))


def test_a_false_total_names_the_bad_line_that_the_step_never_got():
    message = refusal(bank("H,North\n1,0.10\n2,0.2O\nT,2,0.30"))
    assert 'Line 3 is bad: amount is "0.2O"' in message


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("end", ["\x1a", "\r\n\x1a"])
def test_an_end_of_file_mark_is_no_part_of_the_last_line(end, size):
    assert len(restarting(lambda: bank(f"{BODY}T,3,0.25{end}"), size)) == 3
    assert records(CsvReader(file_of(f"account,amount\r\n1,2{end}"), Transfer)) == [Transfer(1, Decimal(2))]


def test_a_count_may_include_the_header_and_the_trailer():
    assert len(records(bank(BODY + "T,5,0.25", counts="all lines"))) == 3


@pytest.mark.parametrize(("counts", "count"), [("records", 2), ("lines", 5)])
def test_groups_are_counted_whole_or_by_line(counts, count):
    file = file_of(f"O001\nI,a,1.50\nI,b,2\nO002\nI,c,3\nT,{count},6.50\n")
    assert (
        len(restarting(lambda: LineReader(file, LAYOUTS, group=Order, trailer=trailer("price", counts=counts)), 1)) == 2
    )


def test_a_long_csv_file_may_have_a_trailer():
    file = file_of("account,amount\n" + "1,0.01\n" * 30_000 + "TOTAL,30000,300.00\n")
    assert len(restarting(lambda: CsvReader(file, Transfer, trailer=trailer()), 7000)) == 30_000


def test_a_total_of_no_known_field_is_the_developers_mistake():
    with pytest.raises(DefinitionError, match="no number field amuont"):
        bank("", summed="amuont")
