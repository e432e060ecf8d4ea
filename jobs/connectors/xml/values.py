"""An XML element's content, shaped as JSON would give it."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any
from xml.etree.ElementTree import Element

from jobs.connectors.xml.parser import local_name
from jobs.records.fields import Field, key_of
from jobs.records.kinds import FieldKind
from jobs.records.nested import Container, DictOf, Inner, ListOf

TAIL = attrgetter("tail")


def nested_among(fields: Sequence[Field]) -> dict[str, Field]:
    return {field.key: field for field in fields if isinstance(field.kind, Container)}


def _attributes(element: Element) -> list[tuple[str, str]]:
    return [pair for pair in element.items() if not pair[0].startswith(("xmlns", "xsi:"))]


def values_of(element: Element, nested: Mapping[str, Field], keys: Collection[str] = ()) -> dict[str, Any]:
    """Its attributes, children and own text by name. `keys` are those of the fields that they are to fill."""
    parts: list[tuple[str, Element | str]] = [
        (child.tag, child if nested or len(child) or child.keys() else child.text or "") for child in element
    ]
    if element.keys():
        parts[:0] = _attributes(element)
    if "".join(filter(None, [element.text, *map(TAIL, element)])).strip():
        parts.append(("text", _own_text(element, keys)))
    values: dict[str, Any] = dict(parts)
    is_flat = not nested and Element not in map(type, values.values())
    if is_flat and len(values) == len(parts) and ":" not in "".join(values):
        return values
    named: dict[str, list[Element | str]] = {}
    for name, node in parts:
        named.setdefault(local_name(name), []).append(node)
    # A list with no items leaves no element behind.
    absent = [nested[key] for key in nested.keys() - map(key_of, named)] if nested else []
    values = {field.column: [] for field in absent if isinstance(field.kind, ListOf) and field.required}
    for name, nodes in named.items():
        kind = field.kind if nested and (field := nested.get(key_of(name))) else None
        if isinstance(kind, ListOf):
            values[name] = [_value_of(node, kind.item.kind) for node in _items(nodes, kind.item.kind)]
        elif len(nodes) > 1:
            values[name] = [_value_of(node, kind, whole=kind is None) for node in nodes]
        else:
            values[name] = _value_of(only := nodes[0], kind)
            if kind is None and not isinstance(only, str) and not len(only):
                values |= {f"{name}.{local_name(attribute)}": text for attribute, text in _attributes(only)}
    return values


def _own_text(element: Element, keys: Collection[str]) -> str:
    """With the text of markup within it, as in "Add <b>no</b> water". A child that fills a field is no markup."""
    pieces = [element.text or ""]
    for child in element:
        pieces += [*(() if key_of(local_name(child.tag)) in keys else child.itertext()), child.tail or ""]
    return "".join(pieces)


def _items(nodes: Sequence[Element | str], item: FieldKind) -> Sequence[Element | str]:
    """A list's items are repeated elements, or the children of one element that wraps them."""
    only = nodes[0]
    if len(nodes) > 1 or isinstance(only, str) or (only.text or "").strip():
        return nodes
    if isinstance(item, Inner):
        keys = {field.key for field in item.fields()}
        # An item's own fields are plain values or differ in name, where a wrapper's children are records alike.
        tags = {local_name(child.tag) for child in only}
        wraps = len(tags) == 1 and all(len(child) or _attributes(child) for child in only)
        named = keys.intersection(map(key_of, [*tags, *(local_name(name) for name, _ in _attributes(only))]))
        if named and not (wraps and len(only) > 1):
            return nodes
    return list(only)


def _value_of(node: Element | str, kind: FieldKind | None, *, whole: bool = False) -> Any:
    """`whole` keeps the attributes of an element that has only text."""
    if isinstance(node, str):
        return node
    if isinstance(kind, ListOf):
        return [_value_of(child, kind.item.kind) for child in node]
    if isinstance(kind, DictOf):
        names = (local_name(child.tag) for child in node)
        return values_of(node, nested_among([Field(name, kind.item.kind, name) for name in names]))
    if isinstance(kind, Inner) and (len(node) or _attributes(node)):
        return values_of(node, nested_among(kind.fields()), {field.key for field in kind.fields()})
    return values_of(node, {}) if len(node) or (whole and _attributes(node)) else node.text or ""
