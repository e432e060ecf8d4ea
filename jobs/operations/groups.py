"""Makes the groups Viewer, Operator and Admin."""

from typing import Any

from django.apps import AppConfig
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import DEFAULT_DB_ALIAS

from jobs.operations.access import GROUPS


def create_groups(app_config: AppConfig, using: str = DEFAULT_DB_ALIAS, **options: Any) -> None:
    """Run after migrations. A group that exists is left alone: it may be a host project's own, or have been edited."""
    if using != DEFAULT_DB_ALIAS:
        return
    create_permissions(app_config, **{**options, "verbosity": 0})
    ours = Permission.objects.using(using).filter(content_type__app_label="batch")
    permissions = {f"batch.{each.codename}": each for each in ours}
    for name, granted in GROUPS.items() if permissions else ():
        group, created = Group.objects.using(using).get_or_create(name=name)
        if created:
            group.permissions.add(*(permissions[permission].pk for permission in granted))
