"""`scheduler`: the process that keeps work moving."""

import signal
import threading
from typing import Any

from django.core.management.base import BaseCommand

from jobs.scheduling.loop import run_scheduler


class Command(BaseCommand):
    help = "Fire schedules and triggers, send alerts, and take over the steps of lost workers. Several may run."
    requires_system_checks = ("batch",)

    def handle(self, *args: Any, **options: Any) -> None:
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        run_scheduler(stop)
