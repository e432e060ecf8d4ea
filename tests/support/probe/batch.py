import os
import time
from pathlib import Path

from django.db import connection

from jobs import Job, Pipeline, chunked, tasklet
from tests.support.probe.models import Number


class Touch(Job, name="touch"):
    @tasklet()
    def touch(self):
        Number.objects.create(value=os.getpid())


class TouchElsewhere(Job, name="touch_elsewhere"):
    @tasklet(queue="heavy")
    def touch(self):
        Number.objects.create(value=os.getpid())


class NameSession(Job, name="name_session"):
    @tasklet()
    def name_session(self):
        Number.objects.create(value=connection.connection.info.backend_pid)


class Count(Job, name="count"):
    """Writes 0 to 99, ten at a time. At 15 it makes the file `waiting`, and waits for the file `go`."""

    @chunked(size=10, exactly_once=True)
    def count(self):
        def pause(value):
            if value == 15:
                Path("waiting").touch()
                while not Path("go").exists():
                    time.sleep(0.02)
            time.sleep(0.02 if value % 10 == 9 else 0)
            return Number(value=value)

        return Pipeline(reader=range(100), processor=pause, writer=Number.objects.bulk_create)
