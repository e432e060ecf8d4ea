from dataclasses import dataclass
from decimal import Decimal

import pytest

from jobs.readers import XmlReader
from jobs.records import WHOLE_TEXT
from tests.support.reading import (
    ANN,
    BO,
    CY,
    Bad,
    Person,
    batches,
    entries,
    file_of,
    numbered,
    records,
    refusal,
    restarting,
    revived,
)


def element(person):
    children = f"<firstName>{person.first_name}</firstName><age>{person.age}</age><email>{person.email}</email>"
    return f"<person>{children}</person>"


A, B, C = map(element, (ANN, BO, CY))


def people(content, tag="person", **options):
    return XmlReader(file_of(content, "people.xml", **options), Person, tag)


@pytest.mark.parametrize(
    "content",
    [
        f"<all>{A}</all>",
        f'\ufeff<?xml version="1.0"?>\r\n<!-- note --><export><made>today</made><all>{A}</all></export>',
        '<all xmlns="urn:x" xmlns:p="urn:p"><p:person p:age="31" email="a@x.org" first_name="Ann"/></all>',
        '<p:person xmlns:p="urn:p"><p:firstName>Ann</p:firstName><p:age>31</p:age><email>a@x.org</email></p:person>',
        f"<all>{A.replace('Ann', '<![CDATA[A]]>&#110;<!-- -->n')}</all>",
        '<!DOCTYPE all SYSTEM "all.dtd"><all><person age="31" email="a&#64;x.org" first_name="Ann"/></all>',
        f'<?xml version="1.0" encoding="UTF-16"?><all>{A}</all>'.encode("utf-16"),
        A,
    ],
)
def test_fields_come_from_children_or_attributes(content):
    assert records(people(content)) == [ANN]


def test_the_declared_encoding_holds_unless_the_operator_gives_one():
    body = f"<all>{A.replace('Ann', 'Zoë')}</all>".encode("cp1252")
    assert records(people(b'<?xml version="1.0" encoding="windows-1252"?>' + body))[0].first_name == "Zoë"
    assert "encoding option" in refusal(people(body))
    assert records(people(body, encoding="cp1252"))[0].first_name == "Zoë"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (B.replace("42", "forty"), "age is not a whole number"),
        (B.replace("<age>42</age>", ""), "age is missing"),
        (B.replace("<age>", "<email>x</email><age>"), "email holds several values, not one text"),
    ],
)
def test_a_bad_second_record_costs_only_itself(text, cause):
    assert numbered(people(f"<all>\n{A}\n{text}\n{C}</all>", None)) == [(2, ANN), (3, Bad(cause)), (4, CY)]


def test_an_element_can_be_corrected_as_text():
    reader = people(f"<all>{A}<person/></all>")
    bad = entries(reader)[1]
    assert revived(reader, [bad], {WHOLE_TEXT: B}) == [BO]
    assert revived(reader, [bad], {WHOLE_TEXT: B + C})[0].cause == "Not valid XML"


@dataclass
class Item:
    code: str
    price: Decimal


@dataclass
class Order:
    tags: list[str]
    items: list[Item]


PEN, INK = Item("pen", Decimal("1.005")), Item("ink", Decimal("2.50"))


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ('<tags>a</tags><tags>b</tags><items code="ink" price="2.50"/>', Order(["a", "b"], [INK])),
        ("<tags>a</tags><items><code>ink</code><price>2.50</price></items>", Order(["a"], [INK])),
        ('<tags><tag>a</tag></tags><items><item code="ink" price="2.50"/></items>', Order(["a"], [INK])),
        ('<tags/><items><i code="pen" price="1.005"/><i code="ink" price="2.50"/></items>', Order([], [PEN, INK])),
        ('<p:tags>a</p:tags><items xmlns:p="urn:p"><p:i p:code="ink" p:price="2.50"/></items>', Order(["a"], [INK])),
        ("<tags>a</tags>", Order(["a"], [])),
    ],
)
def test_a_list_is_repeated_elements_or_a_wrappers_children(inside, expected):
    assert records(XmlReader(file_of(f"<all><order>{inside}</order></all>"), Order)) == [expected]


def test_a_document_cut_at_any_point_fails():
    whole = f"<all>{A}{B}</all>"
    for length in range(1, len(whole)):
        assert "cut short" in refusal(people(whole[:length]), 1)


