"""The repository is read from the default database, whatever the project's routers say. A replica lags behind it."""

from typing import Any, ClassVar, Protocol, Self, TypeVar

from django.db import DEFAULT_DB_ALIAS, models

M = TypeVar("M", bound=models.Model)


class Viewer(Protocol):
    @property
    def hidden_jobs(self) -> frozenset[str]: ...


class RepositoryQuerySet(models.QuerySet[M]):
    def __init__(self, model: Any = None, query: Any = None, using: str | None = None, hints: Any = None) -> None:
        super().__init__(model, query, using or DEFAULT_DB_ALIAS, hints)

    def visible_to(self, viewer: Viewer) -> Self:
        """Leave out the rows of jobs that are limited to other groups."""
        model: Any = self.model
        hidden = viewer.hidden_jobs
        return self.exclude(**{f"{model.job_name_lookup}__in": hidden}) if hidden else self.all()


class RepositoryManager(models.Manager[M]):
    def get_queryset(self) -> RepositoryQuerySet[M]:
        return RepositoryQuerySet(self.model, using=self._db)

    def visible_to(self, viewer: Viewer) -> RepositoryQuerySet[M]:
        return self.get_queryset().visible_to(viewer)


class RepositoryModel(models.Model):
    job_name_lookup: ClassVar[str] = "job_name"

    objects: ClassVar[RepositoryManager[Self]] = RepositoryManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"  # For following a foreign key, and for loading a row again.
