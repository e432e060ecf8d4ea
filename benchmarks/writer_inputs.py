"""The kinds of record that benchmarks/writers.py is run on, each with a model that holds it."""

from collections.abc import Callable
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from django.db import models

from batchadmin.examples.batch.import_customers import CustomerRow
from batchadmin.examples.models import Customer

PROSE = 'The parcel, marked "fragile", was left at the depot & signed for on the day after.\n' * 120


@dataclass(frozen=True)
class Input:
    model: type[models.Model]
    values: Callable[[int], tuple]
    """Those of the record with this id."""
    record: type
    """A dataclass, `dict` or the model."""
    weight: int = 1
    """How many ordinary records one of these counts for."""

    @property
    def names(self):
        return [field.name for field in self.model._meta.fields]

    def records(self, ids):
        rows, names = map(self.values, ids), self.names
        if self.record is dict:
            return [dict(zip(names, row, strict=True)) for row in rows]
        return [self.record(*row) for row in rows]


def customer(n):
    names = f"First{n % 997}", f"Last{n % 991}", f"user{n}@example.com"
    return n, *names, "Female", f"555-{n:08}", f"Country{n % 200}", day(n)


def day(n):
    return date(1940, 1, 1) + timedelta(n % 25_000)


def moment(n):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=n * 61, microseconds=n)


def money(n):
    return Decimal(n * 37).scaleb(-2)


def document(n):
    return {"order": n, "paid": bool(n % 2), "tags": ["new", f"tag{n % 50}"], "to": {"city": f"City{n}", "lat": n / 7}}


def generated(name, columns, weight=1):
    """`columns` are a field and a function that makes its value. An id goes before them."""
    fields = {"id": models.BigIntegerField(primary_key=True)}
    fields |= {f"c{number}": field.clone() for number, (field, _) in enumerate(columns)}
    meta = type("Meta", (), {"app_label": "benchmark"})
    model = type(name, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})

    def values(n):
        return n, *(make(n + number) for number, (_, make) in enumerate(columns))

    return Input(model, values, make_dataclass(name, [(each, object) for each in fields], slots=True), weight)


def mostly_null(column):
    field, make = column
    field = field.clone()
    field.null = True
    return field, lambda n: None if n % 5 else make(n)


MONEY = models.DecimalField(max_digits=14, decimal_places=2), money
MIXED = [
    (models.CharField(max_length=20), "text{}".format),
    (models.BigIntegerField(), int),
    MONEY,
    (models.DateField(), day),
]
INPUTS = {
    "dataclasses": Input(Customer, customer, CustomerRow),
    "dicts": Input(Customer, customer, dict),
    "instances": Input(Customer, customer, Customer),
    "200 columns": generated("Wide", (MIXED * 50)[:199], weight=20),
    "10 kB text": generated("Long", [(models.TextField(), lambda n: f"{n} {PROSE}")], weight=20),
    "nulls": generated("Sparse", list(map(mostly_null, MIXED * 2))[:7]),
    "decimals": generated("Amounts", [MONEY] * 7),
    "date-times": generated("Moments", [(models.DateTimeField(), moment)] * 7),
    "UUIDs": generated("Tokens", [(models.UUIDField(), lambda n: UUID(int=n * 3**70 % 2**128))] * 7),
    "JSON": generated("Documents", [(models.JSONField(), document)]),
    "non-ASCII": generated("Foreign", [(models.CharField(max_length=40), "Zoë Żółć 東京 😀 {}".format)] * 7),
}
