"""`chore NAME` calls the method of that name. It talks to the test by files in the current folder."""

import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import Group
from django.core.management.base import BaseCommand, CommandError
from django.db import connection

logger = logging.getLogger("shop")
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("action")
        parser.add_argument("--password")
        parser.add_argument("--file")
        parser.add_argument("--convert")

    def handle(self, action, **options):
        self.options = options
        getattr(self, action)()

    def talk(self):
        password = self.options["password"]
        self.stdout.write(self.style.SUCCESS("one"))
        logger.error("two\nlines with %s", password)
        print("10%\r100% é")  # noqa: T201
        subprocess.run(["/bin/sh", "-c", 'cat; echo child; echo "no $0" >&2', password], check=True)
        os.system("echo shell")
        logger.info("long %s", "x" * 200_000)
        sys.stdout.write(self.options["convert"](Path(self.options["file"]).read_text()))

    def flood(self):
        subprocess.check_call([sys.executable, "-c", "for n in range(300): print(n, 'x' * 1000)"])

    def leave_a_child(self):
        subprocess.Popen(["/bin/sh", "-c", f"{WAIT_FOR_GO}; echo late && touch survived"])

    def refuse(self):
        raise CommandError(f"{self.options['password']} was refused", returncode=4)

    def crash(self):
        raise KeyError(self.options["password"])

    def ask(self):
        input("Sure? ")

    def exit_at_once(self):
        os._exit(3)

    def get_killed(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def wait(self):
        """With a child that heeds no Ctrl-C, and an open database session."""
        connection.ensure_connection()
        child = subprocess.Popen(["/bin/sh", "-c", f"trap '' INT TERM; {WAIT_FOR_GO}"])
        try:
            self.stdout.write(f"waiting {os.getpid()} {child.pid}")
            while child.poll() is None:
                time.sleep(0.05)
        finally:
            Path("cleaned up").touch()

    def add_group(self):
        Group.objects.create(name="added")
        self.stdout.write(f"{Group.objects.filter(name='earlier').count()} {settings.TIME_ZONE}")
