"""Runs the samples in docs/reference/writers.md and docs/reference/databases.md, each in a job."""

import ast
from collections import namedtuple
from datetime import date
from decimal import Decimal

import pytest
from django.db import connection, models
from django.test.utils import isolate_apps

from jobs import Job, Pipeline, Skip, chunked, readers, writers
from jobs.testing import run_job
from tests.support.writing import sql
from tests.test_manual import samples

pytestmark = pytest.mark.django_db(transaction=True)

OrderRow, RefundRow = namedtuple("OrderRow", "id total"), namedtuple("RefundRow", "id total")
DAY = date(2026, 1, 31)

with isolate_apps("tests.testapp"):

    class Coded(models.Model):
        code = models.CharField(max_length=8, unique=True)

        class Meta:
            abstract = True
            app_label = "testapp"

    class Party(Coded):
        pass

    class Product(Coded):
        price = models.IntegerField(default=0)
        supplier = models.ForeignKey(Party, models.CASCADE, null=True)

    class Refund(models.Model):
        total = models.IntegerField()

        class Meta:
            app_label = "testapp"

    class Order(models.Model):
        number = models.IntegerField(null=True)
        state = models.TextField(db_default="")
        total = models.IntegerField()
        paid = models.BooleanField(db_default=False)
        country = models.TextField(db_default="KE")
        day = models.DateField(db_default=DAY)
        customer = models.ForeignKey(Party, models.CASCADE, null=True)

        class Meta:
            app_label = "testapp"
            db_table = "orders"


@pytest.fixture(autouse=True)
def _tables():
    with connection.schema_editor() as editor:
        for model in (Party, Product, Refund, Order):
            editor.create_model(model)
        editor.execute("CREATE SCHEMA sales CREATE TABLE orders (shop int, number int, UNIQUE (shop, number))")
    yield
    with connection.schema_editor() as editor:
        editor.execute("DROP SCHEMA sales CASCADE")
        for model in (Order, Refund, Product, Party):
            editor.delete_model(model)


class Page:
    """Goes through a page's samples in order. Each statement is a reader or a writer to run."""

    def __init__(self, path, **names):
        self.statements = [statement for sample in samples(path) for statement in ast.parse(sample).body]
        self.names = vars(readers) | vars(writers) | globals() | {"Count": models.Count} | names

    def run(self, arrange):
        expression, names = ast.unparse(self.statements.pop(0)), self.names

        class Sample(Job, name=f"sample_{len(self.statements)}"):
            day: date = DAY

            @chunked(skip=Skip(limit=1))
            def step(self):
                return arrange(eval(expression, names | {"self": self}))

        run = run_job(Sample)
        assert run.status == "COMPLETED", run.error
        return run

    def write(self, *records):
        return self.run(lambda writer: Pipeline(reader=records, writer=writer))

    def read(self):
        records = []
        self.run(lambda reader: Pipeline(reader=reader, writer=records.extend))
        return records


def test_the_writers_samples():
    large, small = [], []
    page = Page("docs/reference/writers.md", Invoice=Refund, large=large.extend, small=small.extend)

    payments = page.write(*({"id": n, "payee": "P", "amount": Decimal("1.25")} for n in (1, 2)))
    assert payments.output("payments.csv").split() == [b"id,payee,amount", b"1,P,1.25", b"2,P,1.25", b"Total,2,2.50"]
    assert page.write(RefundRow(1, 10)).output("invoices.csv").split() == [b"id,total", b"1,10"]
    page.write(OrderRow(2, 20), RefundRow(3, 30))
    assert (Order.objects.get().total, sorted(Refund.objects.values_list("total", flat=True))) == (20, [10, 30])
    page.write(OrderRow(4, 999), OrderRow(5, 1000))
    assert (small, large) == ([(4, 999)], [(5, 1000)])
    assert page.statements == []


def test_the_databases_samples():
    page, supplier = Page("docs/reference/databases.md"), Party.objects.create(code="S")

    page.write({"id": 1, "code": "A", "price": 1})
    page.write({"code": "A", "price": 2}, {"code": "B", "price": 3})
    page.write({"id": 1, "code": "ignored", "price": 4})
    page.write({"code": "B", "supplier": "S"})
    products = Product.objects.order_by("code").values_list("code", "price", "supplier")
    assert list(products) == [("A", 4, None), ("B", 3, supplier.pk)]
    page.write({"shop": 1, "number": 2})
    assert sql("SELECT * FROM sales.orders") == [(1, 2)]
    page.write({"number": 7, "state": "new", "total": 10})
    assert [(order.state, order.customer) for order in page.read()] == [("NEW", None)]
    assert page.read() == [{"country": "KE", "orders": 1}]
    assert page.read() == [OrderRow(1, 10)]
    assert page.statements == []
