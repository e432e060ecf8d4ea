import pytest

from jobs import BadRecord
from jobs.definition.errors import DefinitionError
from jobs.writers import CompositeWriter, CsvWriter, ModelWriter, PerRecordWriter, RoutingWriter
from tests.support.writing import MemoryOutput, MemoryReceipts, messages, write
from tests.testapp.models.writers import Entry, Vendor

pytestmark = pytest.mark.django_db


def sender(sent, refuses=None):
    def send(record, key):
        if record["code"] == refuses:
            raise BadRecord("Refused.")
        sent.append(record["code"])

    return PerRecordWriter(send)


def codes():
    return sorted(Vendor.objects.values_list("code", flat=True))


def test_a_record_that_one_writer_refuses_is_written_by_none_and_shadows_no_other():
    records = [{"code": "a", "number": None}, {"code": "a", "number": 1}, {"code": "a", "number": 2}]
    writer = CompositeWriter(ModelWriter(Vendor, fields=["code"]), ModelWriter(Entry, fields=["number"]))

    assert list(write(writer, records)) == [0, 2]

    assert (codes(), list(Entry.objects.values_list("number", flat=True))) == (["a"], [1])
    assert (writer.transactional, writer.appends) == (True, True)


def test_an_outside_call_comes_last_and_once_and_its_refusal_is_taken_back_from_the_table():
    sent = []
    writer = CompositeWriter(sender(sent, refuses="b"), ModelWriter(Vendor))

    assert list(write(writer, [{"code": code} for code in "abac"])) == [1, 2]

    assert sent == codes() == ["a", "c"]
    assert not writer.transactional


def test_two_outside_writers_keep_their_own_receipts_and_a_refusal_says_what_had_gone_out():
    first, second = [], []
    writer = CompositeWriter(sender(first), sender(second, refuses="b"))

    refusals = write(writer, [{"code": "a"}, {"code": "b"}], receipts=MemoryReceipts())

    assert (first, second) == (["a", "b"], ["a"])
    assert messages(refusals) == {1: "Refused. It had already gone to PerRecordWriter, which cannot take it back."}


def test_each_record_goes_to_the_writer_for_its_class():
    writer = RoutingWriter({Vendor: ModelWriter(Vendor), Entry: ModelWriter(Entry)})

    refusals = write(writer, [Entry(number=1), Vendor(code="a"), "other", Vendor(code="a")])

    assert messages(refusals) == {2: "There is no writer for str.", 3: 'code is "a", which already exists.'}
    assert (codes(), Entry.objects.count()) == (["a"], 1)


def test_routes_that_share_a_writer_keep_their_records_in_order():
    output = MemoryOutput()
    shared = CsvWriter(output, header=False)

    write(RoutingWriter({0: shared, 1: shared}, by=lambda record: record["n"] % 2), [{"n": n} for n in range(3)])

    assert output.content.split() == [b"0", b"1", b"2"]


def test_two_writers_cannot_share_a_file():
    with pytest.raises(DefinitionError, match="same output"):
        CompositeWriter(CsvWriter(MemoryOutput()), CsvWriter(MemoryOutput()))
