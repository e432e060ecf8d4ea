from django.apps import AppConfig

from jobs.definition import registry


class JobsConfig(AppConfig):
    name = "jobs"
    label = "batch"
    verbose_name = "Batch jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        registry.discover()
