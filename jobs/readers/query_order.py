"""Works out the key by which a queryset is paged: its own ordering, made unique."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import connections, models
from django.db.models import F, Func, OrderBy, Q
from django.db.models.expressions import Col, Ref
from django.db.models.functions import Cast, Random
from django.db.models.sql import Query

from jobs.definition.errors import DefinitionError

BY_SUBQUERY = "Read Model.objects.filter(pk__in=…) with this query inside it, or use SqlReader."


@dataclass(frozen=True, slots=True)
class Term:
    alias: str
    descending: bool
    nulls_last: bool
    nullable: bool

    def beyond(self, value: Any, *, backwards: bool) -> Q:
        """The rows after this value in the order, or else before it."""
        nulls_beyond = self.nulls_last != backwards
        if value is None:
            return Q((f"{self.alias}__in", [])) if nulls_beyond else Q((f"{self.alias}__isnull", False))
        beyond = Q((f"{self.alias}__{'lt' if self.descending != backwards else 'gt'}", value))
        return beyond | self.at(None) if nulls_beyond and self.nullable else beyond

    def at(self, value: Any) -> Q:
        return Q((f"{self.alias}__isnull", True) if value is None else (self.alias, value))


class Order:
    """`rows` is the queryset in this order, with an annotation for each term of the key."""

    def __init__(self, queryset: Any) -> None:
        _refuse_unpageable(queryset.query)
        self.rows = queryset.all()
        self.terms: list[Term] = []
        self._query = query = self.rows.query
        self._sorts: list[OrderBy] = []
        self._expressions: list[Any] = []
        identity = self._identity()
        for order in self._own_ordering():
            self._add(order)
        self.identity = [self._add(OrderBy(expression)) for expression in identity]
        """The places in a key of the terms that tell rows apart."""
        if not self.has_table_rows:
            # Django also groups, or tells distinct rows apart, by whatever the query is ordered by.
            self.identity = [place for place, each in enumerate(self._expressions) if not each.contains_aggregate]
        query.clear_ordering(force=True)
        query.standard_ordering = True
        query.add_ordering(*self._sorts)

    @property
    def aliases(self) -> list[str]:
        return [term.alias for term in self.terms]

    @property
    def by_primary_key(self) -> bool:
        return self.has_table_rows and len(self.terms) == len(self.identity)

    @property
    def description(self) -> str:
        """The same text whenever the key means the same."""
        names = (each.target.name if isinstance(each, Col) else type(each).__name__ for each in self._expressions)
        return ", ".join("-" * term.descending + name for term, name in zip(self.terms, names, strict=True))

    def columns(self) -> set[tuple[str, str]]:
        """The table and name of each column that the key depends on."""
        return {column for expression in self._expressions for column in columns_in(expression)}

    def selected_as(self, place: int, names: Sequence[str]) -> str | None:
        """The name under which the query selects a term of the key already, if it is a column of the model."""
        if not self._is_own_column(expression := self._expressions[place]):
            return None
        field = expression.target
        own = (field.name, field.attname, *(["pk"] if field is self._query.get_meta().pk else []))
        return next((name for name in names if name in own and name not in self._query.annotations), None)

    def identified_by(self, identity: Sequence[Any]) -> Q:
        return Q(*(self.terms[place].at(value) for place, value in zip(self.identity, identity, strict=True)))

    def after(self, key: Sequence[Any]) -> Q:
        first, beyond = self.terms[0], self._beyond(key, backwards=False)
        if len(self.terms) == 1 or first.nullable:
            return beyond
        # It follows from the rest, but only a plain bound lets an index scan start in the middle.
        return beyond & Q((f"{first.alias}__{'lte' if first.descending else 'gte'}", key[0]))

    def up_to(self, key: Sequence[Any]) -> Q:
        if len(self.terms) == 1 and not self.terms[0].nullable:
            return Q((f"{self.terms[0].alias}__{'gte' if self.terms[0].descending else 'lte'}", key[0]))
        return self._beyond(key, backwards=True) | Q(*map(Term.at, self.terms, key))

    def _beyond(self, key: Sequence[Any], *, backwards: bool) -> Q:
        ties = list(map(Term.at, self.terms, key))
        steps = (Q(*ties[:n], term.beyond(key[n], backwards=backwards)) for n, term in enumerate(self.terms))
        return reduce(or_, steps)

    def _identity(self) -> list[Any]:
        """The primary key, or the columns of a query that merges rows by grouping or by `distinct()`."""
        query = self._query
        primary = [F(field.attname) for field in query.model._meta.pk_fields]
        keys = {field.get_col(query.get_initial_alias()) for field in query.model._meta.pk_fields}
        merged_by: list[Any] | None = None
        if query.distinct and self.rows._fields is not None:
            merged_by = [*query.select, *map(F, query.annotation_select)]
        elif isinstance(query.group_by, tuple):
            merged_by = [F(vars(each)["refs"]) if isinstance(each, Ref) else each for each in query.group_by]
        self.grouped = isinstance(query.group_by, tuple) or query.group_by is True
        self.has_table_rows = merged_by is None or keys <= set(merged_by)
        if merged_by == []:
            return [models.Value(0)]
        return primary if self.has_table_rows or merged_by is None else merged_by

    def _own_ordering(self) -> Iterator[OrderBy]:
        query = self._query
        default = query.get_meta().ordering if query.default_ordering and not self.grouped else ()
        for item in query.order_by or default or ():
            for order in self._expanded(item, query.get_meta()):
                yield order if query.standard_ordering else _reversed(order)

    def _expanded(self, item: Any, meta: Any, prefix: str = "") -> Iterator[OrderBy]:
        """Ordering by a relation's name means ordering as the related model does."""
        if not isinstance(item, str):
            order = item if isinstance(item, OrderBy) else item.asc()
            if any(isinstance(node, Random) for node in order.flatten()):
                raise DefinitionError("A random order cannot be resumed. Order the query by its columns.")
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
            orders = [each for own in related._meta.ordering for each in self._expanded(own, related._meta, inner)]
        for order in orders:
            yield from self._expanded(_reversed(order) if item.startswith("-") else order, meta)

    def _add(self, order: OrderBy) -> int:
        query = self._query
        resolved: Any = order.expression.resolve_expression(query, allow_joins=True, reuse=None)
        while isinstance(resolved, Ref):
            (resolved,) = resolved.get_source_expressions()
        if resolved in self._expressions:
            return self._expressions.index(resolved)
        self._refuse_unfit(resolved)
        alias = f"page_key_{len(self.terms)}"
        query.add_annotation(_comparable(resolved, connections[self.rows.db].vendor), alias)
        nulls_large = connections[self.rows.db].features.nulls_order_largest
        nulls_last = order.nulls_last or (not order.nulls_first and nulls_large != order.descending)
        nullable = not self._is_own_column(resolved) or resolved.target.null
        self.terms.append(Term(alias, order.descending, nulls_last, nullable))
        self._sorts.append(OrderBy(F(alias), order.descending, order.nulls_first, order.nulls_last))
        self._expressions.append(resolved)
        return len(self.terms) - 1

    def _is_own_column(self, expression: Any) -> bool:
        if not isinstance(expression, Col):
            return False
        joins = self._joins(expression.alias)
        return all(getattr(join.join_field.remote_field, "parent_link", False) for join in joins)

    def _joins(self, alias: str) -> Iterator[Any]:
        while (join := self._query.alias_map.get(alias)) and join.parent_alias:
            yield join
            alias = join.parent_alias

    def _refuse_unfit(self, expression: Any) -> None:
        if expression.contains_over_clause:
            raise DefinitionError("A query that is ordered by a window function cannot be paged. Use SqlReader.")
        if isinstance(expression.output_field, models.JSONField):
            raise DefinitionError("A query cannot be paged by JSON. Order or group it by text, as KT() gives.")
        if not self.has_table_rows:
            return
        if not expression.contains_aggregate and self._repeats_rows(expression):
            raise DefinitionError(
                "The query is ordered by a relation with many rows, which repeats its records. "
                "Order it by Min() or Max() of that field."
            )
        selected = [*self._query.select, *self._query.annotation_select.values()]
        groups = (each for each in selected if not each.contains_aggregate)
        if expression.contains_aggregate and any(map(self._repeats_rows, groups)):
            raise DefinitionError(
                "The query is ordered by an aggregate over a relation with many rows, and selects from that relation "
                "too. Start it from the related model, or order it by its primary key."
            )

    def _repeats_rows(self, expression: Any) -> bool:
        columns = (node for node in expression.flatten() if isinstance(node, Col))
        return any(join.join_field.one_to_many for column in columns for join in self._joins(column.alias))


