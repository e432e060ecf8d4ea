import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from batchadmin.local import lifeline
from batchadmin.management import arguments
from batchadmin.worker.slot import run_slot


class Command(BaseCommand):
    help = "One slot of a worker. `worker` starts these; there is no need to run one yourself."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("worker", help="The worker's name.")
        arguments.add_queues(parser)
        parser.add_argument("--replacement", action="store_true", help="It takes the place of one that has gone.")

    def handle(self, *, worker: str, queues: list[str], replacement: bool, **_: Any) -> None:
        lifeline.hold(abruptly=True)
        sys.exit(run_slot(worker, queues, is_replacement=replacement))
