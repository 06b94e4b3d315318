"""What the names in a SQL query refer to, and what to write for one that refers to nothing."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from redraft.metrics.database import Database


class Source(NamedTuple):
    """What a SELECT reads. For a subquery or a CTE, `table` is empty."""

    alias: str
    table: str
    columns: list[str]

    def __str__(self) -> str:
        return self.table or self.alias or "the subquery"

    def has(self, column: str) -> bool:
        return column.lower() in map(str.lower, self.columns)

    def qualified(self, column: str) -> str:
        return f"{self.alias}.{column}".removeprefix(".")


class Join(NamedTuple):
    """A table to join, and the conditions that it could be joined on."""

    source: Source
    conditions: list[str]


class Names:
    def __init__(self, tree: exp.Expr, database: Database) -> None:
        self.tree, self.database, self._scopes = tree, database, dict[int, Scope]()
        with suppress(SqlglotError, RecursionError):
            self._scopes = {id(scope.expression): scope for scope in traverse_scope(tree)}

    def tables_in(self, node: exp.Expr) -> list[str]:
        named = {table.name.lower() for table in node.find_all(exp.Table)}
        return [table for table in self.database.columns if table.lower() in named]

    def source_of(self, column: exp.Column) -> Source | None:
        meant = (source for source in self.sources(column) if column.table.lower() in ("", source.alias.lower()))
        return next((source for source in meant if source.has(column.name)), None)

    def source_named(self, column: exp.Column) -> Source | None:
        """Return the source whose alias is written before a column, whether or not it has that column."""
        owner = column.table.lower()
        return next((source for source in self.sources(column) if owner and source.alias.lower() == owner), None)

    def missing_column(self, name: str) -> str:
        owner, _, column = name.rpartition(".")
        use = self.wrong_use(name)
        sources, holders = list(self.sources(use)), self.database.holders(column)
        meant = self.source_named(use)
        fault = f"{meant} has no column {column}." if meant else f"There is no column {name}."
        other = compared_with(use)
        partner = self.source_of(other) if other else None
        if meant and other and partner and other.name.lower() == column.lower():
            # To point to the other side's column would join every row with every row.
            on = self._on(meant, partner)
            return f"{fault} Join them ON {on}." if on else f"{fault} {_columns_of(meant)}"
        if holder := next((source for source in sources if source.has(column)), None):
            return f"{fault} It is in {holder}: write {holder.qualified(column)}."
        if named := [table for table in holders if table.lower() == owner.lower() and not meant]:
            return f"{named[0]} is not in the FROM of the SELECT that uses {name}. {self._joins(sources, named)}"
        listed = [meant] if meant else sources or list(map(self._table, self.database.columns))
        if holders:
            derived = [_columns_of(source) for source in listed if not source.table]
            return " ".join([fault, *derived, f"It is in {' and in '.join(holders)}.", self._joins(sources, holders)])
        quote = [f"If it is a value, write '{name}'."] if partner and not owner else []
        return " ".join([fault, *map(_columns_of, listed), *quote])

    def self_comparisons(self) -> Iterator[str]:
        """Such a condition runs, and joins every row with every row."""
        for test in self.tree.find_all(exp.EQ):
            left, right = test.left, test.right
            if not (isinstance(left, exp.Column) and isinstance(right, exp.Column)):
                continue
            source = self.source_of(left)
            if source and (source, left.name.lower()) == (self.source_of(right), right.name.lower()):
                keys = [on for other in self.sources(left) if other != source and (on := self._on(source, other))]
                advice = f"Join the tables ON {keys[0]}." if keys else "Compare it with the other table's column."
                yield f"{test.sql('sqlite')} compares a column with itself. {advice}"

    def wrong_use(self, name: str) -> exp.Column:
        """Return the first use of a column name that refers to nothing. It may be right in another SELECT."""
        owner, _, column = name.rpartition(".")
        uses = (
            node
            for node in self.tree.find_all(exp.Column)
            if (node.table.lower(), node.name.lower()) == (owner.lower(), column.lower())
        )
        return next((node for node in uses if not self.source_of(node)), exp.column(column, owner or None))

    def sources(self, node: exp.Expr) -> Iterator[Source]:
        """Yield the sources that a node can see: those of its own SELECT, and then those of enclosing ones."""
        scope = self._scopes.get(id(node.parent_select))
        while scope:
            for alias, _ in scope.references:
                source = scope.sources.get(alias)
                if isinstance(source, Scope):
                    yield Source(alias, "", self._selected(source))
                elif source:
                    yield from (self._table(table)._replace(alias=alias) for table in self.tables_in(source)[:1])
            scope = scope.parent if scope.can_be_correlated else None

    def _selected(self, scope: Scope) -> list[str]:
        query = scope.expression
        names = scope.outer_columns or (query.named_selects if isinstance(query, exp.Query) else [])
        starred = [column for table in self.tables_in(query) for column in self.database.columns[table]]
        return [column for name in names for column in (starred if name == "*" else [name])]

    def _table(self, table: str) -> Source:
        return Source(table, table, self.database.columns[table])

    def join_path(self, sources: list[Source], wanted: list[str]) -> list[Join]:
        """Return the fewest joins on foreign keys that reach one of these tables, or none if it can't be reached."""
        paths, seen = deque((source, list[Join]()) for source in sources), {source.table for source in sources}
        while paths:
            last, joins = paths.popleft()
            for source in map(self._table, self.database.columns):
                if source.table not in seen and (conditions := self.join_conditions(last, source)):
                    seen.add(source.table)
                    paths.append((source, longer := [*joins, Join(source, conditions)]))
                    if source.table in wanted:
                        return longer
        return []

    def join_conditions(self, one: Source, other: Source) -> list[str]:
        """Return a condition for each foreign key between the two."""
        conditions = (
            f"{child.qualified(key)} = {parent.qualified(target)}"
            for child, parent in ((one, other), (other, one))
            for key, target in self.database.foreign_keys(child.table, parent.table)
        )
        return list(dict.fromkeys(conditions))

    def _joins(self, sources: list[Source], wanted: list[str]) -> str:
        steps = [f"Join {source} ON {', or ON '.join(keys)}." for source, keys in self.join_path(sources, wanted)]
        return " ".join(steps) or "Use that table."

    def _on(self, one: Source, other: Source) -> str:
        return ", or ON ".join(self.join_conditions(one, other))


def compared_with(column: exp.Column) -> exp.Column | None:
    sides = column.parent.iter_expressions() if isinstance(column.parent, exp.Predicate) else ()
    return next((side for side in sides if isinstance(side, exp.Column) and side is not column), None)


def _columns_of(source: Source) -> str:
    return f"{source} has: {', '.join(source.columns)}."
