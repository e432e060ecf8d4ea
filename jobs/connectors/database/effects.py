"""Reads from a statement which tables and columns it changes."""

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from jobs.connectors.database.statements import Effect, Statement, parse, words_in
from jobs.connectors.database.syntax import columns_in, tree_of

WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)

Assignment = tuple[str, exp.Expr]


def effects_of(statement: Statement, dialect: str) -> list[Effect]:
    """One for each table that is written, in its WITH too. None at all if the text does not tell, as for a CALL."""
    tree = tree_of(statement.numbered, dialect)
    writes = [node for node in tree.find_all(*WRITES) if not isinstance(node.parent, exp.When)] if tree else []
    targets = [(write, _tables(write)) for write in writes]
    if not all(isinstance(table.this, exp.Identifier) for _, tables in targets for table in tables):
        return []
    return [_effect(write, table, dialect, alone=len(tables) == 1) for write, tables in targets for table in tables]


def verb_of(statement: Statement, dialect: str) -> str:
    """That of the statement proper, after any WITH, such as "update"."""
    tree = tree_of(statement.numbered, dialect)
    return tree.key if tree else words_in(statement.numbered, dialect)[0]


def only_inserts_parameters(statement: Statement, dialect: str) -> bool:
    """Whether it is `INSERT INTO t (…) VALUES (:a, :b)`, with at most an ON DUPLICATE KEY that has no parameter or %.

    MySQL counts a row for each such record, and its driver can join them.
    """
    tree = tree_of(statement.numbered, dialect)
    if not isinstance(tree, exp.Insert) or "%" in statement.pieces[-1]:
        return False
    clauses, row = {name for name, value in tree.args.items() if value}, _inserted_row(tree)
    is_bare = len(row) == len(statement.names) and all(_number(value) is not None for value in row)
    return is_bare and clauses <= {"this", "expression", "conflict"}


def search_of(statement: Statement, dialect: str) -> Statement | None:
    """For an UPDATE or DELETE of one table: a query for the rows that it is meant for."""
    tree = tree_of(statement.numbered, dialect)
    if not isinstance(tree, exp.Update | exp.Delete) or any(map(tree.args.get, ("with_", "from_", "using"))):
        return None
    query = exp.Select(expressions=[exp.Literal.number(1)], where=(tree := tree.copy()).args.get("where"))
    found = parse(query.from_(tree.this).sql(dialect), dialect)
    return Statement(found.pieces, tuple(statement.names[int(name[1:])] for name in found.names))


def _tables(write: Any) -> list[Any]:
    """MySQL may change any table that an UPDATE or DELETE joins."""
    first = write.this.this if isinstance(write.this, exp.Schema) else write.this
    return [first, *(join.this for join in first.args.get("joins") or ())]


def _effect(write: Any, table: exp.Table, dialect: str, *, alone: bool) -> Effect:
    assignments = list(_assignments(write, dialect))
    changed = frozenset(column for column, _ in assignments)
    # The whole row may be named too, as in to_json(t).
    old = {column.lower() for column in changed} | {table.alias_or_name.lower()}
    proposed = _proposed_row(write)
    stored = [*_inserted(write, dialect), *assignments] if alone and not isinstance(write, exp.Merge) else []
    equalities = _equalities(write, table, dialect) if alone else []
    return Effect(
        verb=write.key,
        table=".".join(part.name for part in table.parts),
        stored={number: column for column, value in stored if (number := _number(value)) is not None},
        changed=changed,
        accumulates=any(_uses(value, old, proposed) for _, value in assignments),
        added_to=frozenset(_added_to(write, assignments, old) if alone else ()),
        compared={column: number for column, number in equalities if column not in changed},
    )


