"""Matches the names of columns, and finds a table's header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median_high
from typing import Any, NamedTuple

from redraft.core.errors import InputError

HEADER_WITHIN_LINES = 20
MOST_NAMES_SHOWN = 30
# A record, after the place that a message about it names.
Placed = tuple[str, Any]
# The columns that redraft adds to the rows in a CSV file of results. An input of such a name gets `input_` before it.
RESULT_COLUMNS = ("output", "score", "status", "stop_reason", "error", "failed_required")


class Header(NamedTuple):
    """One line of a table, read as if it were the header."""

    line: int
    names: list[str]
    delimiter: str = ","

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @property
    def reach(self) -> int:
        """The position of the last cell that is not empty."""
        return max(position for position, name in enumerate(self.names) if name)

    def record(self, place: str, cells: Sequence[str]) -> Iterator[Placed]:
        """Yield the cells by name, exactly as they were saved. An empty row or a repeated header yields nothing."""
        cells = cells[: len(self.names)]
        if "".join(cells).strip() and [cell.strip() for cell in cells] != self.names:
            yield place, {name: cell for name, cell in itertools.zip_longest(self.names, cells, fillvalue="") if name}


def plain(name: Any) -> str:
    """A column's name without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def no_column(place: str, column: str, found: Iterable[str]) -> str:
    names = [repr(str(name)[:60]) for name in itertools.islice(found, MOST_NAMES_SHOWN)]
    return (
        f"{place}: no column {column!r}; found {', '.join(names) or 'none'}. "
        "Rename the column, or name it with --map FIELD=COLUMN."
    )


def is_results(names: Iterable[str]) -> bool:
    """Whether these are the columns of a CSV file of results that redraft wrote."""
    return {"output", "status", "stop_reason", "error"} <= set(names)


def find_header(place: str, tables: Sequence[Sequence[Header]], wanted: Sequence[str]) -> Header:
    """Return the first line that names the `wanted` columns. With none wanted, return the first line after any title.

    `tables` holds the file's first lines, once for each delimiter that it may have.
    """
    tables = [filled for table in tables if (filled := [row for row in table if row.filled])]
    if not tables:
        raise InputError(f"{place} is empty. It needs a header with {', '.join(wanted) or 'the columns'}, then rows.")
    guess = _after_title(max(tables, key=_regular_rows))
    header = max(
        [guess, *itertools.chain(*tables)], key=lambda row: len(set(map(plain, wanted)) & set(map(plain, row.names)))
    )
    alike, same = Counter(map(plain, header.names)), Counter(header.names)
    if missing := [column for column in wanted if plain(column) not in alike]:
        raise InputError(no_column(f"{place}:{header.line}", missing[0], header.names))
    # `Status` beside `status` is unclear only if the task needs it, and in our own results the exact name decides.
    unclear = [] if is_results(same) else [column for column in wanted if alike[plain(column)] > 1]
    if twice := unclear or [name for name, count in same.items() if name and count > 1]:
        raise InputError(f"{place}:{header.line}: the column {twice[0]!r} is there twice. Rename one.")
    return header


def _after_title(rows: Sequence[Header]) -> Header:
    """Return the first row that is as wide as a typical one. A title is narrower, or has only one cell."""
    reach = median_high(row.reach for row in rows)
    filled = min(2, median_high(row.filled for row in rows))
    return next((row for row in rows if row.reach >= reach and row.filled >= filled), rows[0])


def _regular_rows(rows: Sequence[Header]) -> int:
    """Count the rows under the header that have as many cells as it has, if that is more than one."""
    header = _after_title(rows)
    return sum(row.line > header.line and len(row.names) == len(header.names) > 1 for row in rows)
