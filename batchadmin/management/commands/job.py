from typing import Any

from batchadmin.checks import require_safe_settings
from jobs.management.commands import job


class Command(job.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        require_safe_settings()
        super().handle(*args, **options)
