"""What PostgreSQL's catalog says about a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import psycopg
from django.db import connections
from psycopg.rows import namedtuple_row

from jobs.connectors.database.columns import TYPES, TableColumn, json_unless_text
from jobs.db.aliases import check_alias
from jobs.db.transactions import ClientCursor
from jobs.records.shapes import Names
from jobs.records.writer import UNLOGGED_SINCE

LONGEST_NAME = 63

_FAMILY = """
WITH RECURSIVE named AS (SELECT coalesce(to_regclass(%s), to_regclass(%s))::oid AS oid),
family AS (SELECT oid FROM named UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid)
"""
# A table is plain if it and its partitions are ordinary tables, on which no code of the user's runs for a write.
TABLE = f"""
{_FAMILY}
SELECT oid, oid::regclass::text AS name, relhasrules AS has_rules, (
    SELECT min(why) FROM family JOIN pg_class member USING (oid), LATERAL (
        SELECT 'it is a view or a foreign table' WHERE member.relkind NOT IN ('r', 'p')
        UNION ALL SELECT 'it has row security' WHERE row_security_active(member.oid)
        UNION ALL SELECT 'it has the rule ' || rulename FROM pg_rewrite WHERE ev_class = member.oid AND ev_type <> '1'
        UNION ALL SELECT 'it has the trigger ' || tgname FROM pg_trigger WHERE tgrelid = member.oid AND NOT tgisinternal
    ) reasons (why)
) AS why_not_plain
FROM named JOIN pg_class USING (oid)
"""
# Crash recovery empties every unlogged table, and resets the server's statistics.
UNLOGGED = f"""
{_FAMILY}
SELECT extract(epoch FROM stats_reset)::text FROM pg_stat_archiver
WHERE EXISTS (SELECT FROM family JOIN pg_class USING (oid) WHERE relpersistence = 'u')
"""
# A domain is described by its innermost base type, since a cast to any domain would cut text that is too long for it.
# An array is followed on to the base type of its items.
COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum, atttypid AS type, atttypmod AS modifier, attnotnull AS not_null,
           atthasdef OR attidentity <> '' AS has_default, 0 AS depth
    FROM pg_attribute WHERE attrelid = %(table)s AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    UNION ALL
    SELECT attnum, coalesce(nullif(typbasetype, 0), typelem), greatest(modifier, typtypmod), not_null OR typnotnull,
           has_default OR typdefault IS NOT NULL, depth + (typtype <> 'd')::int
    FROM typed JOIN pg_type ON oid = type AND (typtype = 'd' OR typcategory = 'A')
), based AS (SELECT typed.*, typname FROM typed JOIN pg_type ON oid = type AND typtype <> 'd')
SELECT attname AS name, format_type(own.type, -1) AS sql_type, own.typname AS kind, own.modifier,
       item.typname AS item_kind, item.modifier AS item_modifier, NOT own.not_null AS nullable, own.has_default,
       nullif(attcollation, 0)::regcollation::text AS collation,
       coalesce(pg_get_serial_sequence(attrelid::regclass::text, attname), (
           SELECT refobjid::regclass::text FROM pg_attrdef JOIN pg_depend ON objid = pg_attrdef.oid
           WHERE (adrelid, adnum) = (attrelid, own.attnum) AND refclassid = 'pg_class'::regclass
           AND pg_get_expr(adbin, adrelid) = format('nextval(%%L::regclass)', refobjid::regclass) LIMIT 1
       )) AS sequence
FROM based own JOIN pg_attribute ON attrelid = %(table)s AND pg_attribute.attnum = own.attnum
LEFT JOIN based item ON item.attnum = own.attnum AND item.depth = 1
WHERE own.depth = 0 ORDER BY own.attnum
"""
_NAMES = """ARRAY(
    SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS listed(number, place)
    JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place
)"""
_DEPENDENCIES = "ARRAY(SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid)"
# The rows that a constraint on the table sees, as a query names them. Null if this role may see fewer.
_ROWS_OF = """(
    SELECT CASE relkind WHEN 'r' THEN 'ONLY ' WHEN 'p' THEN '' END || oid::regclass FROM pg_class
    WHERE oid = {table} AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
    AND NOT row_security_active(oid)
)"""
_COMPARES_BYTES = """NOT EXISTS (
    SELECT FROM pg_attribute JOIN pg_collation ON oid = attcollation
    WHERE attrelid = {table} AND attnum = ANY({numbers}) AND NOT collisdeterministic
)"""
# is_plain says that a query with = can tell which rows the index or the constraint refuses.
UNIQUE_INDEXES = f"""
SELECT indisprimary AS is_primary, indimmediate AS is_immediate, pg_get_expr(indpred, indrelid) AS condition,
       {_NAMES.format(numbers="(indkey::int2[])[:indnkeyatts - 1]", table="indrelid")} AS columns,
       {_NAMES.format(numbers=_DEPENDENCIES, table="indrelid")} AS uses,
       ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n) AS expressions,
       {_ROWS_OF.format(table="indrelid")} AS rows,
       NOT indisexclusion AND indimmediate AND {_COMPARES_BYTES.format(table="indrelid", numbers="indkey::int2[]")}
       AND (SELECT bool_and(opcdefault) FROM pg_opclass WHERE oid = ANY(indclass::oid[])) AS is_plain
FROM pg_index WHERE indrelid = %s AND indisunique AND indisvalid ORDER BY indexrelid
"""
CONSTRAINTS = f"""
SELECT conname AS name, contype AS kind, condeferrable AS deferrable, pg_get_expr(conbin, conrelid) AS condition,
       format('%%s.%%I', connamespace::regnamespace, conname) AS full_name, confrelid = conrelid AS refers_to_itself,
       {_NAMES.format(numbers="conkey", table="conrelid")} AS columns,
       {_NAMES.format(numbers="confkey", table="confrelid")} AS parent_columns,
       {_ROWS_OF.format(table="confrelid")} AS parent_rows,
       convalidated AND conexclop IS NULL AND current_setting('session_replication_role') = 'origin'
       AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = own.oid AND tgenabled <> 'O')
       AND NOT EXISTS (SELECT FROM pg_operator WHERE oid = ANY(conpfeqop) AND oprname <> '=')
       AND {_COMPARES_BYTES.format(table="confrelid", numbers="confkey")} AS is_plain
FROM pg_constraint own WHERE conrelid = %s AND conparentid = 0 ORDER BY conname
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
    why_not_plain: str | None
    has_rules: bool
    attributes: dict[str, Any]
    unique_indexes: list[Any]
    constraints: list[Any]

    def columns(self) -> dict[str, TableColumn]:
        return {name: _column(attribute) for name, attribute in self.attributes.items()}

    def unique_keys(self) -> list[Names]:
        plain = (i for i in self.unique_indexes if not i.condition and len(i.columns) == len(i.expressions))
        return [tuple(index.columns) for index in plain]

    def takes_on_conflict(self, key: Names) -> bool:
        return not self.has_rules and all(i.is_immediate for i in self.unique_indexes if set(i.columns) == set(key))


def look_up(connection: psycopg.Connection[Any], table: str) -> Catalog | None:
    """Find a table by its exact name, or by `schema.name`."""
    with ClientCursor(connection, row_factory=namedtuple_row) as cursor:
        found: Any = cursor.execute(TABLE, _spellings(table)).fetchone()
        if found is None:
            return None
        attributes: list[Any] = cursor.execute(COLUMNS, {"table": found.oid}).fetchall()
        return Catalog(
            found.name,
            found.why_not_plain,
            found.has_rules,
            {attribute.name: attribute for attribute in attributes},
            cursor.execute(UNIQUE_INDEXES, [found.oid]).fetchall(),
            cursor.execute(CONSTRAINTS, [found.oid]).fetchall(),
        )


def describe_unlogged(using: str, tables: Sequence[str]) -> dict[str, str]:
    """For a writer's description, which then differs once a crash has emptied one of these tables."""
    check_alias(using)
    for table in tables if connections[using].vendor == "postgresql" else ():
        with connections[using].cursor() as cursor:
            cursor.execute(UNLOGGED, _spellings(table))
            if found := cursor.fetchone():
                return {UNLOGGED_SINCE: found[0] or "never"}
    return {}


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _spellings(table: str) -> list[str]:
    return [quoted(table), ".".join(quoted(part.strip('"')) for part in table.split(".", 1))]


