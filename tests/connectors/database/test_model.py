import random
import uuid
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, validate_email
from django.db.models import DecimalField, DurationField, F
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.connectors.database.model_columns import column_of
from jobs.connectors.database.validation import PLAIN_EMAILS
from jobs.definition.errors import DefinitionError
from jobs.writers import ModelWriter
from tests.support.writing import fields, messages, sql, write
from tests.testapp.models.writers import Article, Entry, Member, Seat, Specimen, Vendor

pytestmark = pytest.mark.django_db


@dataclass
class Line:
    number: int
    text: str


def articles(*names):
    return list(Article.objects.order_by("code").values_list(*names, flat=len(names) == 1))


def test_dataclasses_dicts_named_tuples_and_instances_are_matched_by_name():
    pair = namedtuple("Pair", "text number")

    assert write(ModelWriter(Entry), [Line(1, "a"), {"text": "b", "number": 2}, pair("c", 3), Entry(number=4)]) == {}

    assert sorted(Entry.objects.values_list("number", "text")) == [(1, "a"), (2, "b"), (3, "c"), (4, "")]


def test_a_field_that_matches_no_column_is_an_error_unless_fields_leaves_it_out():
    with pytest.raises(DefinitionError, match=r"no column txet\. Did you mean text"):
        write(ModelWriter(Entry), [{"number": 1, "txet": "a"}])

    write(ModelWriter(Entry, fields=["number"]), [{"number": 1, "txet": "a"}])

    assert list(Entry.objects.values_list("number", "text")) == [(1, "")]


def test_a_class_without_a_required_field_is_an_error_and_a_dict_without_it_a_bad_record():
    with pytest.raises(DefinitionError, match="needs number"):
        write(ModelWriter(Entry), [namedtuple("Text", "text")("a")])

    assert messages(write(ModelWriter(Entry), [{"number": 1}, {"text": "a"}])) == {
        1: "number is empty, but it needs a value."
    }


SPECIMENS = [
    {},
    {"text": 'tab\t, line\n\r, \\N, \\., "q" {é}', "label": "NULL", "number": 1, "ratio": 1e-7, "flag": True},
    {"text": "\\.", "amount": Decimal("12345678901234567890123456.0001"), "day": date(33, 1, 2), "ratio": None},
    {"moment": datetime(2024, 3, 31, 2, 30, 0, 5, ZoneInfo("Asia/Kolkata")), "clock": time(1, 2, 3, 4)},
    {"span": timedelta(days=-3, microseconds=1), "data": {"a": [1, None, "é\n\\u0000"]}, "blob": b"\0\\\xff"},
    {"data": "text", "address": "::ffff:0a0a:0a0a", "file": "a/b.txt", "mirrored": "abc", "ratio": float("inf")},
    {"data": False, "amount": 1, "label": 12, "day": "2024-01-31", "number": "3", "flag": 1},
]


@pytest.mark.parametrize("make", [dict, Specimen])
@pytest.mark.parametrize("key", [None, "id"])
def test_the_rows_are_those_that_bulk_create_stores(make, key):
    def stored():
        return sql("SELECT s::text FROM testapp_specimen s ORDER BY id")

    given = [{"id": uuid.UUID(int=number), **values} for number, values in enumerate(SPECIMENS)]
    Specimen.objects.bulk_create(Specimen(**values) for values in given)
    expected = stored()
    Specimen.objects.all().delete()

    assert write(ModelWriter(Specimen, key=key), [make(**values) for values in given]) == {}

    assert stored() == expected


def test_a_default_that_is_a_function_is_called_for_each_row():
    write(ModelWriter(Specimen), [{"text": "a"}, {"text": "b"}, {"id": None}])

    assert Specimen.objects.values("id").distinct().count() == 3


