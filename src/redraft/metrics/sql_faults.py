"""What is wrong with a SQL query, and what would be right, from its database alone."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from redraft.metrics.database import Database, QueryError, quoted

# A column's values are listed in full up to this many, and searched for a near one up to that many.
FEW_VALUES = 8
MOST_VALUES = 2000
SHOWN_CHARACTERS = 60


class Literal(NamedTuple):
    """A string that a query looks for in a column."""

    table: str
    column: str
    text: str
    operator: str


class Query:
    """A query's text, read against a database. Where it can't be parsed, only SQLite's own message is left."""

    def __init__(self, text: str, database: Database) -> None:
        self.text, self.database = text, database

    @cached_property
    def tree(self) -> exp.Expr:
        # Of any other statement, sqlglot logs a warning.
        if re.match(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+(?:select|with)\b", self.text, re.I | re.S):
            with suppress(sqlglot.errors.SqlglotError, RecursionError):
                return sqlglot.parse_one(self.text, read="sqlite")
        return exp.Select()

    @property
    def is_ordered(self) -> bool:
        """Whether the result itself has an ORDER BY, and not only a subquery or a window."""
        return bool(self.tree.args.get("order"))

    @cached_property
    def tables(self) -> list[str]:
        return self._tables_in(self.tree)

    def explain(self, error: str) -> str:
        """SQLite's error, and the names that would mend it."""
        kind, _, name = error.partition(": ")
        if kind == "no such column":
            return self._missing_column(name)
        if kind == "no such table":
            return f"There is no table {name}. The tables are: {', '.join(self.database.columns)}."
        if kind == "ambiguous column name":
            holders = [table for table in self.database.holders(name.rpartition(".")[2]) if table in self.tables]
            if len(holders) > 1:
                return f"{name} is in {' and in '.join(holders)}. Put its table or alias before it."
        if kind.startswith("misuse of aggregate"):
            return f"The query fails: {error}. To filter or order by an aggregate, use GROUP BY, with HAVING to filter."
        names = {name for columns in self.database.columns.values() for name in columns if not name.isidentifier()}
        bare = [name for name in sorted(names) if re.search(rf"(?<![\"`\[]){re.escape(name)}", self.text, re.I)]
        return " ".join([f"The query fails: {error}.", *(f"Write {name} as {quoted(name)}." for name in bare)])

    def misread_names(self) -> list[str]:
        """SQLite takes a double-quoted name that is no column for a string, so a misspelt column runs."""
        faults = [
            f'SQLite reads "{node.name}" as a string. {self._missing_column(node.name)}'
            for node in self.tree.find_all(exp.Column)
            if self._is_quoted_string(node) and self._stands_for_a_column(node)
        ]
        return list(dict.fromkeys(faults))

    def unstored_literals(self, *, allow_absent: bool) -> list[str]:
        """Strings that match no row of the column that they are compared with."""
        faults = []
        for literal in dict.fromkeys(self._literals()):
            # A column too large to search in time is given the benefit of the doubt.
            with suppress(QueryError):
                if not self._is_stored(literal) and (advice := self._advice(literal, allow_absent=allow_absent)):
                    faults.append(f"No {literal.table}.{literal.column} matches {_shown(literal.text)}. {advice}")
        return faults

    def _missing_column(self, name: str) -> str:
        owner, _, column = name.rpartition(".")
        holders, sources = self.database.holders(column), self._sources_lacking(owner, column)
        table = next((table for alias, table in sources.items() if alias.lower() == owner.lower()), None)
        fault = f"{table} has no column {column}." if table else f"There is no column {name}."
        if aliases := [alias for alias, table in sources.items() if table in holders]:
            return f"{fault} It is in {sources[aliases[0]]}: write {aliases[0]}.{column}."
        if named := [holder for holder in holders if holder.lower() == owner.lower()]:
            return f"{named[0]} is not in the FROM of the SELECT that uses {name}. {self._joining(named, sources)}"
        if holders:
            return f"{fault} It is in {' and in '.join(holders)}. {self._joining(holders, sources)}"
        listed = [table] if table else self.tables or list(self.database.columns)
        return " ".join([fault, *(f"{one} has: {', '.join(self.database.columns[one])}." for one in listed)])

    def _sources_lacking(self, owner: str, column: str) -> dict[str, str]:
        """A name may be right in one SELECT and wrong in another. These are the tables where it is wrong."""
        for node in self.tree.find_all(exp.Column):
            if (node.table.lower(), node.name.lower()) == (owner.lower(), column.lower()):
                sources = self._sources(node)
                meant = {table for alias, table in sources.items() if owner.lower() in ("", alias.lower())}
                if meant.isdisjoint(self.database.holders(column)):
                    return sources
        return {}

    def _sources(self, node: exp.Expr) -> dict[str, str]:
        """The tables that it can refer to, by alias: those of its own SELECT, and of the ones around that."""
        if not (select := node.parent_select):
            return {}
        own = [table for table in select.find_all(exp.Table) if table.parent_select is select]
        return self._sources(select) | {table.alias_or_name: name for table in own for name in self._tables_in(table)}

    def _joining(self, wanted: list[str], sources: dict[str, str]) -> str:
        """The joins that reach one of these tables by foreign keys, directly or through one other."""
        links = [table for table in self.database.columns if table not in sources.values()]
        for path in [*([table] for table in wanted), *([link, table] for link in links for table in wanted)]:
            for start in sources.values():
                conditions = list(map(self.database.join_condition, [start, *path], path))
                if all(conditions):
                    return " ".join(f"Join {table} ON {on}." for table, on in zip(path, conditions, strict=True))
        return "Use that table."

    def _tables_in(self, node: exp.Expr) -> list[str]:
        named = {table.name.lower() for table in node.find_all(exp.Table)}
        return [table for table in self.database.columns if table.lower() in named]

    def _table_called(self, alias: str, node: exp.Expr) -> str | None:
        named = [
            table.name.lower() for table in node.find_all(exp.Table) if table.alias_or_name.lower() == alias.lower()
        ]
        return next((table for table in self.tables if [table.lower()] == named[:1]), None)

    def _is_quoted_string(self, node: exp.Expr) -> bool:
        if not isinstance(node, exp.Column) or node.table or not node.this.args.get("quoted"):
            return False
        aliases = [alias.alias for alias in self.tree.find_all(exp.Alias)]
        aliases += [column.name for alias in self.tree.find_all(exp.TableAlias) for column in alias.columns]
        columns = [column for table in self.tables for column in self.database.columns[table]]
        return node.name.lower() not in map(str.lower, [*aliases, *columns, "rowid"])

    def _stands_for_a_column(self, node: exp.Expr) -> bool:
        """Selected, sorted, grouped or counted by itself, or in a comparison that has no real column."""
        parent = node.parent
        if isinstance(parent, exp.Predicate):
            return all(self._is_quoted_string(column) for column in parent.find_all(exp.Column))
        if isinstance(parent, exp.GroupConcat):
            return node is parent.this
        return isinstance(parent, exp.Select | exp.Ordered | exp.Group | exp.AggFunc | exp.Distinct)

    def _literals(self) -> Iterator[Literal]:
        for test in self.tree.find_all(exp.EQ, exp.NEQ, exp.Like, exp.In):
            sides = [test.this, *(test.expressions if isinstance(test, exp.In) else [test.expression])]
            strings = [side for side in sides if side.is_string or self._is_quoted_string(side)]
            others = [side for side in sides if side not in strings]
            if len(others) != 1 or not isinstance(column := others[0], exp.Column):
                continue
            scope = column.find_ancestor(exp.Select) or self.tree
            tables = [self._table_called(column.table, scope)] if column.table else self._tables_in(scope)
            holders = [table for table in self.database.holders(column.name) if table in tables]
            if len(holders) == 1 and not isinstance(test.parent, exp.Escape):
                operator = "LIKE" if isinstance(test, exp.Like) else "="
                yield from (Literal(holders[0], column.name, string.name, operator) for string in strings)

    def _is_stored(self, literal: Literal) -> bool:
        search = f"SELECT 1 FROM {quoted(literal.table)} WHERE {quoted(literal.column)} {literal.operator} ? LIMIT 1"
        return bool(self.database.run(search, [literal.text]).rows)

    def _advice(self, literal: Literal, *, allow_absent: bool) -> str:
        column, wanted = quoted(literal.column), literal.text.strip("% ").lower()
        # Those that hold the text come first, so that they are among the values of a large column.
        listing = (
            f"SELECT DISTINCT {column} FROM {quoted(literal.table)} WHERE {column} NOT NULL "
            f"ORDER BY instr(lower({column}), ?) = 0, 1 LIMIT {MOST_VALUES}"
        )
        values = {str(value).strip().lower(): value for (value,) in self.database.run(listing, [wanted]).rows}
        if wanted in values:
            return f"It is stored as {_shown(values[wanted])}."
        for table in dict.fromkeys([literal.table, *self.database.columns]):
            for other in self.database.columns[table]:
                if not wanted.isdigit() and self._is_stored(literal._replace(table=table, column=other)):
                    return f"That value is in {table}.{other}."
        if allow_absent:
            return ""
        if len(values) <= FEW_VALUES:
            return f"Its values are: {', '.join(map(_shown, values.values())) or 'none'}."
        near = [value for value in values if wanted in value][:3] or difflib.get_close_matches(wanted, values)
        shown = ", ".join(_shown(values[value]) for value in near or list(values)[:3])
        return f"The nearest stored: {shown}." if near else f"Its values look like: {shown}."


def _shown(value: object) -> str:
    text = str(value)[:SHOWN_CHARACTERS]
    return "'" + text.replace("'", "''") + "'" if isinstance(value, str) else text
