from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.contrib.auth.models import User
from django.db.models.signals import post_save

from jobs.accounts.auditing import audit_new_user
from jobs.operations.access import Actor


class Command(createsuperuser.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        """Django's own, audited. It does not return the user that it makes."""
        post_save.connect(_audit, sender=User)
        try:
            super().handle(*args, **options)
        finally:
            post_save.disconnect(_audit, sender=User)


def _audit(instance: User, created: bool, **_: Any) -> None:
    if created:
        audit_new_user(Actor.command_line(), instance)