def test_the_sequence_moves_past_explicit_ids_and_never_back():
    sql("ALTER SEQUENCE testapp_entry_id_seq RESTART")
    records = [{"id": None, "number": 0}, {"id": 1, "number": 1}, {"id": 500, "number": 2}, {"id": 7, "number": 3}]

    assert write(ModelWriter(Entry), records, size=3) == {}

    assert Entry.objects.get(number=0).id == 501
    assert Entry.objects.create(number=4).id == 502


def test_a_dry_run_sets_no_sequence():
    before = Entry.objects.create(number=0).id

    write(ModelWriter(Entry), [{"id": before + 1000, "number": 1}], dry_run=True)

    assert Entry.objects.create(number=2).id == before + 1


def test_a_time_without_a_zone_is_in_the_jobs():
    write(ModelWriter(Specimen), [{"moment": datetime(2024, 1, 1, 12)}], time_zone=ZoneInfo("Asia/Tokyo"))

    assert Specimen.objects.get().moment == datetime(2024, 1, 1, 3, tzinfo=UTC)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("name", "x" * 21, f'name is "{"x" * 21}", which is longer than 20 characters.'),
        ("name", "x" * 20 + " ", f'name is "{"x" * 20} ", which is longer than 20 characters.'),
        ("name", "a\0b", 'name is "a\\x00b", which holds a NUL character.'),
        ("name", "\ud800", 'name is "\\ud800", which is not valid Unicode.'),
        ("name", None, "name is empty, but it needs a value."),
        ("name", ["a"], "name is ['a'], which is not text."),
        ("stock", 32768, "stock is 32768, which is not between -32,768 and 32,767."),
        ("stock", 1.5, "stock is 1.5, which is not a whole number."),
        ("stock", "many", 'stock is "many", which is not a whole number.'),
        ("price", Decimal("1.005"), "price is 1.005, which has more than 2 decimal places."),
        ("price", 1.005, "price is 1.005, which has more than 2 decimal places."),
        ("price", 10000, "price is 10000, which has more than 4 digits before the decimal point."),
        ("price", Decimal("NaN"), "price is NaN, which is not a number."),
        ("price", -1, "price breaks the table's rule article_price_not_negative."),
        ("notes", [float("nan")], "notes is [nan], which its column cannot hold."),
        ("notes", ["\0"], "notes is ['\\x00'], which its column cannot hold."),
        ("vendor", 999999, "vendor is 999999, which does not exist."),
        ("code", "a", 'code is "a", which already exists.'),
    ],
    ids=ascii,
)
def test_a_value_that_does_not_fit_costs_only_its_record_and_names_its_field(field, value, message):
    sound = {"name": "n", "price": Decimal("1.500"), "stock": 1, "notes": {}, "vendor": None}
    records = [{**sound, "code": "a"}, {**sound, "code": "b", field: value}, {**sound, "code": "c"}]

    refusals = write(ModelWriter(Article), records)

    assert (messages(refusals), fields(refusals)) == ({1: message}, {1: field})
    assert refusals[1].cause.startswith(field)
    assert f" {value}," not in refusals[1].cause
    assert articles("code") == ["a", "c"]


def test_a_time_of_day_is_not_cut_off_a_date():
    refusals = write(ModelWriter(Specimen), [{"day": datetime(2024, 1, 1)}, {"day": datetime(2024, 1, 1, 9)}])

    assert fields(refusals) == {1: "day"}
    assert Specimen.objects.get().day == date(2024, 1, 1)


def test_a_query_expression_is_a_mistake_in_the_job():
    with pytest.raises(DefinitionError, match="number is a query expression"):
        write(ModelWriter(Entry), [Entry(number=F("number") + 1)])


