import json
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from typing import Any

import pytest

from jobs.readers import JsonLinesReader, JsonReader
from jobs.records import WHOLE_TEXT
from tests.support.reading import ANN, BO, CY, Bad, Person, entries, file_of, numbered, records, refusal, revived

A, B, C = (json.dumps(asdict(each)) for each in (ANN, BO, CY))


def as_lines(texts, record, **options):
    return JsonLinesReader(file_of("\n".join(texts), **options), record)


def as_array(texts, record, **options):
    return JsonReader(file_of("[" + ",\n".join(texts) + "]", **options), record)


both = pytest.mark.parametrize("reader", [as_lines, as_array])


@dataclass
class Line:
    code: str
    price: Decimal


@dataclass
class Invoice:
    id: int
    total: Decimal
    lines: list[Line] = field(default_factory=list)
    extra: Any = None


@both
@pytest.mark.parametrize("mark", [None, ","])
def test_numbers_are_exact_whatever_the_decimal_mark(reader, mark):
    texts = ['{"id": 9007199254740993, "total": 0.1}', '{"id": 2.000, "total": 1.234}']
    expected = [Invoice(9007199254740993, Decimal("0.1")), Invoice(2, Decimal("1.234"))]
    assert records(reader(texts, Invoice, decimal_mark=mark)) == expected


@both
def test_nested_values_take_their_types(reader):
    text = '{"ID": 1, "total": "2.50", "lines": [{"Code": 7, "price": 1.005}], "extra": {"a": [0.5, null, "x"]}}'
    expected = Invoice(1, Decimal("2.50"), [Line("7", Decimal("1.005"))], {"a": [0.5, None, "x"]})
    assert records(reader([text], Invoice)) == [expected]


@both
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('[{"code": "a", "price": "x"}]', 'lines[0].price is "x", which is not a number.'),
        ('[{"code": ["a"], "price": 1}]', "lines[0].code holds several values, not one text."),
        ("[[1]]", 'lines[0] is "[1]", which is not a JSON object.'),
    ],
)
def test_a_fault_in_a_nested_value_is_named_by_its_path(reader, lines, message):
    [entry] = entries(reader([f'{{"id": 1, "total": 1, "lines": {lines}}}'], Invoice))
    assert str(entry.record) == message


@both
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (B.replace("42", '"forty"'), "age is not a whole number"),
        (B.replace("42", "true"), "age is not a whole number"),
        (B.replace("42", "NaN"), "The record is not valid JSON"),
        (B.replace("42", "9" * 5000), "The record is not valid JSON"),
        (B.replace("42", '42, "age": 43'), "The record has the same key twice"),
        (B.replace('"age": 42', '"AGE": 42, "Age": 43'), "age is given twice"),
        (B.replace('"Bo"', "null"), "first_name is missing"),
        (B.replace('"Bo"', '["Bo"]'), "first_name holds several values, not one text"),
        (B.replace("Bo", "\\ud800"), "first_name holds half of a Unicode character"),
        ('{"age": 1}', "first_name is missing"),
        ("12", "The record is not a JSON object"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_second_record_costs_only_itself(reader, text, cause):
    assert numbered(reader([A, text, C], Person)) == [(1, ANN), (2, Bad(cause)), (3, CY)]


def test_a_broken_line_can_be_corrected_as_text():
    reader = as_lines([A, B[:-1], "", C], Person)
    bad = entries(reader)[1]
    assert bad.fields == {WHOLE_TEXT: B[:-1]}
    assert revived(reader, [bad], {WHOLE_TEXT: B}) == [BO]


@both
def test_a_key_that_no_record_has_fails_the_file(reader):
    assert 'age is missing. The record has "first_name", "years"' in refusal(
        reader([A.replace("age", "years")], Person)
    )


@both
def test_a_dict_takes_each_records_own_keys_as_text(reader):
    assert records(reader(['{"a": 1.50, "b": null}', '{"c": [1]}'], dict)) == [{"a": "1.50", "b": ""}, {"c": "[1]"}]


def test_an_array_cut_at_any_point_fails():
    whole = f'{{"meta": {{"n": [2]}}, "data": {{"people": [{A}, {B}], "more": false}}, "n": 12}}'
    assert records(JsonReader(file_of(whole), Person, path="data.people")) == [ANN, BO]
    for length in range(1, len(whole)):
        assert "complete copy" in refusal(JsonReader(file_of(whole[:length]), Person, path="data.people"), 1)


@pytest.mark.parametrize("content", [f"[{A}\n{B}]", f"[{A},\n]", f"[{A}]\n[{B}]", f"[{A},\n{{x}}]"])
def test_broken_punctuation_in_an_array_names_its_line(content):
    assert "line 2: This is not valid JSON" in refusal(JsonReader(file_of(content), Person))


def test_the_wrong_kind_of_json_is_named():
    assert "This is a JSON array" in refusal(JsonLinesReader(file_of(f"[\n{A},\n{B}\n]"), Person))
    assert "does not start with a JSON array" in refusal(JsonReader(file_of(f"{A}\n{B}"), Person))
    assert 'is missing. It has "rows"' in refusal(JsonReader(file_of('{"rows": []}'), Person, path="data"))
    assert "empty" in refusal(JsonReader(file_of(""), Person))


def test_an_empty_array_has_no_records():
    assert records(JsonReader(file_of("\ufeff [ ]\n"), Person)) == []
