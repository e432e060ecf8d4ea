"""Pieces of PostgreSQL statements."""

from collections.abc import Sequence

from jobs.connectors.database.catalog import Catalog, quoted
from jobs.records.shapes import Names

PLACE = '"place in chunk"'


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))


def paired(names: Sequence[str], left: str, right: str, separator: str) -> str:
    return separator.join(f"{left}{quoted(name)} = {right}{quoted(name)}" for name in names)


def on_conflict(key: Names, changes: Names) -> str:
    action = f"UPDATE SET {paired(changes, '', 'excluded.', ', ')}" if changes else "NOTHING"
    return f"ON CONFLICT ({listed(key)}) DO {action}"


def unnested(catalog: Catalog, columns: Sequence[str], arrays: Sequence[str] = ()) -> str:
    """A query that turns an array of text for each column, by default `$1` onwards, into typed rows and positions."""
    arrays = arrays or [f"${number + 1}" for number in range(len(columns))]
    values = []
    for name, array in zip(columns, arrays, strict=True):
        attribute = catalog.attributes[name]
        collation = f" COLLATE {attribute.collation}" if attribute.collation else ""
        values.append(f"unnest({array}::text[])::{attribute.sql_type}{collation} AS {quoted(name)}")
    return f"SELECT {', '.join(values)}, generate_series(0, cardinality({arrays[0]}::text[]) - 1) AS {PLACE}"