@pytest.mark.parametrize("key", [None, "code"])
@pytest.mark.parametrize("seed", range(8))
def test_a_chunk_is_written_as_its_records_would_be_one_at_a_time(seed, key):
    pick = random.Random(seed).choice
    vendor = Vendor.objects.create(code="v")
    records = [
        {"id": pick(range(1, 90)), "code": str(pick(range(40))), "name": pick([str(n)] * 9 + ["x" * 21])}
        | {"price": pick([1] * 6 + [-1]), "vendor": pick([vendor.pk] * 4 + [None, -1])}
        | pick([{}, {"stock": n}] if seed % 2 else [{}])
        for n in range(80)
    ]
    if key:
        records = [{name: value for name, value in record.items() if name != "id"} for record in records]
    expected = fields(write(ModelWriter(Article, key=key), records, size=1)), articles("code", "name", "stock")
    Article.objects.all().delete()

    refusals = write(ModelWriter(Article, key=key), records, size=pick([7, 30, 80]))

    assert (fields(refusals), articles("code", "name", "stock")) == expected
    assert 10 < len(refusals) < 70


def test_duplicates_are_found_without_a_statement_for_each(monkeypatch):
    from jobs.connectors.database.writing import wire

    copies, copy = [], wire.copy
    monkeypatch.setattr(wire, "copy", lambda *arguments: copies.append(rows := copy(*arguments)) or rows)
    monkeypatch.setattr("jobs.db.errors.explain", None)

    refusals = write(ModelWriter(Vendor), [{"code": str(n - (n % 10 == 9))} for n in range(1000)], size=200)

    assert (list(refusals), len(copies)) == (list(range(9, 1000, 10)), 5)


def test_a_partial_unique_index_on_an_expression_refuses_only_the_rows_that_it_covers():
    emails = [("a@example.com", True), ("A@example.com", False), ("A@example.com", True), ("a@example.com", False)]

    refusals = write(ModelWriter(Member), [{"email": email, "active": active} for email, active in emails])

    assert fields(refusals) == {2: "email"}


def test_a_row_may_refer_to_a_later_one_in_its_chunk():
    sponsors = {1: 3, 2: 99, 3: None}
    records = [{"id": id_, "email": f"m{id_}@example.com", "sponsor_id": sponsor} for id_, sponsor in sponsors.items()]

    assert fields(write(ModelWriter(Member), records)) == {1: "sponsor_id"}


def test_choices_and_validators_apply_unless_they_are_turned_off():
    sound = {"level": "b", "age": None, "zip": ""}
    faults = [{}, {"email": "nobody"}, {"level": "z"}, {"age": 151}, {"zip": "x"}, {"email": "o'neil@example.com"}]
    records = [{**sound, "email": f"m{n}@example.com", **fault} for n, fault in enumerate(faults)]

    refusals = write(ModelWriter(Member), records)

    assert fields(refusals) == {1: "email", 2: "level", 3: "age", 4: "zip"}
    assert str(refusals[1]) == 'email is "nobody", which is not valid. Enter a valid email address.'
    assert write(ModelWriter(Member, validate=False), records[1:5]) == {}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.builds("{}@{}.{}".format, *[st.text("ab1._-+é", min_size=1, max_size=4)] * 3))
def test_the_quick_check_of_addresses_passes_none_that_django_refuses(address):
    try:
        validate_email(address)
    except ValidationError:
        assert not PLAIN_EMAILS.fullmatch(f"a@example.com\n{address}\n")


def test_foreign_keys_are_looked_up_by_code_with_one_query_per_chunk(django_assert_num_queries):
    Vendor.objects.bulk_create([Vendor(code="v"), Vendor(code="12")])
    records = [{"code": str(n), "vendor": code} for n, code in enumerate(["v", "nope", 12, None, "", "a\0"])]

    with django_assert_num_queries(3):  # With the savepoint and its release.
        refusals = write(ModelWriter(Article, lookups={"vendor": "code"}), records)

    assert fields(refusals) == {1: "vendor", 5: "vendor"}
    assert str(refusals[1]) == 'vendor is "nope", which does not exist.'
    assert articles("vendor__code") == ["v", "12", None, None]


def test_a_code_that_several_rows_have_is_a_bad_record():
    Vendor.objects.bulk_create([Vendor(code="1", name="twin"), Vendor(code="2", name="twin")])

    refusals = write(ModelWriter(Article, lookups={"vendor": "name"}), [{"code": "a", "vendor": "twin"}])

    assert messages(refusals) == {0: 'vendor is "twin", which matches more than one vendor.'}


