"""The related rows that a queryset joins or prefetches."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from django.db import router
from django.db.models import F, Prefetch

from jobs.connectors.database.reading import querysets
from jobs.connectors.database.reading.query_keys import Key
from jobs.connectors.database.reading.query_locks import among, lock_all
from jobs.connectors.database.statements import bare_name


class Joins:
    """As far as their tables are among `tables`, which are bare names."""

    def __init__(self, queryset: Any, tables: Collection[str]) -> None:
        self._own = own = queryset.model._base_manager.using(queryset.db)
        paths = ("__".join(field.name for field in _relations(own.model, each)) for each in _prefetches(queryset))
        joining = [queryset, *(own.alias(prefetched=F(f"{path}__pk")) for path in paths if path)] if tables else []
        ways = (way for rows in joining for way in querysets.links(rows))
        self.ways = [way for way in ways if bare_name(way[-1][1].model._meta.db_table) in tables]

    def lock(self, primary_keys: Sequence[Key]) -> None:
        """Lock the rows that are joined to these rows of the queryset's own table."""
        for way in self.ways:
            rows = self._own.filter(among(self._own.model, primary_keys, self._own.db))
            for near, far in way:
                rows = far.model._base_manager.using(rows.db).filter(
                    **{f"{far.attname}__in": rows.values(near.attname)}
                )
            lock_all(rows)


def prefetching_from(queryset: Any) -> Any:
    """The queryset, with its prefetches kept from a replica too, unless they name a database."""
    if not router.routers:
        return queryset
    lookups: dict[str, Prefetch[Any]] = {}
    for lookup in _prefetches(queryset):
        parts = lookup.prefetch_to.split("__")
        for depth, field in enumerate(_relations(queryset.model, lookup), 1):
            is_last, path = depth == len(parts), "__".join(parts[:depth])
            manager = field.related_model._default_manager if _is_to_many(field) else field.related_model._base_manager
            rows = lookup.queryset if is_last and lookup.queryset is not None else manager.all()
            if rows.db != (primary := rows.select_for_update().db):
                through = "__".join(lookup.prefetch_through.split("__")[:depth])
                lookups.setdefault(path, Prefetch(through, rows.using(primary), lookup.to_attr if is_last else None))
        lookups.setdefault(lookup.prefetch_to, lookup)
    return queryset.prefetch_related(None).prefetch_related(*lookups.values())


def _is_to_many(field: Any) -> bool:
    return bool(field.one_to_many or field.many_to_many)


def _prefetches(queryset: Any) -> list[Any]:
    return [each if isinstance(each, Prefetch) else Prefetch(each) for each in querysets.prefetches(queryset)]


def _relations(model: Any, lookup: Any) -> Iterator[Any]:
    """Those that a prefetch follows. It says `order_set` where a query says `order`."""
    for part in lookup.prefetch_through.split("__"):
        relations = (field for field in model._meta.get_fields() if field.related_model)
        field = next((each for each in relations if part == getattr(each, "accessor_name", each.name)), None)
        if field is None:
            return
        yield field
        model = field.related_model
