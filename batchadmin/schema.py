"""Makes sure that a command finds the tables it needs: the private database is migrated, any other only checked."""

import sys
from importlib.util import find_spec
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from batchadmin.local import locks


def prepare_on_first_connection() -> None:
    """Wait until the database is used, so that a command that needs none does not start it."""
    connection_created.connect(_prepare)


def _prepare(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.alias != DEFAULT_DB_ALIAS or not apps.ready:
        return
    connection_created.disconnect(_prepare)
    if settings.BATCHADMIN_PRIVATE_DATABASE:
        migrate(connection)
    elif behind := _apps_behind(connection):
        # An exit, which no loop that outlasts database errors will swallow.
        sys.exit(f"The database lacks migrations of {', '.join(behind)}. Run `batchadmin migrate`, then try again.")


def migrate(connection: BaseDatabaseWrapper) -> None:
    quietly: dict[str, Any] = {"verbosity": 0, "interactive": False, "skip_checks": True, "stdout": sys.stderr}
    # Even the look is locked: a neighbour may have made the tables but not yet the permissions.
    with locks.holding(settings.BATCHADMIN_HOME / "schema.lock"):
        if _apps_behind(connection):
            # An app's first migration may describe tables that were made below, before it had migrations.
            call_command("migrate", fake_initial=True, **quietly)
        if _lacks_unmigrated_tables(connection):
            # A second pass, because these tables may refer to migrated ones and Django would make them first.
            call_command("migrate", run_syncdb=True, **quietly)


def _apps_behind(connection: BaseDatabaseWrapper) -> list[str]:
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    return sorted({migration.app_label for migration, _ in plan})


def _lacks_unmigrated_tables(connection: BaseDatabaseWrapper) -> bool:
    wanted = {
        model._meta.db_table
        for app in apps.get_app_configs()
        if not _has_migrations(app)
        for model in app.get_models()
        if model._meta.managed
    }
    return bool(wanted) and not wanted <= set(connection.introspection.table_names())


def _has_migrations(app: AppConfig) -> bool:
    return find_spec(f"{app.name}.migrations") is not None
