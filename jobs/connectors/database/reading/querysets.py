"""What Django has no documented way to tell of a queryset. This file only looks; rows are fetched by the public API."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import models
from django.db.models import F
from django.db.models.expressions import Col, Ref
from django.db.models.query import FlatValuesListIterable, NamedValuesListIterable, ValuesIterable
from django.db.models.utils import create_namedtuple_class

from jobs.connectors.database.reading.query_sizes import Sql
from jobs.definition.errors import DefinitionError

Shape = Literal["instance", "dict", "tuple", "named", "flat"]
Link = tuple[Any, Any]
"""A join, as a field of one model and the field of the next that equals it."""

SHAPES: dict[type, Shape] = {ValuesIterable: "dict", NamedValuesListIterable: "named", FlatValuesListIterable: "flat"}
BY_SUBQUERY = "Read Model.objects.filter(pk__in=…) with this query inside it, or use SqlReader."


def refuse_unpageable(queryset: Any) -> None:
    """Refuse a query that would give other rows once it is narrowed to a page."""
    query = queryset.query
    if query.is_sliced:
        raise DefinitionError(f"QueryReader cannot page a sliced query. {BY_SUBQUERY}")
    if query.combinator or query.distinct_fields:
        raise DefinitionError(f"QueryReader cannot page {query.combinator or 'distinct'}(…). {BY_SUBQUERY}")
    if query.extra_order_by or query.extra_select:
        raise DefinitionError("QueryReader cannot page a query that uses extra(). Use annotate().")
    if query.where.contains_over_clause or any(each.contains_over_clause for each in annotations(queryset).values()):
        raise DefinitionError("QueryReader cannot page a query with a window function. Use SqlReader.")


def shape(queryset: Any) -> Shape:
    return "instance" if queryset._fields is None else SHAPES.get(queryset._iterable_class, "tuple")


def row_class(names: Sequence[str]) -> Any:
    return create_namedtuple_class(*names)


def names(queryset: Any) -> list[str]:
    """Those of `values()` or `values_list()`."""
    return list(queryset.query.selected or [*queryset.query.values_select, *annotations(queryset)])


def annotations(queryset: Any) -> dict[str, Any]:
    return dict(queryset.query.annotation_select)


def prefetches(queryset: Any) -> list[Any]:
    return list(queryset._prefetch_related_lookups)


def is_grouped(queryset: Any) -> bool:
    return queryset.query.group_by is not None


def is_reversed(queryset: Any) -> bool:
    return not queryset.query.standard_ordering


def ordering(queryset: Any) -> list[Any]:
    """As it was given to `order_by()`, or else in the model's `Meta`."""
    has_default = queryset.query.default_ordering and not is_grouped(queryset)
    return list(queryset.query.order_by or (has_default and queryset.model._meta.ordering) or ())


def merged_by(queryset: Any) -> list[Any] | None:
    """What the query groups by, or tells distinct rows apart by. None if each result is of one row of its table."""
    query, found = queryset.query, None
    if query.distinct and shape(queryset) != "instance":
        found = [*query.select, *map(F, query.annotation_select)]
    elif isinstance(query.group_by, tuple):
        found = [F(vars(each)["refs"]) if isinstance(each, Ref) else each for each in query.group_by]
    keys = {resolved(queryset, F(field.attname)) for field in queryset.model._meta.pk_fields}
    return None if found is None or keys <= set(found) else found


def resolved(queryset: Any, expression: Any) -> Any:
    """With columns in place of names, so that two spellings of one thing are equal."""
    found = expression.resolve_expression(queryset.all().query, allow_joins=True, reuse=None)
    while isinstance(found, Ref):
        (found,) = found.get_source_expressions()
    return found


def name_of(expression: Any) -> str:
    return str(expression.target.name) if isinstance(expression, Col) else type(expression).__name__


def columns_in(expression: Any) -> Iterator[tuple[str, str]]:
    """The table and name of each column that a resolved expression uses, or that a generated one is made from."""
    for field in (node.target for node in expression.flatten() if isinstance(node, Col)):
        yield field.model._meta.db_table, str(field.column)
        if isinstance(field, models.GeneratedField):
            yield from columns_in(resolved(field.model._base_manager.all(), field.expression))


def repeats_rows(queryset: Any, expression: Any = None) -> bool:
    """Whether the expression, or else what the query selects, takes single values from a relation with many rows."""
    query = queryset.all().query
    used = [expression.resolve_expression(query)] if expression else [*query.select, *query.annotation_select.values()]
    columns = (node for each in used if not each.contains_aggregate for node in each.flatten() if isinstance(node, Col))
    return any(join.join_field.one_to_many for column in columns for join in _joins_to(query, column.alias))


def links(queryset: Any) -> list[list[Link]]:
    """The way to each table that the query joins, for `select_related()` too."""
    query = queryset.all().query
    query.get_compiler(queryset.db).pre_sql_setup()
    ways = ([join.join_fields[0] for join in reversed(_joins_to(query, alias))] for alias in query.alias_map)
    return list(filter(None, ways))


def sql(queryset: Any) -> Sql:
    """With a name of its own for each column."""
    query = queryset.all().query
    query.select_for_update = False
    try:
        found: Sql = query.get_compiler(queryset.db).as_sql(with_col_aliases=True)
    except EmptyResultSet:
        return "SELECT 1 AS nothing", ()
    return found


def sql_of_keys(queryset: Any, keys: Sequence[Any]) -> Sql:
    """A query for these expressions alone, with only the joins that decide which rows there are. It is never run."""
    query = queryset.all().query
    compiler = query.get_compiler(queryset.db)
    selected = _joined(", ", [_compiled(compiler, key.resolve_expression(query)) for key in keys])
    where = _compiled(compiler, query.where)
    quote = getattr(compiler, "quote_name", None) or compiler.quote_name_unless_alias  # before Django 6.1
    tables: list[Sql] = []
    for alias, table in reversed(query.alias_map.items()):
        name = f"{quote(alias)}."
        is_used = any(name in text for text, _ in (selected, where, *tables))
        repeats = table.parent_alias and table.join_field.one_to_many and not is_grouped(queryset)
        if not table.parent_alias or (query.alias_refcount[alias] and (is_used or repeats)):
            tables.insert(0, _compiled(compiler, table))
    select = "SELECT DISTINCT" if query.distinct or merged_by(queryset) is not None else "SELECT"
    parts = [(select, ()), selected, ("FROM", ()), *tables]
    return _joined(" ", parts if where[0] == "true" else [*parts, ("WHERE", ()), where])


def _joins_to(query: Any, alias: str) -> list[Any]:
    join = query.alias_map.get(alias)
    return [join, *_joins_to(query, join.parent_alias)] if join and join.parent_alias else []


def _compiled(compiler: Any, node: Any) -> Sql:
    try:
        text, params = compiler.compile(node)
    except EmptyResultSet:
        return "false", ()
    except FullResultSet:
        return "true", ()
    return text, params


def _joined(separator: str, parts: Sequence[Sql]) -> Sql:
    return separator.join(text for text, _ in parts), [each for _, params in parts for each in params]
