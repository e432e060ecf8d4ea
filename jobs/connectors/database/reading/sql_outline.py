"""What the text of a query shows. Where the parser does not understand it, each answer is the safe one."""

from collections.abc import Iterator

from sqlglot import exp

from jobs.connectors.database.statements import words_in
from jobs.connectors.database.syntax import columns_in, tree_of


class Outline:
    """All names are in lower case."""

    def __init__(self, sql: str, dialect: str) -> None:
        self._tree = tree_of(sql, dialect)
        self._words = set(words_in(sql, dialect))
        self.tables = _tables_in(self._tree) if self._tree else self._words
        self.columns = columns_in(self._tree) if self._tree else self._words

    @property
    def has_every_column(self) -> bool:
        """By a star, or by a table's name that stands for its whole row."""
        if self._tree is None:
            return True
        stars = (star for star in self._tree.find_all(exp.Star) if not isinstance(star.parent, exp.Count))
        aliases = {table.alias_or_name.lower() for table in self._tree.find_all(exp.Table)}
        return any(stars) or bool(aliases & self.columns)

    def locks_reach(self, tables: set[str], *, through_subqueries: bool) -> bool:
        """Whether a lock clause at its end reaches all the rows of these tables that its values come from."""
        if not isinstance(self._tree, exp.Select) or self._tree.find(exp.With):
            return False
        selects = list(self._tree.find_all(exp.Select))
        if any(_tables_in(item) & tables for select in selects for item in select.expressions):
            return False
        sources = [self._tree.args.get("from_"), *(self._tree.args.get("joins") or ())]
        return through_subqueries or not any(source.this.find(exp.Select) for source in sources if source)

    def made_from(self, name: str) -> set[str]:
        """The columns from which the one of this name may be computed."""
        if self._tree is None:
            return self.columns
        names = {name.lower()}
        aliased = [(each.alias.lower(), columns_in(each.this)) for each in self._tree.find_all(exp.Alias)]
        for select in self._tree.find_all(exp.Select):
            for others in _other_names(select):
                aliased += zip(map(str.lower, others), map(columns_in, select.expressions), strict=False)
        while more := {column for alias, columns in aliased if alias in names for column in columns} - names:
            names |= more
        return names

    def copied_from(self, name: str) -> str:
        """The name of the column that the one of this name is, under any alias. Empty if it is computed."""
        for alias in self._tree.find_all(exp.Alias) if self._tree else ():
            if alias.alias.lower() == name.lower():
                name = alias.this.name if isinstance(alias.this, exp.Column) else ""
        return name.lower()


def tables_named(sql: str, dialect: str) -> list[str]:
    """With their schemas, where it gives them. Empty if the parser does not understand it."""
    tree = tree_of(sql, dialect)
    tables = (table for table in tree.find_all(exp.Table) if table.name) if tree else ()
    return sorted({".".join(part.name for part in table.parts) for table in tables})


def _tables_in(node: exp.Expr) -> set[str]:
    return {table.name.lower() for table in node.find_all(exp.Table)}


def _other_names(query: exp.Expr) -> Iterator[list[str]]:
    """The names that a query's columns get by their place: from a UNION, or from a list after its alias."""
    while isinstance(query.parent, exp.SetOperation | exp.Subquery | exp.CTE):
        query = query.parent
        yield query.named_selects if isinstance(query, exp.SetOperation) else query.alias_column_names
