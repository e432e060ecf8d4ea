from django.apps import AppConfig
from django.db.models.signals import post_migrate

from jobs.definition.discovery import import_jobs


class JobsConfig(AppConfig):
    name = "jobs"
    label = "batch"
    verbose_name = "Batch jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        import jobs.readers  # noqa: F401 - connectors register their types
        from jobs import checks  # noqa: F401 - registers them
        from jobs.operations.groups import create_groups

        import_jobs()
        post_migrate.connect(create_groups, sender=self)
