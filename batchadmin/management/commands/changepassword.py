import getpass
from typing import Any

from django.contrib.auth.management.commands import changepassword

from jobs.accounts.auditing import SET_PASSWORD
from jobs.operations.access import Actor


class Command(changepassword.Command):
    def handle(self, *args: Any, **options: Any) -> str | None:
        """Django's own, audited. It raises unless it has set the password."""
        outcome = super().handle(*args, **options)
        Actor.command_line().audit(SET_PASSWORD, username=options["username"] or getpass.getuser())
        return outcome
