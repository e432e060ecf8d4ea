"""The `batchadmin` command: Django's management commands, with plain messages for faults in the setup."""

import gc
import os
import signal
import sys
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured

from batchadmin.local import lifeline

# These inspect or change the schema themselves, so they must find it as it is.
SCHEMA_COMMANDS = {"check", "dbshell", "inspectdb", "makemigrations", "migrate", "showmigrations", "sqlmigrate", "up"}


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "batchadmin.settings")
    # Python's default skips exit handlers, one of which stops the private PostgreSQL.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    lifeline.hold()
    try:
        run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except ImproperlyConfigured as error:
        if "--traceback" in sys.argv:
            raise
        sys.exit(str(error))


def run(arguments: list[str]) -> None:
    from django.conf import settings
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    from batchadmin import environment, schema

    # Read first, because Django hides a fault in the settings behind "Unknown command".
    database = settings.DATABASES["default"]
    command = arguments[0] if arguments else "help"
    if command == "makemigrations" and settings.BATCHADMIN_PRIVATE_DATABASE:
        database["ENGINE"] = "django.db.backends.dummy"  # Writing migrations is no reason to start a server.
    if command not in SCHEMA_COMMANDS and command != "slot":  # A slot's worker has seen to it.
        schema.prepare_on_first_connection()
    if command == "job":
        _load_quickly()
    try:
        execute_from_command_line(["batchadmin", *arguments])
    except OperationalError as error:
        cure = "" if settings.BATCHADMIN_PRIVATE_DATABASE else "\nCheck DATABASE_URL, and that its server is running."
        raise ImproperlyConfigured(f"The database cannot be used: {str(error).strip()}{cure}") from error
    except Exception as error:
        # Known by its module, because boto3 is optional and slow to import.
        if (bucket := environment.text("BATCHADMIN_S3_BUCKET")) and type(error).__module__.startswith("botocore."):
            cure = "Check BATCHADMIN_S3_BUCKET and the AWS_* variables."
            raise ImproperlyConfigured(f'The bucket "{bucket}" cannot be used: {error}\n{cure}') from error
        raise


def _load_quickly() -> None:
    """For a command that people wait for, and that draws no page."""
    import django
    from django.conf import settings

    # It is installed for the files of the API's reference page, and is slow to import.
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "ninja"]
    # What is loaded here lives to the end. The collector would search it again and again, also at exit.
    gc.disable()
    django.setup()
    import_module("jobs.management.commands.job")
    gc.freeze()
    gc.enable()
