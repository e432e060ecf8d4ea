"""Runs the samples in docs/reference/readers.md."""

import re
from dataclasses import astuple
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from jobs.readers import CsvReader
from tests.support.reading import file_of, records

PAGE = (Path(__file__).parents[2] / "docs/reference/readers.md").read_text(encoding="utf-8")


@pytest.mark.django_db
def test_the_samples_read_what_they_say():
    samples, names = iter(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": __name__}

    def run(content=""):
        names["source"] = file_of(content)
        exec(next(samples), names)
        return names["reader"]

    assert list(map(astuple, records(run("ID,First Name,DOB\n1,Ann,\n")))) == [(1, "Ann", None)]
    run()
    payments = CsvReader(file_of("Paid to,day,amount,tags\nAnn,310124,0001250,a b\n"), names["Payment"])
    assert list(map(astuple, records(payments))) == [("Ann", date(2024, 1, 31), Decimal("12.50"), ["a", "b"])]
    assert list(map(astuple, records(run(f"000001  {'Ann':20}2024-01-31")))) == [(1, "Ann", date(2024, 1, 31))]
    assert [each["message"] for each in records(run("2024-01-31 ERROR a\n  b\n"))] == ["a\n  b"]
    assert list(map(astuple, records(run("ORD,1\nITM,a,2.50\nEND,1,2.50\n")))) == [((1,), [("a", Decimal("2.50"))])]
    assert next(samples, None) is None
