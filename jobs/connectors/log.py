"""Writes records to the execution's log."""

import logging
from collections.abc import Sequence
from typing import Any

from jobs.definition.runtime import OpenContext
from jobs.records.writer import Writer


class LogWriter(Writer):
    """Logs each record as one line. A log is not rolled back, so a restart may repeat the last chunk."""

    may_update = False

    def __init__(self, level: int = logging.INFO) -> None:
        self.level = level

    def open(self, context: OpenContext) -> None:
        self._log = context.log

    def write(self, chunk: Sequence[Any]) -> None:
        for record in chunk:
            self._log.log(self.level, "%s", record)
