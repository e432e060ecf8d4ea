from django.apps import AppConfig


class ProjectConfig(AppConfig):
    name = "batchadmin"

    def ready(self) -> None:
        from batchadmin import checks  # noqa: F401 - registers them