def columns_in(expression: Any) -> Iterator[tuple[str, str]]:
    """The table and name of each column that an expression uses, or that a generated one is made from."""
    for field in (node.target for node in expression.flatten() if isinstance(node, Col)):
        yield field.model._meta.db_table, str(field.column)
        if isinstance(field, models.GeneratedField):
            yield from columns_in(field.expression.resolve_expression(Query(field.model)))


def _refuse_unpageable(query: Any) -> None:
    """Refuse a query that would give other rows once it is narrowed to a page."""
    if query.is_sliced:
        raise DefinitionError(f"QueryReader cannot page a sliced query. {BY_SUBQUERY}")
    if query.combinator or query.distinct_fields:
        raise DefinitionError(f"QueryReader cannot page {query.combinator or 'distinct'}(…). {BY_SUBQUERY}")
    if query.extra_order_by or query.extra_select:
        raise DefinitionError("QueryReader cannot page a query that uses extra(). Use annotate().")
    if query.where.contains_over_clause or any(each.contains_over_clause for each in query.annotation_select.values()):
        raise DefinitionError("QueryReader cannot page a query with a window function. Use SqlReader.")


def _comparable(expression: Any, vendor: str) -> Any:
    """An average, a quotient or a four-byte float may not equal the value that the database sends for it."""
    if isinstance(expression.output_field, models.FloatField):
        kind = "DOUBLE" if vendor == "mysql" else "double precision"
        return Func(expression, template=f"CAST(%(expressions)s AS {kind})", output_field=models.FloatField())
    if (
        vendor == "mysql"
        and isinstance(expression.output_field, models.DecimalField)
        and not isinstance(expression, Col)
    ):
        return Cast(expression, models.DecimalField(max_digits=65, decimal_places=30))
    return expression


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
