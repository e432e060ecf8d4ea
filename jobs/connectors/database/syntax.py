"""Users' SQL as sqlglot's tree. Import this where it is needed, since sqlglot takes a tenth of a second to load."""

import logging
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers


def _does_not_quote_sql(record: logging.LogRecord) -> bool:
    return "Falling back to parsing as a 'Command'" not in record.getMessage()


logging.getLogger("sqlglot").addFilter(_does_not_quote_sql)


@lru_cache(maxsize=256)
def tree_of(sql: str, dialect: str) -> exp.Expr | None:
    """None unless it is one statement that the parser understands whole. The tree is shared, so do not change it."""
    try:
        trees = [tree for tree in sqlglot.parse(sql, dialect) if tree and not isinstance(tree, exp.Semicolon)]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    if len(trees) != 1 or trees[0].find(exp.Command):
        return None
    return normalize_identifiers(trees[0], dialect)


def columns_in(node: exp.Expr) -> set[str]:
    """In lower case."""
    return {column.name.lower() for column in node.find_all(exp.Column)}
