"""What PostgreSQL's catalog says about a table."""

from dataclasses import dataclass, replace
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.rows import namedtuple_row

from jobs.writers.shapes import Names
from jobs.writers.tables.columns import TYPES, Column, json_text

TABLE = """
SELECT oid, oid::regclass::text AS name, relkind IN ('r', 'p', 'f') AND NOT row_security_active(oid) AS takes_copy,
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgtype & 3 = 3) AS rewrites_rows
FROM pg_class WHERE oid = coalesce(to_regclass(%s), to_regclass(%s))
"""
# A domain is described by its innermost base type, since a cast to any domain would cut text that is too long for it.
COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum, attname, attrelid, attcollation, atttypid AS type, atttypmod AS modifier, attnotnull AS not_null,
           atthasdef OR attidentity <> '' AS has_default
    FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    UNION ALL
    SELECT attnum, attname, attrelid, attcollation, typbasetype, greatest(modifier, typtypmod), not_null OR typnotnull,
           has_default OR typdefault IS NOT NULL
    FROM typed JOIN pg_type ON oid = type AND typtype = 'd'
)
SELECT attname AS name, format_type(oid, -1) AS sql_type, typname AS kind, modifier, NOT not_null AS nullable,
       has_default, pg_get_serial_sequence(attrelid::regclass::text, attname) AS sequence,
       nullif(attcollation, 0)::regcollation::text AS collation
FROM typed JOIN pg_type ON oid = type AND typtype <> 'd' ORDER BY attnum
"""
_NAMES = """ARRAY(
    SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS listed(number, place)
    JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place
)"""
_DEPENDENCIES = "ARRAY(SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid)"
UNIQUE_INDEXES = f"""
SELECT indisprimary AS is_primary, pg_get_expr(indpred, indrelid) AS condition,
       {_NAMES.format(numbers="(indkey::int2[])[:indnkeyatts - 1]", table="indrelid")} AS columns,
       {_NAMES.format(numbers=_DEPENDENCIES, table="indrelid")} AS uses,
       ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n) AS expressions
FROM pg_index WHERE indrelid = %s AND indisunique AND indisvalid ORDER BY indexrelid
"""
CONSTRAINTS = f"""
SELECT conname AS name, contype AS kind, condeferred AS deferred, pg_get_expr(conbin, conrelid) AS condition,
       format('%%s.%%I', connamespace::regnamespace, conname) AS full_name, confrelid::regclass::text AS parent,
       {_NAMES.format(numbers="conkey", table="conrelid")} AS columns,
       {_NAMES.format(numbers="confkey", table="confrelid")} AS parent_columns
FROM pg_constraint WHERE conrelid = %s AND conparentid = 0 ORDER BY conname
"""

KINDS = {
    **dict.fromkeys(("text", "varchar", "bpchar", "citext"), "CharField"),
    **dict.fromkeys(("int2", "int4", "int8"), "IntegerField"),
    **dict.fromkeys(("float4", "float8"), "FloatField"),
    **dict.fromkeys(("timestamp", "timestamptz"), "DateTimeField"),
    "bool": "BooleanField",
    "date": "DateField",
    "numeric": "DecimalField",
    "time": "TimeField",
    "uuid": "UUIDField",
}
BITS = {"int2": 15, "int4": 31, "int8": 63}


@dataclass(frozen=True, slots=True)
class Catalog:
    """The rows that the queries above give."""

    name: str
    """Quoted, and with its schema where it needs one."""
    takes_copy: bool
    rewrites_rows: bool
    """It has a trigger that runs before each row, and may change it."""
    attributes: dict[str, Any]
    unique_indexes: list[Any]
    constraints: list[Any]

    def columns(self) -> dict[str, Column]:
        return {name: _column(attribute) for name, attribute in self.attributes.items()}

    def unique_keys(self) -> list[Names]:
        plain = (i for i in self.unique_indexes if not i.condition and len(i.columns) == len(i.expressions))
        return [tuple(index.columns) for index in plain]


def look_up(connection: psycopg.Connection[Any], table: str) -> Catalog | None:
    """Find a table by its exact name, or by `schema.name`."""
    with psycopg.ClientCursor(connection, row_factory=namedtuple_row) as cursor:
        qualified = ".".join(quoted(part.strip('"')) for part in table.split(".", 1))
        found: Any = cursor.execute(TABLE, [quoted(table), qualified]).fetchone()
        if found is None:
            return None
        attributes: list[Any] = cursor.execute(COLUMNS, [found.oid]).fetchall()
        return Catalog(
            found.name,
            found.takes_copy,
            found.rewrites_rows,
            {attribute.name: attribute for attribute in attributes},
            cursor.execute(UNIQUE_INDEXES, [found.oid]).fetchall(),
            cursor.execute(CONSTRAINTS, [found.oid]).fetchall(),
        )


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _column(attribute: Any) -> Column:
    return replace(
        _typed(attribute.name, attribute.kind, attribute.modifier),
        null=attribute.nullable,
        required=not (attribute.nullable or attribute.has_default),
        automatic=bool(attribute.sequence),
        has_default=attribute.has_default,
    )


def _typed(name: str, type_name: str, modifier: int) -> Column:
    if type_name == "money":
        return Column(name=name, inner=Column(name=name, kind=Decimal, digits=19, places=2))
    if type_name.startswith("_"):
        return Column(name=name, inner=_typed(name, type_name[1:], modifier) if modifier >= 0 else None)
    kind = TYPES.get(KINDS.get(type_name, ""))
    bits, size = BITS.get(type_name), max(modifier - 4, 0)
    exact, timed = kind is Decimal and size, kind in (datetime, time) or type_name == "interval"
    return Column(
        name=name,
        kind=kind,
        length=size if kind is str else None,
        bounds=(-(2**bits), 2**bits - 1) if bits else None,
        # A numeric's modifier packs its precision above an 11-bit signed scale.
        digits=size >> 16 if exact else None,
        places=((size & 0x7FF) ^ 0x400) - 0x400 if exact else 0,
        second_places=min(modifier & 0xFFFF, 6) if timed else 6,
        zoned=type_name == "timestamptz",
        adapt=_json if type_name in ("json", "jsonb") else None,
    )


def _json(value: Any) -> str:
    """Text is taken to be JSON already, which is how SqlReader gives it."""
    return value if isinstance(value, str) else json_text(value)
