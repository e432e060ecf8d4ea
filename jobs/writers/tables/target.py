"""A table in some database, as the writers see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from jobs.definition.errors import JobError
from jobs.writers.faults import Faults
from jobs.writers.shapes import Names
from jobs.writers.tables.columns import Column
from jobs.writers.tables.rows import Mode, Rows

NO_ROW = "matches no row to update"


@dataclass(frozen=True, slots=True)
class Plan:
    using: str
    table: str
    mode: Mode
    dry_run: bool

    def no_table(self) -> JobError:
        return JobError(
            f'The database "{self.using}" has no table {self.table}. Run its migrations, or correct the name.'
        )


class Target(ABC):
    columns: dict[str, Column]
    primary_key: Names
    unique_keys: list[Names]
    key: Names = ()
    """The columns by which to find the row to update."""

    @abstractmethod
    def write(self, rows: Rows, meanwhile: Callable[[], None]) -> Faults:
        """Write the rows that the table takes, and return the faults of the others, by position."""
