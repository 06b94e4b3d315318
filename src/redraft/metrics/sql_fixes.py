"""Fixing a query that names a column in the wrong table, or in a table that it has not joined."""

from sqlglot import exp

from redraft.metrics.database import QueryError
from redraft.metrics.sql_faults import Query
from redraft.metrics.sql_names import compared_with

MOST_EDITS = 4


def fixed_query(query: Query, error: str) -> str | None:
    """Return the query with each column in its right table, or `None` if the schema does not say how to make it run."""
    text, database = query.text, query.database
    for _edit in range(MOST_EDITS):
        kind, _, name = error.partition(": ")
        edit = {"no such column": _find_column, "ambiguous column name": _qualify}.get(kind)
        edited = Query(text, database)
        if not (edit and edit(edited, name)):
            return None
        try:
            database.run(text := edited.tree.sql("sqlite"))
        except QueryError as next_error:
            error = str(next_error)
        else:
            return text
    return None


def _find_column(query: Query, name: str) -> bool:
    """Point a column at the table that has it, which is joined if need be. Return whether the tree was edited."""
    names, use = query.names, query.names.wrong_use(name)
    if not (select := use.parent_select):
        return False
    sources = list(names.sources(use))
    if (other := compared_with(use)) and use.parent:
        # The other side's column of this name would join every row with every row, so only a foreign key will do.
        meant, partner = names.source_named(use), names.source_of(other)
        if keys := names.join_conditions(meant, partner) if meant and partner else []:
            use.parent.replace(exp.condition(keys[0], dialect="sqlite"))
        return len(keys) == 1
    if holder := next((source for source in sources if source.has(use.name)), None):
        use.set("table", exp.to_identifier(holder.alias))
        return bool(holder.alias)
    if isinstance(use.parent, exp.In) and use.parent.args.get("query"):
        return False  # The subquery already reads the other table, so a key was meant, and no join.
    path = names.join_path(sources, query.database.holders(use.name))
    for source, conditions in path:
        select.join(exp.table_(source.table), on=conditions[0], dialect="sqlite", copy=False)
        use.set("table", exp.to_identifier(source.alias))
    return bool(path) and all(len(conditions) == 1 for _, conditions in path)


def _qualify(query: Query, name: str) -> bool:
    """Give a bare column to the first table that has it, which is never one that a fix has joined."""
    uses = [use for use in query.tree.find_all(exp.Column) if not use.table and use.name.lower() == name.lower()]
    for use in uses:
        if source := query.names.source_of(use):
            use.set("table", exp.to_identifier(source.alias))
    return bool(uses)
