"""`job`: launch, control and inspect jobs from the command line."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.management.base import BaseCommand

from jobs.db.isolation import read_committed
from jobs.db.unpooled import unpooled
from jobs.management.subcommands import browsing, pruning, repairing, running
from jobs.management.subcommands.terminal import REFUSED, Subcommands, Terminal
from jobs.operations.refusals import Refusal


class Command(BaseCommand):
    help = "Launch, control and inspect jobs. Exit codes: 0 completed, 1 failed or stopped, 2 refused."
    # The full set would import every page. A job with a mistake is refused when it is asked for.
    requires_system_checks = ("batch_routers",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = Subcommands(parser)
        for module in (running, browsing, repairing, pruning):
            module.register(subcommands)

    @unpooled()
    @read_committed()
    def handle(self, *args: Any, **options: Any) -> None:
        terminal = Terminal(self.stdout, self.stderr, as_json=options.get("json", False))
        try:
            code = options["handler"](terminal, Namespace(**options))
        except Refusal as refusal:
            terminal.refuse(refusal)
            code = REFUSED
        if code:
            sys.exit(code)