def _column(attribute: Any) -> TableColumn:
    column = _typed(attribute.name, attribute.kind, attribute.modifier)
    if attribute.item_kind and attribute.item_modifier >= 0:
        column = replace(column, inner=_typed(attribute.name, attribute.item_kind, attribute.item_modifier))
    return replace(
        column,
        null=attribute.nullable,
        required=not (attribute.nullable or attribute.has_default),
        automatic=bool(attribute.sequence),
        has_default=attribute.has_default,
    )


def _typed(name: str, type_name: str, modifier: int) -> TableColumn:
    if type_name == "money":
        return TableColumn(name=name, inner=TableColumn(name=name, kind=Decimal, digits=19, places=2))
    kind = TYPES.get(KINDS.get(type_name, ""))
    bits, size = BITS.get(type_name), max(modifier - 4, 0)
    exact, timed = kind is Decimal and size, kind in (datetime, time) or type_name == "interval"
    return TableColumn(
        name=name,
        kind=kind,
        length=size if kind is str else None,
        bounds=(-(2**bits), 2**bits - 1) if bits else None,
        # A numeric's modifier packs its precision above an 11-bit signed scale.
        digits=size >> 16 if exact else None,
        places=((size & 0x7FF) ^ 0x400) - 0x400 if exact else 0,
        second_places=min(modifier & 0xFFFF, 6) if timed else 6,
        zoned=type_name == "timestamptz",
        adapt=json_unless_text if type_name in ("json", "jsonb") else None,
    )
