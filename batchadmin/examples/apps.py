from typing import Any

from django.apps import AppConfig, apps
from django.db import DEFAULT_DB_ALIAS
from django.db.models.signals import post_migrate


class ExamplesConfig(AppConfig):
    name = "batchadmin.examples"

    def ready(self) -> None:
        post_migrate.connect(add_suppliers, sender=self)


def add_suppliers(using: str, **options: Any) -> None:
    """The suppliers whose codes are in the samples of `sync_prices`."""
    try:
        supplier = options.get("apps", apps).get_model("examples", "Supplier")
    except LookupError:  # The app's tables have been migrated away.
        return
    if using == DEFAULT_DB_ALIAS:
        supplier.objects.bulk_create(
            (supplier(code=code) for code in ("NORTH", "SOUTH", "EAST")), ignore_conflicts=True
        )
