"""Tells the errors that a row causes from the rest, finds that row, and says what is wrong with it."""

import re

import psycopg
from django.db import DatabaseError, DataError, IntegrityError

from jobs.definition.errors import BadRecord
from jobs.records.faults import broken_rule, empty

DUPLICATE = "already exists"
UNKNOWN = "does not exist"

# Beside the classes for data (22) and constraints (23): one row upserted twice, a view's check option, a value too big
# for its index, and a trigger's plain RAISE EXCEPTION.
ROW_STATES = ("22", "23", "21000", "44000", "54000", "P0001")
# Row security refuses a row with the same state as a missing privilege, but from this function of the server's.
ROW_SECURITY = "ExecWithCheckOptions"
# An exhausted sequence and a malformed COPY stream are in class 22, but no record is to blame.
NOT_ROW_STATES = ("2200H", "22P04")
KEY_PROBLEMS = {"23505": DUPLICATE, "23503": UNKNOWN, "23P01": "conflicts with another row"}
VALUE_PROBLEMS = {
    "22001": "is too long",
    "22003": "is out of range",
    "22008": "is out of range",
    "22021": "holds a character that cannot be stored",
    "22P05": "holds a character that cannot be stored",
    "54000": "is too long for its index",
}
KEY_DETAIL = re.compile(r"\((.+?)\)=\((.*?)\)(?: [^()]| ?\.?$)", re.DOTALL)
COPY_COLUMN = re.compile(r"^COPY .*?, line \d+, column (.+?)(?::|$)", re.MULTILINE)

MYSQL_PROBLEMS = {
    1048: "is empty",
    1062: DUPLICATE,
    1264: "is out of range",
    1265: "is not valid for its column",
    1292: "is not valid for its column",
    1366: "is not valid for its column",
    1369: "breaks a rule of the view",
    1406: "is too long",
    1452: UNKNOWN,
    1644: "is refused by a trigger",
    3140: "is not valid JSON",
    3819: "breaks a rule of the table",
    4025: "breaks a rule of the table",
}
MYSQL_COLUMN = re.compile(r"(?:FOREIGN KEY \(|[Cc]olumn (?:`[^`]*`\.)*)[`']([^`']+)[`']")


def is_row_fault(error: BaseException) -> bool:
    """Whether the database refused a row, as opposed to an outage or a mistake in the statement."""
    if not isinstance(error, DatabaseError):
        return False
    if isinstance(cause := error.__cause__, psycopg.Error) and cause.sqlstate:
        is_row_state = cause.sqlstate.startswith(ROW_STATES) and cause.sqlstate not in NOT_ROW_STATES
        return is_row_state or cause.diag.source_function == ROW_SECURITY
    return isinstance(error, IntegrityError | DataError) or _mysql_code(error) in MYSQL_PROBLEMS


def explain(error: BaseException) -> BadRecord:
    """Put a database's refusal of one row in an operator's words, with the field at fault where it is known."""
    if isinstance(error, BadRecord):
        return error
    cause = error.__cause__ or error
    if isinstance(cause, psycopg.Error) and cause.sqlstate:
        fault = _explain_postgres(cause.sqlstate, cause.diag)
    elif problem := MYSQL_PROBLEMS.get(_mysql_code(error)):
        column = MYSQL_COLUMN.search(error.args[1])
        fault = _in_its_words(column[1] if column else "", problem, error.args[1])
    else:
        fault = _in_its_words("", "is refused by the database", str(error))
    fault.__cause__ = error
    return fault


def _explain_postgres(state: str, diag: psycopg.errors.Diagnostic) -> BadRecord:
    if state == "23502" and diag.column_name:
        return empty(diag.column_name)
    if state in KEY_PROBLEMS and (key := KEY_DETAIL.search(diag.message_detail or "")):
        names, values, problem = key[1].replace('"', ""), key[2], KEY_PROBLEMS[state]
        if "still referenced" in (diag.message_detail or ""):
            problem = "other rows still refer to"
        first = names.split(", ")[0]
        if first != names:
            names, values = f"({names})", f"({values})"
        field = first if first.isidentifier() else ""
        return BadRecord(f"{names} is {values}, which {problem}.", field=field, cause=f"{names} {problem}")
    if diag.constraint_name and state != "54000":
        return broken_rule(diag.constraint_name)
    column = COPY_COLUMN.search(diag.context or "")
    problem = VALUE_PROBLEMS.get(state, "is refused by the database")
    return _in_its_words(column[1] if column else "", problem, diag.message_primary or "")


def _in_its_words(field: str, problem: str, words: str) -> BadRecord:
    cause = f"{field or 'A value'} {problem}"
    return BadRecord(f"{cause}: {words.strip().rstrip('.')}.", field=field, cause=cause)


def _mysql_code(error: BaseException) -> int:
    return error.args[0] if len(error.args) == 2 and isinstance(error.args[0], int) else 0