@pytest.mark.parametrize(
    ("doctype", "person"),
    [
        ('[<!ENTITY e "Ann">]', A.replace("Ann", "&e;")),
        ('[<!ENTITY e SYSTEM "{secret}">]', A.replace("Ann", "&e;")),
        ('[<!ENTITY % e SYSTEM "{secret}"> %e;]', A),
        ('SYSTEM "{secret}"', A.replace("Ann", "&e;")),
        ('SYSTEM "{secret}"', '<person first_name="A&e;" age="1" email="x"/>'),
    ],
)
def test_no_entity_is_expanded_fetched_or_silently_dropped(doctype, person, tmp_path):
    secret = tmp_path / "secret.dtd"
    secret.write_text('<!ENTITY e "Ann">')
    content = f"<!DOCTYPE all {doctype.format(secret=secret.as_uri())}><all>{person}</all>"
    assert "entities, which are never expanded" in refusal(people(content))


def test_records_under_another_name_fail_but_none_at_all_do_not():
    assert 'no element <customer>, only "all", "person"' in refusal(people(f"<all>{A}</all>", "customer"))
    assert records(people("<export><made>today</made><all/></export>")) == []


@pytest.mark.parametrize("size", [1, 2])
def test_records_under_several_parents_resume_with_true_lines(size):
    content = f"<all>\n<a>{A}\n\n{B}</a>\n<b><c>{C}\n{A}</c></b>\n</all>"
    found = restarting(lambda: people(content), size)
    assert [(each.line, each.record) for each in found] == [(2, ANN), (4, BO), (5, CY), (6, ANN)]


@dataclass
class Instruction:
    text: str
    minutes: int = 0


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ("Add <b>no</b> water", Instruction("Add no water")),
        ("<b>Add</b> <i>no</i> water", Instruction("Add no water")),
        ("Do <b>not <i>stir</i></b>", Instruction("Do not stir")),
        ("Stir<minutes>5</minutes> well", Instruction("Stir well", 5)),
    ],
)
def test_an_elements_own_text_includes_its_markup_but_not_its_fields(inside, expected):
    assert records(XmlReader(file_of(f"<all><step>{inside}</step></all>"), Instruction)) == [expected]


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ("Add <b>no</b> water", {"b": "no", "text": "Add no water"}),
        ('<amt Ccy="EUR">5</amt>', {"amt": "5", "amt.Ccy": "EUR"}),
        ('<amt Ccy="EUR">5</amt><amt>6</amt>', {"amt": '[{"Ccy": "EUR", "text": "5"}, "6"]'}),
        ('<fee><amt Ccy="EUR">5</amt></fee>', {"fee": '{"amt": "5", "amt.Ccy": "EUR"}'}),
    ],
)
def test_a_dict_has_all_of_an_elements_content(inside, expected):
    assert records(XmlReader(file_of(f"<all><r>{inside}</r></all>"))) == [expected]


@pytest.mark.parametrize("encoding", ["Shift_JIS", "GB2312", "EUC-KR", "Big5", "ISO-2022-JP"])
@pytest.mark.parametrize("declared", [True, False])
def test_an_encoding_with_several_bytes_to_a_character_is_read_and_resumed(encoding, declared):
    start = f'<?xml version="1.0" encoding="{encoding}"?>' if declared else ""
    content = f"{start}<all>\n{(A.replace('Ann', '山田') + chr(10)) * 1500}</all>".encode(encoding)
    found = restarting(lambda: people(content, encoding=None if declared else encoding), 700)
    assert [(each.line, each.record.first_name) for each in found] == [(line, "山田") for line in range(2, 1502)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_record_is_on_the_line_where_its_tag_starts_however_far_down(end):
    spread = '<person\nfirst_name="Bo"\nage="42" email="b@x.org"/>'
    content = "<all>" + "\n" * 70_000 + A.replace("><", ">\n<") + f"\n{spread}\n{C}</all>"
    assert numbered(people(content.replace("\n", end))) == [(70_001, ANN), (70_006, BO), (70_009, CY)]


def test_a_record_with_a_namespace_prefix_can_be_corrected_as_text():
    reader = people(f'<all xmlns:p="urn:p">{A}<p:person/></all>')
    bad = entries(reader)[1]
    assert revived(reader, [bad], {WHOLE_TEXT: B.replace("person", "p:person")}) == [BO]


@pytest.mark.parametrize(
    ("position", "rest"),
    [
        ([8, 8, 1, 1], [BO, CY, ANN]),
        ([8, 8 + len(A), 1, 1], [CY, ANN]),
        ([8, 8 + len(A), 1, 2], [ANN]),
        ([8, 8 + len(A), 1, 3], []),
    ],
)
def test_a_checkpoint_of_version_1_resumes_at_the_next_record(position, rest):
    content = f"<all><a>{A}{B}</a><b>{C}{A}</b></all>"
    resumed = list(batches(people(content), 1, {"file": 0, "position": position}))
    assert [batch.records[0] for batch in resumed] == rest
    for done, batch in enumerate(resumed, 1):
        assert [each.records[0] for each in batches(people(content), 1, batch.checkpoint)] == rest[done:]
