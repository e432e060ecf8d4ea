from django.apps import AppConfig


class ProjectConfig(AppConfig):
    name = "batchadmin"

    def ready(self) -> None:
        from batchadmin import celery  # noqa: F401 - importing it makes it every thread's Celery app
