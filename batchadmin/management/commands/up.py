import os
import secrets
import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError
from django.db import connection

from batchadmin import schema, web
from batchadmin.checks import require_broker, require_safe_settings
from batchadmin.local import locks
from batchadmin.local.supervisor import Child, SupervisingChild, Supervisor
from batchadmin.management import arguments
from jobs.accounts.auditing import audit_new_user
from jobs.definition import registry
from jobs.operations.access import Actor

FIRST_USER = "admin"


class Command(BaseCommand):
    help = "Run everything on this machine: the database, the console, a worker and the scheduler. Ctrl-C stops it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_port(parser)
        arguments.add_concurrency(parser)

    def handle(self, *, port: int, concurrency: int, **_: Any) -> None:
        require_safe_settings()
        require_broker()
        lock = settings.BATCHADMIN_HOME / "up.lock"
        try:
            locks.acquire(lock, wait=False)  # Held until this process ends.
        except BlockingIOError:
            raise CommandError(
                f"batchadmin is already running from {settings.BATCHADMIN_HOME}, at {lock.read_text()}\n"
                "Use that one, stop it first, or set BATCHADMIN_HOME to start a separate one."
            ) from None
        listener = web.listen("127.0.0.1", port)
        lock.write_text(web.address(listener))
        os.environ.setdefault("BATCHADMIN_URL", web.address(listener))  # for the links in alerts
        self.say(f"Starting batchadmin. Its data is in {settings.BATCHADMIN_HOME}")
        schema.migrate(connection)

        with Supervisor(self.say) as supervisor:
            socket = listener.fileno()
            supervisor.start(Child("serve", "--skip-checks", f"--fd={socket}", pass_fds=[socket]))
            options = (f"--concurrency={concurrency}", f"--queues={queues()}")
            supervisor.start(SupervisingChild("worker", "--skip-checks", *options))
            supervisor.start(Child("scheduler", reports_ready=False))
            if supervisor.wait_until_ready():
                self.welcome(web.address(listener))
                connection.close()
                supervisor.keep_running()

    def welcome(self, address: str) -> None:
        lines = ["", f"  Console:   {address}"]
        # Made only now, so that a start that fails cannot take the one showing of the password with it.
        if not User.objects.exists():
            password = secrets.token_hex(10)
            audit_new_user(Actor.command_line(), User.objects.create_superuser(FIRST_USER, password=password))
            lines += [f"  User:      {FIRST_USER}", f"  Password:  {password}"]
        if User.objects.filter(username=FIRST_USER).exists():
            script = sys.argv[0] if not sys.argv[0].endswith("__main__.py") else "batchadmin"
            lines += ["", f"To set a new password: {script} changepassword {FIRST_USER}"]
        self.say("\n".join([*lines, "Ready. Ctrl-C stops everything."]))

    def say(self, message: str) -> None:
        self.stdout.write(message)
        self.stdout.flush()


def queues() -> str:
    """Every queue that a step names, since there is no other worker to serve them."""
    named = {step.queue for job in registry.all_jobs() for step in job.graph.steps if step.queue}
    return ",".join(sorted({"celery", *named}))
