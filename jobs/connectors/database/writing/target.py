"""A table in some database, as the writers see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jobs.connectors.database.columns import TableColumn
from jobs.connectors.database.writing.rows import Mode, TableRows
from jobs.definition.errors import JobError
from jobs.records.faults import Outcomes
from jobs.records.shapes import Names

NO_ROW = "matches no row to update"
STATEMENTS = {Mode.INSERT: "an INSERT", Mode.UPSERT: "an upsert", Mode.UPDATE: "an UPDATE"}


class NoTable(JobError):
    pass


@dataclass(frozen=True, slots=True)
class Plan:
    using: str
    table: str
    mode: Mode = Mode.INSERT
    dry_run: bool = False

    def no_table(self) -> NoTable:
        return NoTable(
            f'The database "{self.using}" has no table {self.table}. Run its migrations, or correct the name.'
        )


class Target(ABC):
    plan: Plan
    columns: dict[str, TableColumn]
    primary_key: Names
    unique_keys: list[Names]
    key: Names = ()
    """The columns by which to find the row to update."""
    is_plain = False
    """Writing a row is known to do nothing but store it, so rows with different keys may go in any order."""
    largest_group = 0
    """If it may refuse a row that it takes after others, or together with them: how many to try at once."""

    @property
    @abstractmethod
    def method(self) -> str:
        """How it is written, and why."""

    @abstractmethod
    def write(self, rows: TableRows, read_ahead: Callable[[], None]) -> Outcomes:
        """Write the rows that the table takes, and return what became of the others, by position."""

    def write_all(self, groups: Sequence[TableRows], read_ahead: Callable[[], None]) -> Outcomes:
        """Write them in order, and return the outcomes by place in the chunk."""
        outcomes: Outcomes = {}
        for rows in groups:
            outcomes |= rows.by_index(self.write(rows, read_ahead))
        return outcomes

    def stored_name(self, column: str) -> str:
        """The name in `columns` that the database would take this one for."""
        return column

    def _one_by_one(self, reason: str) -> str:
        return f"{self.plan.table} is written by {STATEMENTS[self.plan.mode]} for each record, because {reason}."
