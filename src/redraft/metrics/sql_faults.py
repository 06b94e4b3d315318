"""What is wrong with a SQL query, and what would be right, from its database alone."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.sqlite import SQLite

from redraft.metrics.database import Database, QueryError, quoted
from redraft.metrics.sql_names import Names

# A column's values are listed in full up to this many, and searched for a near one up to that many.
FEW_VALUES = 8
MOST_VALUES = 2000
SHOWN_CHARACTERS = 60


class Literal(NamedTuple):
    """A string that a query compares with a column. It is `excluded` if the query wants the rows without it."""

    table: str
    column: str
    text: str
    operator: str
    excluded: bool


class Query:
    """A query's text, read against a database. Where it can't be parsed, only SQLite's own message is left."""

    def __init__(self, text: str, database: Database) -> None:
        self.text, self.database = text, database

    @cached_property
    def tree(self) -> exp.Expr:
        # Of any other statement, sqlglot logs a warning.
        if re.match(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+(?:select|with)\b", self.text, re.I | re.S):
            with suppress(sqlglot.errors.SqlglotError, RecursionError):
                return sqlglot.parse(self.text, read="sqlite")[0] or exp.Select()
        return exp.Select()

    def with_sort_keys(self, keys: str, *, limited: bool = True) -> str | None:
        """Return the query with `keys` at the end of its outermost ORDER BY, or `None` if it has no such clause.

        Unless it is to stay `limited`, its LIMIT and OFFSET are removed.
        """
        depth, is_ordered, end = 0, False, 0
        with suppress(sqlglot.errors.TokenError):  # SQLite accepts a comment that is never closed.
            (tokenizer := SQLite().tokenizer()).tokenize(self.text)
        for token in tokenizer.tokens:
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if not depth and token.token_type in (TokenType.LIMIT, TokenType.SEMICOLON):
                break
            is_ordered |= not depth and token.token_type == TokenType.ORDER_BY
            end = token.end + 1
        return f"{self.text[:end]}, {keys} {self.text[end:] * limited}" if is_ordered else None

    @property
    def offset(self) -> int:
        """The number of rows that its outermost OFFSET skips."""
        clause = self.tree.args.get("offset")
        return self.database.run(f"SELECT {clause.expression.sql('sqlite')} + 0").rows[0][0] if clause else 0

    @cached_property
    def names(self) -> Names:
        return Names(self.tree, self.database)

    @cached_property
    def tables(self) -> list[str]:
        return self.names.tables_in(self.tree)

    def explain(self, error: str) -> str:
        """SQLite's error, and the names that would mend it."""
        kind, _, name = error.partition(": ")
        if kind == "no such column":
            return self.names.missing_column(name)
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
            f'SQLite reads "{node.name}" as a string. {self.names.missing_column(node.name)}'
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

    def _is_quoted_string(self, node: exp.Expr) -> bool:
        if not isinstance(node, exp.Column) or node.table or not node.this.args.get("quoted"):
            return False
        aliases = [alias.alias for alias in self.tree.find_all(exp.Alias)]
        aliases += [column.name for alias in self.tree.find_all(exp.TableAlias) for column in alias.columns]
        sources = [*self.tables, *(function.name for function in self.tree.find_all(exp.Anonymous))]
        columns = [column for source in sources for column in self.database.columns_of(source)]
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
            source = self.names.source_of(column)
            if source and source.table and not isinstance(test.parent, exp.Escape):
                operator = "LIKE" if isinstance(test, exp.Like) else "="
                excluded = _excludes(test)
                yield from (Literal(source.table, column.name, string.name, operator, excluded) for string in strings)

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
        if literal.excluded:
            return ""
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


def _excludes(test: exp.Expr) -> bool:
    """Whether a comparison is negated, by its own operator or by a NOT or an EXCEPT around it."""
    node: exp.Expr | None = test
    while node:
        is_subtracted = isinstance(node.parent, exp.Except) and node is node.parent.expression
        if is_subtracted or isinstance(node, exp.NEQ | exp.Not) or node.args.get("negate"):
            return True
        node = node.parent
    return False


def _shown(value: object) -> str:
    text = str(value)[:SHOWN_CHARACTERS]
    return "'" + text.replace("'", "''") + "'" if isinstance(value, str) else text
