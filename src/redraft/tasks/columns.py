"""Columns: matching their names, and finding a table's header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median_low
from typing import Any, NamedTuple

from redraft.core.errors import InputError

HEADER_WITHIN_LINES = 20
MOST_NAMES_SHOWN = 30
# A record, after the place that a message about it names.
Placed = tuple[str, Any]
# The columns that redraft adds to the rows in a CSV file of results. An input of such a name gets `input_` before it.
RESULT_COLUMNS = ("output", "score", "status", "stop_reason", "error")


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
        return max(position for position, name in enumerate(self.names) if name)

    def record(self, place: str, cells: Sequence[str]) -> Iterator[Placed]:
        """The cells by name. An empty row or a repeated header gives nothing."""
        values = [cell.strip() for cell in cells[: len(self.names)]]
        if any(values) and values != self.names:
            yield place, {name: cell for name, cell in itertools.zip_longest(self.names, values, fillvalue="") if name}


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


def find_header(place: str, readings: Sequence[Header], wanted: Sequence[str]) -> Header:
    """The first line that names the `wanted` columns, or with none, the first full line. Titles come before it."""
    readings = [reading for reading in readings if any(reading.names)]
    if not readings:
        raise InputError(f"{place} is empty. It needs a header with {', '.join(wanted) or 'the columns'}, then rows.")
    if wanted:
        header = max(readings, key=lambda reading: len(set(map(plain, wanted)) & set(map(plain, reading.names))))
    else:
        header = _first_full(readings)
    alike, same = Counter(map(plain, header.names)), Counter(header.names)
    if missing := [column for column in wanted if plain(column) not in alike]:
        raise InputError(no_column(f"{place}:{header.line}", missing[0], header.names))
    # `Status` beside `status` is unclear only if the task needs it, and in our own results the exact name decides.
    unclear = [] if is_results(same) else [column for column in wanted if alike[plain(column)] > 1]
    if twice := unclear or [name for name, count in same.items() if name and count > 1]:
        raise InputError(f"{place}:{header.line}: the column {twice[0]!r} is there twice. Rename one.")
    return header


def agreement(reading: Header, readings: Sequence[Header]) -> float:
    """The share of the lines from this one on that have as many cells."""
    below = [other for other in readings if other.line >= reading.line]
    return sum(len(other.names) == len(reading.names) for other in below) / len(below)


def _first_full(readings: Sequence[Header]) -> Header:
    """A header may be above the fullest line: an index column has no name, and neither has a note beside a row."""
    fullest = max(readings, key=lambda reading: reading.filled if agreement(reading, readings) >= 0.5 else 0)
    rows = [reading for reading in readings if reading.line >= fullest.line]
    filled, reach = median_low(row.filled for row in rows), median_low(row.reach for row in rows)
    full = (r for r in readings if r.line < fullest.line and r.filled >= max(2, filled - 1) and r.reach >= reach)
    return next(full, fullest)
