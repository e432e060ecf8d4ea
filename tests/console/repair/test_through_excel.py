"""Rejects that were opened as CSV and saved again, with the changes that Excel makes in two regional settings."""

import csv
import io
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from jobs.testing import run_job
from tests.console.support import HTMX, body, document, signed_in, texts
from tests.support.repairing import loader, replayed

pytestmark = pytest.mark.django_db(transaction=True)

SOURCE = """count,zip,card,price,day,paid,part,name
1,10115,1,1.00,2024-01-31,true,a,a
two,00420,4111111111111111,12.50,2024-01-02,true,1-2,Łukasz
0x3,0123,+4930123456,1234.50,2024-03-31,false,=A1,"a;b"
"""
EVERYWHERE = {"00420": "420", "0123": "123"}
US = {"4111111111111111": "4.11111E+15", "12.50": "12.5", "1234.50": "1234.5", "1-2": "2-Jan"}
US |= {"2024-01-02": "1/2/2024", "2024-03-31": "3/31/2024", "true": "TRUE", "false": "FALSE"}
GERMAN = {"4111111111111111": "4,11111E+15", "12.50": "Dez 50", "1-2": "01. Feb"}
GERMAN |= {"2024-01-02": "02.01.2024", "2024-03-31": "31.03.2024"}


@dataclass
class Order:
    count: int
    zip: str
    card: str
    price: Decimal
    day: date
    paid: bool
    part: str
    name: str


@pytest.mark.parametrize(("rewritten", "separator"), [(US, ","), (GERMAN, ";")], ids=["US", "German"])
def test_only_what_the_operator_typed_is_loaded_and_the_rest_can_be_chosen_singly(tmp_path, rewritten, separator):
    (source := tmp_path / "orders.csv").write_text(SOURCE)
    loaded, operator = [], signed_in("Operator")
    run = run_job(loader(record=Order, writer=lambda _: loaded.extend), {"source": source})
    query = f"?execution={run.execution.pk}"
    rows = csv.reader(io.StringIO(body(operator.get(f"/skips/rejects.csv{query}")).decode("utf-8-sig")))
    saved, changes = io.StringIO(), EVERYWHERE | rewritten | {"two": "2", "0x3": "3"}
    csv.writer(saved, delimiter=separator).writerows([changes.get(cell, cell) for cell in row] for row in rows)

    file = SimpleUploadedFile("rejects.csv", saved.getvalue().encode("utf-8-sig"))
    page = operator.get(operator.post(f"/skips/upload/{query}", {"file": file}, headers=HTMX)["HX-Redirect"])
    assert sorted(texts(page, "//td/span[@class='value changed']")) == sorted(["420", "123", *rewritten.values()])
    (cell,) = document(page).xpath("//button[starts-with(@aria-label, 'Use 123 in')]/@value")
    operator.post(f"{page.request['PATH_INFO']}accept/", {"cell": cell})
    replayed(run)

    assert loaded[1:] == [
        Order(2, "00420", "4111111111111111", Decimal("12.50"), date(2024, 1, 2), True, "1-2", "Łukasz"),
        Order(3, "123", "+4930123456", Decimal("1234.50"), date(2024, 3, 31), False, "=A1", "a;b"),
    ]
