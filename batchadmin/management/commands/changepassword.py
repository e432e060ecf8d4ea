import getpass
from typing import Any

from django.contrib.auth.management.commands import changepassword

from jobs.operations.access import Actor
from jobs.operations.accounts.auditing import SET_PASSWORD


class Command(changepassword.Command):
    def handle(self, *args: Any, **options: Any) -> str | None:
        """Django's own, audited. It raises unless it has set the password."""
        outcome = super().handle(*args, **options)
        Actor.command_line().audit(SET_PASSWORD, username=options["username"] or getpass.getuser())
        return outcome
