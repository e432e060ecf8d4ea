"""What the repository asks about the project's users. It asks the default database, since a replica lags behind."""

from typing import Any

from django.conf import global_settings, settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission, PermissionsMixin
from django.db import DEFAULT_DB_ALIAS, router


def users() -> Any:
    return get_user_model()._default_manager.db_manager(DEFAULT_DB_ALIAS)


def group_names(user: Any) -> set[str]:
    return set(user.groups.using(DEFAULT_DB_ALIAS).values_list("name", flat=True))


def permissions_among(user: Any, wanted: list[str]) -> set[str]:
    """`has_perm` cannot be told which database to ask. So where its rules are Django's own, they are applied here."""
    has_stock_rules = (
        list(settings.AUTHENTICATION_BACKENDS) == global_settings.AUTHENTICATION_BACKENDS
        and user.__class__.has_perm is PermissionsMixin.has_perm
    )
    if not has_stock_rules or not user.is_active or user.is_superuser or _reads_the_primary():
        return {name for name in wanted if user.has_perm(name)}
    of_groups = Permission.objects.using(DEFAULT_DB_ALIAS).filter(group__in=user.groups.all())
    return {
        name
        for granted in (user.user_permissions.using(DEFAULT_DB_ALIAS), of_groups)
        for names in granted.values_list("content_type__app_label", "codename")
        if (name := ".".join(names)) in wanted
    }


def _reads_the_primary() -> bool:
    return router.db_for_read(Permission) == DEFAULT_DB_ALIAS
