"""The order in which a queryset is read: its own, made unique. And what tells its rows apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import connections, models
from django.db.models import F, Func, OrderBy, Q
from django.db.models.functions import Cast, Random
from django.db.models.lookups import Exact, GreaterThan, IsNull, LessThan

from jobs.connectors.database.reading import querysets
from jobs.definition.errors import DefinitionError


@dataclass(frozen=True, slots=True)
class Term:
    order: OrderBy
    resolved: Any
    alias: str

    @property
    def is_per_row(self) -> bool:
        """False for what is computed from several rows, or anew for each query."""
        is_random = any(isinstance(node, Random) for node in self.resolved.flatten())
        return not (self.resolved.contains_aggregate or self.resolved.contains_over_clause or is_random)


class Order:
    def __init__(self, queryset: Any) -> None:
        querysets.refuse_unpageable(queryset)
        self._queryset = queryset
        self.terms: list[Term] = []
        merged_by = querysets.merged_by(queryset)
        self.has_table_rows = merged_by is None
        """False if the query merges rows, by grouping or by `distinct()`."""
        for item in querysets.ordering(queryset):
            for order in _expanded(item, queryset.model._meta):
                self._add(_reversed(order) if querysets.is_reversed(queryset) else order)
        primary = [F(field.attname) for field in queryset.model._meta.pk_fields]
        unique = primary if merged_by is None else merged_by or [models.Value(0)]
        self.identity = [self._add(OrderBy(expression)) for expression in unique]
        """The terms that tell rows apart."""
        if not self.has_table_rows:
            # Django also groups, or tells distinct rows apart, by whatever the query is ordered by.
            self.identity = [term for term in self.terms if term.is_per_row]

    @property
    def description(self) -> str:
        """The same text whenever the order means the same."""
        return ", ".join("-" * term.order.descending + querysets.name_of(term.resolved) for term in self.terms)

    def rows(self) -> Any:
        """The queryset in this order. If it merges rows, it also selects the identity, by the terms' aliases."""
        rows = self._queryset.reverse() if querysets.is_reversed(self._queryset) else self._queryset
        if self.has_table_rows:
            return rows.order_by(*(term.order for term in self.terms))
        rows = rows.annotate(**{term.alias: self._comparable(term, term.order.expression) for term in self.identity})
        return rows.order_by(*(_by_alias(term) if term.is_per_row else term.order for term in self.terms))

    def between(self, after: Sequence[Any] | None, last: Sequence[Any]) -> Any:
        """Those of `rows` that a checkpoint of format 1 has left to read. It holds a value for each term."""
        aliased = {f"at_{term.alias}": term.order.expression for term in self.terms if term.is_per_row}
        rows = self.rows().alias(**aliased)
        values = [self._comparable(term, querysets.resolved(rows, term.order.expression)) for term in self.terms]
        rest = self._beyond(values, last, backwards=True) | Q(*map(_at, values, last))
        return rows.filter(rest & self._beyond(values, after, backwards=False) if after else rest)

    def _beyond(self, values: Sequence[Any], key: Sequence[Any], *, backwards: bool) -> Q:
        nulls_large = connections[self._queryset.db].features.nulls_order_largest
        steps = []
        for place, (term, value, bound) in enumerate(zip(self.terms, values, key, strict=True)):
            order = term.order
            nulls_beyond = (
                bool(order.nulls_last or (not order.nulls_first and nulls_large != order.descending)) != backwards
            )
            if bound is None:
                beyond = Q(pk__in=[]) if nulls_beyond else Q(IsNull(value, False))
            else:
                beyond = Q((LessThan if order.descending != backwards else GreaterThan)(value, bound))
                beyond = beyond | _at(value, None) if nulls_beyond else beyond
            steps.append(Q(*map(_at, values[:place], key), beyond))
        return reduce(or_, steps)

    def _comparable(self, term: Term, expression: Any) -> Any:
        """An average, a quotient or a four-byte float may not equal the value that the database sends for it."""
        field, is_mysql = term.resolved.output_field, connections[self._queryset.db].vendor == "mysql"
        if isinstance(field, models.FloatField):
            kind = "DOUBLE" if is_mysql else "double precision"
            return Func(expression, template=f"CAST(%(expressions)s AS {kind})", output_field=models.FloatField())
        if is_mysql and isinstance(field, models.DecimalField) and querysets.name_of(term.resolved) != field.name:
            return Cast(expression, models.DecimalField(max_digits=65, decimal_places=30))
        return expression

    def _add(self, order: OrderBy) -> Term:
        term = Term(order, querysets.resolved(self._queryset, order.expression), f"page_key_{len(self.terms)}")
        if same := next((each for each in self.terms if self._is_same(each, term)), None):
            return same
        if self.has_table_rows:
            self._refuse_repeating(term)
        elif not (term.is_per_row or term.resolved.contains_aggregate):
            raise DefinitionError(
                "Grouped rows cannot be read in a random order, or by a window. Order them by columns."
            )
        self.terms.append(term)
        return term

    def _is_same(self, one: Term, other: Term) -> bool:
        """Two relations may lead to one table, which gets another alias only when both are joined."""
        if one.resolved != other.resolved:
            return False
        both = self._queryset.alias(first_term=one.order.expression) if one.is_per_row else self._queryset
        return bool(one.resolved == querysets.resolved(both, other.order.expression))

    def _refuse_repeating(self, term: Term) -> None:
        if querysets.repeats_rows(self._queryset, term.order.expression):
            raise DefinitionError(
                "The query is ordered by a relation with many rows, which repeats its records. "
                "Order it by Min() or Max() of that field."
            )
        if term.resolved.contains_aggregate and querysets.repeats_rows(self._queryset):
            raise DefinitionError(
                "The query is ordered by an aggregate over a relation with many rows, and selects from that relation "
                "too. Start it from the related model, or order it by its primary key."
            )


def _expanded(item: Any, meta: Any, prefix: str = "") -> Iterator[OrderBy]:
    """Ordering by a relation's name means ordering as the related model does."""
    if not isinstance(item, str):
        order = item if isinstance(item, OrderBy) else item.asc()
        yield order.prefix_references(prefix) if prefix else order
        return
    name = item.removeprefix("-")
    path = list(_path(meta, name))
    related = path[-1].related_model if path and name.rpartition("__")[2] == path[-1].name else None
    orders: Any = [Random().asc() if name == "?" else F(prefix + name).asc()]
    if name == "pk":
        orders = [F(prefix + field.attname).asc() for field in meta.pk_fields]
    elif related and related._meta.ordering:
        inner = f"{prefix}{name}__"
        orders = [each for own in related._meta.ordering for each in _expanded(own, related._meta, inner)]
    yield from map(_reversed, orders) if item.startswith("-") else orders


def _at(value: Any, bound: Any) -> Q:
    return Q(IsNull(value, True) if bound is None else Exact(value, bound))


def _by_alias(term: Term) -> OrderBy:
    return OrderBy(F(term.alias), term.order.descending, term.order.nulls_first, term.order.nulls_last)


def _reversed(order: OrderBy) -> OrderBy:
    return OrderBy(order.expression, not order.descending, order.nulls_last, order.nulls_first)


def _path(meta: Any, name: str) -> Iterator[Any]:
    """The relations that a name such as `author__country` follows."""
    for part in name.split("__"):
        try:
            field = meta.get_field(part)
        except FieldDoesNotExist:
            return
        yield field
        if not field.related_model:
            return
        meta = field.related_model._meta
