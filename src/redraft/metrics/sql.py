"""Text to SQL: a check that runs the query, and a metric that compares its rows with the label's.

`databases` is one SQLite file or `.sql` script, or a folder of them from which the row's `column` picks one.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat

from redraft.core.errors import InputError
from redraft.core.fences import code_blocks
from redraft.core.files import digest
from redraft.core.finding import Finding
from redraft.core.score import Score
from redraft.core.text import as_text, counted
from redraft.core.value import Row
from redraft.metrics.database import QueryError, database_in, open_database

if TYPE_CHECKING:
    from redraft.metrics.sql_faults import Query

Rows = Sequence[tuple[Any, ...]]
SIGNIFICANT_DIGITS = 9


def sql_runs(
    row: Row,
    output: str,
    *,
    databases: Path,
    column: str = "db_id",
    seconds: PositiveFloat = 2,
    allow_empty: bool = False,
) -> Score | Finding:
    """The query runs, reads a table, looks for values as they are stored, and returns rows."""
    from redraft.metrics.sql_faults import Query  # sqlglot takes a while to import.
    from redraft.metrics.sql_fixes import fixed_query

    with open_database(_path(row, databases, column), seconds) as database:
        query = Query(sql_in(output), database)
        try:
            result = database.run(query.text)
        except QueryError as error:
            message, fix = query.explain(str(error)), fixed_query(query, str(error))
            return Finding(value=0, message=message, fix=fix) if fix else Score(0, message)
        if not result.tables:
            return Score(0, f"The query reads no table. The tables are: {', '.join(database.columns)}.")
        if faults := [*query.misread_names(), *query.names.self_comparisons()]:
            return Score(0, "\n".join(faults))
        if faults := query.unstored_literals(allow_absent=allow_empty):
            return Score(0.25, "\n".join(faults))
        if not allow_empty and _is_empty(result.rows):
            return Score(0.25, "The query finds no rows. Check each condition, and the columns that join the tables.")
        return Score(1)


def sql_match(
    row: Row, output: str, *, label: str, databases: Path, column: str = "db_id", seconds: PositiveFloat = 2
) -> Score:
    """Score 1 for the label's rows, in an order that its ORDER BY allows. Columns may come in any order."""
    from redraft.metrics.sql_faults import Query

    with open_database(_path(row, databases, column), seconds) as database:
        reference, query = Query(as_text(row[label]), database), Query(sql_in(output), database)
        try:
            expected = database.run(reference.text)
        except QueryError as error:
            raise InputError(
                f"the label {reference.text[:200]!r} fails: {error}. Mend {label!r} in that row."
            ) from None
        if not expected.rows:
            raise InputError(
                f"the label {reference.text[:200]!r} returns no rows, as most wrong queries do. "
                "Add rows to the database that it finds, or remove that row."
            )
        try:
            given = database.run(query.text)
        except QueryError as error:
            return Score(0, query.explain(str(error)))
        if expected.tables and not given.tables:
            return Score(0, "The query reads no table.")
        fault = _difference(*_allowed_rows(reference, expected.rows), _rounded(given.rows))
        return Score(0, fault) if fault else Score(1)


def query_result(
    row: Row, output: str, *, databases: Path, column: str = "db_id", seconds: float = 2, **_: Any
) -> Hashable | None:
    """Return a value that is equal for two queries with the same result, or `None` for a query that does not run.

    The order of the columns does not count, and that of the rows counts only in a query that sorts.
    """
    with open_database(_path(row, databases, column), seconds) as database:
        try:
            result = database.run(query := sql_in(output))
        except QueryError:
            return None
    rows = [sorted(map(_canonical, values)) for values in _rounded(result.rows)]
    return digest(rows if re.search(r"\border\s+by\b", query, re.I) else sorted(rows))


