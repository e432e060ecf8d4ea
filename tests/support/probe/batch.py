import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from django.db import connection, transaction

from jobs import Job, Pipeline, chunked, tasklet
from tests.support.probe.models import Number


def wait_until(name):
    while not Path(name).exists():
        time.sleep(0.02)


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
                Path("pid").write_text(str(os.getpid()))
                Path("waiting").touch()
                wait_until("go")
            time.sleep(0.02 if value % 10 == 9 else 0)
            return Number(value=value)

        return Pipeline(reader=range(100), processor=pause, writer=Number.objects.bulk_create)


class Talk(Job, name="talk"):
    """Logs a line, and another once the file `go` is there. It ends once `end` is."""

    @tasklet()
    def talk(self):
        logging.getLogger(__name__).info("first")
        wait_until("go")
        logging.getLogger(__name__).info("middle")
        wait_until("end")
        logging.getLogger(__name__).info("last")


class Deaf(Job, name="deaf"):
    """Never ends, whatever is raised in it."""

    @tasklet()
    def deaf(self):
        Path("waiting").touch()
        while True:
            with suppress(BaseException):
                time.sleep(60)


class Slow(Job, name="slow"):
    """Each of four partitions writes its number, in a chunk that lasts until its lease has been renewed."""

    @chunked(size=10, exactly_once=True, partitions=lambda job: [0, 1, 2, 3])
    def slow(self):
        def process(value):
            Number.objects.exists()  # The chunk's transaction begins.
            time.sleep(2)
            return Number(value=value)

        return Pipeline(reader=[self.partition], processor=process, writer=Number.objects.bulk_create)


class Isolation(Job, name="isolation"):
    @tasklet()
    def isolation(self):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SHOW transaction_isolation")
            Path("isolation").write_text(cursor.fetchone()[0])


class Interrupt(Job, name="interrupt"):
    @chunked()
    def interrupt(self):
        def process(value):
            if value == 7:
                raise KeyboardInterrupt
            return value

        return Pipeline(reader=range(1, 10), processor=process, writer=len)