def test_a_related_object_stands_for_its_key_unless_it_is_unsaved():
    vendor = Vendor.objects.create(code="v")
    records = [{"code": "a", "vendor": vendor}, {"code": "b", "vendor": Vendor()}, Article(code="c", vendor=Vendor())]

    assert list(write(ModelWriter(Article), records)) == [1, 2]
    assert articles("vendor") == [vendor.pk]


def test_an_upsert_changes_only_the_given_fields_and_the_time_of_change():
    old = Article.objects.create(code="a", name="old", price=5, stock=1)
    records = [{"code": "a", "name": "first"}, {"code": "b", "name": "new"}, {"code": "a", "name": "last"}]

    assert write(ModelWriter(Article, key="code"), records) == {}

    assert articles("name", "price", "stock") == [("last", 5, 1), ("new", 0, None)]
    now = Article.objects.get(code="a")
    assert (now.pk, now.created) == (old.pk, old.created)
    assert now.changed > old.changed


def test_an_upsert_needs_a_unique_key():
    with pytest.raises(DefinitionError, match="no unique constraint on name"):
        write(ModelWriter(Article, key="name"), [])


def test_updating_a_row_that_is_not_there_is_a_bad_record():
    Article.objects.create(code="a", name="kept")
    records = [{"code": "a", "stock": 1}, {"code": "b", "stock": 2}, {"code": "a", "stock": 3}]

    refusals = write(ModelWriter(Article, key="code", update_only=True), records)

    assert messages(refusals) == {1: 'code is "b", which matches no row to update.'}
    assert articles("name", "stock") == [("kept", 3)]


def test_an_update_touches_only_the_named_fields():
    article = Article.objects.create(code="a", name="kept")
    article.name, article.stock = "lost", 4

    write(ModelWriter(Article, update_only=True, fields=["stock"]), [article])

    assert articles("name", "stock") == [("kept", 4)]


def test_a_composite_primary_key_is_a_key():
    refusals = write(ModelWriter(Seat), [Seat(row=1, place=1), Seat(row=1, place=2), Seat(row=1, place=1)])
    write(ModelWriter(Seat, update_only=True), [Seat(row=1, place=2, taken=True)])

    assert messages(refusals) == {2: "(row, place) is (1, 1), which already exists."}
    assert list(Seat.objects.order_by("place").values_list("taken", flat=True)) == [False, True]


@pytest.mark.parametrize(
    ("writer", "record", "appends"),
    [
        (lambda: ModelWriter(Entry), {"number": 1}, True),
        (lambda: ModelWriter(Entry), Entry(number=1), True),
        (lambda: ModelWriter(Entry), {"id": 1, "number": 1}, False),
        (lambda: ModelWriter(Specimen), {"text": "a"}, True),
        (lambda: ModelWriter(Specimen), Specimen(), True),
        (lambda: ModelWriter(Vendor), {"code": "a"}, False),
        (lambda: ModelWriter(Vendor, key="code"), {"code": "a"}, False),
    ],
)
def test_it_appends_unless_the_records_carry_a_unique_key(writer, record, appends):
    write(writer := writer(), [record])

    assert writer.appends is appends


class Money(DecimalField):
    def get_prep_value(self, value):
        return super().get_prep_value(value)


@pytest.mark.parametrize(
    ("field", "texts"),
    [
        (Money(max_digits=5, decimal_places=2), ["1.50", "1.005", "much"]),
        (DurationField(validators=[MaxValueValidator(timedelta(hours=1))]), ["00:30:00", "02:00:00", "long"]),
    ],
)
def test_text_for_a_field_of_any_type_is_validated_as_that_type(field, texts):
    faults = {}
    field.set_attributes_from_name("value")

    column_of(field, "default", validate=True).clean("value", texts, UTC, faults)

    assert fields(faults) == {1: "value", 2: "value"}