def sql_in(reply: str) -> str:
    """Return the reply's last block of SQL, or else its last unmarked block, or else all of it."""
    blocks = sorted(code_blocks(reply, ("sql", "sqlite")), key=lambda block: bool(block.language))
    return (blocks[-1].code if blocks else reply).strip()


def _path(row: Row, databases: Path, column: str) -> Path:
    if not databases.exists():
        raise InputError(f"the database {databases} does not exist. Put it beside the task file or its rows.")
    return database_in(databases, as_text(row[column])) if databases.is_dir() else databases


def _is_empty(rows: Rows) -> bool:
    """An aggregate of no rows is one row of NULL."""
    return len(rows) < 2 and all(value is None for row in rows for value in row)


def _rounded(rows: Rows) -> Rows:
    """Sums of floats differ in their last digits with the order of adding."""

    def rounded(value: Any) -> Any:
        inexact = isinstance(value, float) and not value.is_integer()
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if inexact else value

    return [tuple(map(rounded, row)) for row in rows]


def _canonical(value: Any) -> str:
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _ranks(ascending: Rows, descending: Rows) -> list[int]:
    """Number the positions of a sorted result so that tied rows share a number, from its ties broken both ways."""
    ranks, rank, unmatched = [], 0, Counter[tuple[Any, ...]]()
    for one, other in zip(ascending, descending, strict=False):
        ranks.append(rank)
        for row, change in ((one, 1), (other, -1)):
            unmatched[row] += change
            if not unmatched[row]:
                del unmatched[row]
        rank += not unmatched
    return ranks


def _allowed_rows(label: "Query", rows: Rows) -> tuple[Rows, list[int], list[int]]:
    """Return the rows that a right result may hold, the rank of each, and the rank at each position of the result.

    Where the label's LIMIT cuts through a tie, any of the tied rows will do.
    """
    columns = range(1, len(rows[0]) + 1)
    tie_breakers = [", ".join(f"{n} {direction}" for n in columns) for direction in ("ASC", "DESC")]
    for limited in (False, True):
        with suppress(QueryError):  # The longer sort ran out of time or memory.
            texts = [label.with_sort_keys(keys, limited=limited) for keys in tie_breakers]
            if not (orders := [label.database.run(text).rows for text in texts if text]):
                return _rounded(rows), [0] * len(rows), [0] * len(rows)
            ranks = _ranks(*orders)
            positions = ranks[0 if limited else label.offset :][: len(rows)]
            kept = slice(bisect_left(ranks, positions[0]), bisect_right(ranks, positions[-1]))
            return _rounded(orders[0][kept]), ranks[kept], positions
    return _rounded(rows), list(range(len(rows))), list(range(len(rows)))


def _difference(allowed: Rows, ranks: Sequence[int], positions: Sequence[int], given: Rows) -> str:
    if not given:
        return "The query finds no rows."
    if len(given[0]) != len(allowed[0]):
        return f"It returns {counted(len(given[0]), 'column')}, where the question asks for {len(allowed[0])}."
    if len(given) != len(positions):
        return f"It returns too {'many' if len(given) > len(positions) else 'few'} rows."
    if _are_among([[0] * len(allowed), *zip(*allowed, strict=True)], [0] * len(given), given):
        in_order = _are_among([ranks, *zip(*allowed, strict=True)], positions, given)
        return "" if in_order else "The rows are right, but in the wrong order."
    return "It returns the wrong values."


def _are_among(allowed: Sequence[Sequence[Any]], ranks: Sequence[int], given: Rows) -> bool:
    """Whether some order of the given columns puts each ranked row among the `allowed` columns, ranks first."""

    def extends(chosen: list[Sequence[Any]], left: Counter[tuple[Any, ...]]) -> bool:
        if Counter(zip(*chosen, strict=True)) - Counter(zip(*allowed[: len(chosen)], strict=True)):
            return False
        return not left or any(extends([*chosen, column], left - Counter([column])) for column in left)

    return extends([ranks], Counter(zip(*given, strict=True)))
