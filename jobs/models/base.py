"""The repository is read from the default database, whatever the project's routers say. A replica lags behind it."""

from typing import Any, ClassVar, Self, TypeVar

from django.db import DEFAULT_DB_ALIAS, models

M = TypeVar("M", bound=models.Model)


class RepositoryQuerySet(models.QuerySet[M]):
    def __init__(self, model: Any = None, query: Any = None, using: str | None = None, hints: Any = None) -> None:
        super().__init__(model, query, using or DEFAULT_DB_ALIAS, hints)


class RepositoryModel(models.Model):
    objects: ClassVar[models.Manager[Self]] = RepositoryQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"  # For following a foreign key, and for loading a row again.
