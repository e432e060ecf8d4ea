"""The tables that MySQL's views read. Its query plans show only their aliases."""

from collections.abc import Collection

from django.db import connections

from jobs.connectors.database.statements import words_in

DEFINITIONS = "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = database()"
TABLES = "SELECT table_name FROM information_schema.tables WHERE table_schema = database()"


def tables_behind(names: Collection[str], using: str) -> set[str]:
    """These names, and every table or view that is named in their definitions, as far as the account may see."""
    with connections[using].cursor() as cursor:
        cursor.execute(DEFINITIONS)
        views = dict(cursor.fetchall())
        cursor.execute(TABLES)
        tables = [name for (name,) in cursor.fetchall()]
    found, words = set(names), {name.lower() for name in names}
    while used := [name for name in views if name.lower() in words]:
        words.update(word for name in used for word in words_in(views.pop(name), "mysql"))
    return found | {name for name in tables if name.lower() in words}