def _assignments(write: Any, dialect: str) -> Iterator[Assignment]:
    """Where only a part of a column is set, its value is the whole assignment, which names the column."""
    lists = [write, write.args.get("conflict")]
    if isinstance(write, exp.Merge):
        lists = [when.args["then"] for when in write.args["whens"].expressions]
    for item in (item for each in lists if isinstance(each, exp.Update | exp.OnConflict) for item in each.expressions):
        target, value = item.this.unnest(), item.expression
        targets = target.expressions if isinstance(target, exp.Tuple) else [target]
        is_paired = isinstance(value, exp.Tuple) and len(value.expressions) == len(targets) > 1
        for each, own in zip(targets, value.expressions if is_paired else [value] * len(targets), strict=True):
            column = each.find(exp.Column)
            # Before a dot, PostgreSQL has a composite column, and MySQL has a table.
            name = column.parts[0].name if dialect == "postgres" else _name(column, dialect)
            is_whole = each is column and name == _name(column, dialect)
            yield name, own if is_whole else exp.Tuple(expressions=[exp.column(name), own.copy()])


def _inserted(write: Any, dialect: str) -> list[Assignment]:
    names = write.this.expressions if isinstance(write, exp.Insert) else []
    alias = write.this.args.get("alias")
    names = names or (alias.columns if alias and isinstance(write, exp.Insert) else [])
    return list(zip((_name(name, dialect) for name in names), _inserted_row(write), strict=False))


def _inserted_row(write: Any) -> list[exp.Expr]:
    rows = write.expression.expressions if isinstance(write.args.get("expression"), exp.Values) else []
    return list(rows[0].expressions) if len(rows) == 1 else []


def _proposed_row(write: Any) -> set[str]:
    """The names of the row that an upsert would have inserted."""
    if not isinstance(write, exp.Insert):
        return set()
    return {"excluded", write.expression.alias if write.expression else ""} - {""}


def _uses(value: exp.Expr, columns: set[str], proposed: set[str]) -> bool:
    return any(each.name.lower() in columns and each.table not in proposed for each in value.find_all(exp.Column))


def _added_to(write: Any, assignments: list[Assignment], old: set[str]) -> Iterator[str]:
    """A condition on a changed column makes the order matter too, as `WHERE balance >= :amount` does."""
    conditions = [each.args.get("where") for each in (write, write.args.get("conflict")) if each]
    if isinstance(write, exp.Merge) or any(columns_in(each) & old for each in conditions if each):
        return
    proposed = _proposed_row(write)
    for column, value in assignments:
        own = [(sign, term) for sign, term in _terms(value) if _uses(term, old, proposed)]
        if [(sign, isinstance(term, exp.Column) and term.name.lower()) for sign, term in own] == [(1, column.lower())]:
            yield column


def _terms(value: Any, sign: int = 1) -> list[tuple[int, exp.Expr]]:
    if isinstance(value, exp.Paren):
        return _terms(value.this, sign)
    if isinstance(value, exp.Add | exp.Sub):
        return _terms(value.this, sign) + _terms(value.expression, -sign if isinstance(value, exp.Sub) else sign)
    return [(sign, value)]


def _equalities(write: Any, table: exp.Table, dialect: str) -> Iterator[tuple[str, int]]:
    where = write.args.get("where") if isinstance(write, exp.Update | exp.Delete) else None
    for test in _required(where.this) if where else ():
        if isinstance(test, exp.EQ):
            for column, value in ((test.this, test.expression), (test.expression, test.this)):
                is_own = isinstance(column, exp.Column) and column.table in ("", table.alias_or_name)
                if is_own and (number := _number(value.this if isinstance(value, exp.Cast) else value)) is not None:
                    yield _name(column, dialect), number


def _required(condition: Any) -> list[exp.Expr]:
    if isinstance(condition, exp.Paren):
        return _required(condition.this)
    if isinstance(condition, exp.And):
        return _required(condition.this) + _required(condition.expression)
    return [condition]


def _number(value: exp.Expr) -> int | None:
    return int(value.name[1:]) if isinstance(value, exp.Placeholder) and value.name[1:].isdigit() else None


def _name(column: exp.Expr, dialect: str) -> str:
    """MySQL's column names ignore case, even in quotes."""
    return column.name.lower() if dialect == "mysql" else column.name
