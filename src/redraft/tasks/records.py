"""The records of a CSV, TSV, JSON, JSON Lines or xlsx file, each with its place for a message."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from redraft.core.errors import InputError
from redraft.tasks.decode import MAX_FILE_BYTES, read_lines, require_small
from redraft.tasks.workbook import BadCell, sheets

HEADER_WITHIN_LINES = 20
Placed = tuple[str, Any]
_NOT_SPACE = re.compile(r"\S")


class Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str = ","

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @property
    def reach(self) -> int:
        return max(position for position, name in enumerate(self.names) if name)


def read_records(path: Path, wanted: Sequence[str], *, limited: bool = True) -> Iterator[Placed]:
    """A table's header is the line that names the `wanted` columns, or with none, the first full line."""
    kind = path.suffix.lower()
    if kind not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm"):
        raise InputError(f"{path}: can't read {kind or 'such'} files. Save it as .csv, .tsv, .xlsx, .json or .jsonl.")
    if limited:
        require_small(path)
    if kind.startswith(".xls"):
        return _workbook(path, wanted)
    return _json(path) if "json" in kind else _table(path, wanted)


def plain(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def no_column(place: str, column: str, found: Iterable[str]) -> str:
    return (
        f"{place}: no column {column!r}; found {', '.join(map(repr, found)) or 'none'}. "
        "Rename the column, or name it with --map FIELD=COLUMN."
    )


def _json(path: Path) -> Iterator[Placed]:
    """An object to a line. From the first line that is not, the rest is read whole: an array, or spread objects."""
    lines = read_lines(path)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line) if line.lstrip().startswith("{") else None
        except (ValueError, RecursionError):
            record = None
        if record is None:
            require_small(path)
            yield from _json_values(path, line + "".join(lines), number)
        else:
            yield f"{path}:{number}", record


def _json_values(path: Path, text: str, first_line: int) -> Iterator[Placed]:
    decoder, position, line = json.JSONDecoder(), 0, first_line
    while start := _NOT_SPACE.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            place = f"{path}:{first_line + error.lineno - 1}"
            raise InputError(f"{place}: not valid JSON ({error.msg}). Mend that line.") from None
        except RecursionError:
            raise InputError(f"{path}:{line}: this JSON is nested too deeply.") from None
        if isinstance(value, list):
            yield from ((f"{path}: item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}:{line}", value
        line += text.count("\n", start.start(), position)


def _table(path: Path, wanted: Sequence[str]) -> Iterator[Placed]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    lines = read_lines(path)
    top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
    stated = re.match(r'"?sep=(.)', "".join(top[:1]))
    delimiters = stated[1] if stated else "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    readings = [
        Header(number, [cell.strip() for cell in cells], delimiter)
        for number, line in enumerate(top, 1)
        for delimiter in delimiters
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if not (stated and number == 1)
    ]
    header = _header(str(path), readings, wanted)
    body = itertools.chain(top[header.line :], lines)
    reader = csv.reader(body, delimiter=header.delimiter, strict=True, skipinitialspace=header.delimiter != "\t")
    line = header.line + 1
    try:
        for cells in reader:
            place, line = f"{path}:{line}", header.line + reader.line_num + 1
            if any(cell.strip() for cell in cells[len(header.names) :]):
                raise InputError(
                    f"{place}: {len(cells)} cells under {len(header.names)} columns. "
                    f"Put double quotes around a cell that holds {header.delimiter!r}."
                )
            yield from _record(place, header, cells)
    except csv.Error as error:
        raise InputError(
            f'{path}:{line}: a quote is not closed properly ({error}). Write a quote inside a cell as "".'
        ) from None


def _workbook(path: Path, wanted: Sequence[str]) -> Iterator[Placed]:
    fitting, faults = [], []
    for name, rows in sheets(path):
        top = list(itertools.islice(rows, HEADER_WITHIN_LINES))
        try:
            # A sheet's row ends at its last filled cell.
            width = max(map(len, top), default=0)
            readings = [Header(n, [*map(str.strip, row), *[""] * (width - len(row))]) for n, row in enumerate(top, 1)]
            header = _header(f"{path} [{name}]", readings, wanted)
            fitting.append((name, header, itertools.chain(top[header.line :], rows)))
        except InputError as error:
            faults.append(error)
    if not fitting:
        raise faults[0] if faults else InputError(f"{path} has no visible sheet.")
    widest = max(header.filled for _, header, _ in fitting)
    fitting = [sheet for sheet in fitting if wanted or sheet[1].filled == widest]
    if len(fitting) > 1:
        raise InputError(
            f"{path}: the sheets {fitting[0][0]!r} and {fitting[1][0]!r} both hold rows. Hide all but one."
        )
    name, header, body = fitting[0]
    for number, cells in enumerate(body, header.line + 1):
        for column, cell in zip(header.names, cells, strict=False):
            if isinstance(cell, BadCell) and plain(column) in map(plain, wanted):
                raise InputError(cell.fault)
        yield from _record(f"{path} [{name}]:{number}", header, cells)


def _header(place: str, readings: Sequence[Header], wanted: Sequence[str]) -> Header:
    """The first line that names the columns, under whichever delimiter shows them. Titles come before it."""

    def fit(reading: Header) -> int:
        if wanted:
            return len(set(map(plain, wanted)) & set(map(plain, reading.names)))
        # A line of data may split into more pieces under the wrong delimiter, but then no other line agrees.
        alike = [r for r in readings if (r.delimiter, len(r.names)) == (reading.delimiter, len(reading.names))]
        return reading.filled if 2 * len(alike) > max(r.line for r in readings) - reading.line else 0

    readings = [reading for reading in readings if any(reading.names)]
    if not readings:
        raise InputError(f"{place} is empty. It needs a header with {', '.join(wanted) or 'the columns'}, then rows.")
    header = max(readings, key=fit)
    if not wanted:
        header = _first_full([reading for reading in readings if reading.delimiter == header.delimiter], header)
    named = [plain(name) for name in header.names]
    if missing := [column for column in wanted if plain(column) not in named]:
        raise InputError(no_column(f"{place}:{header.line}", missing[0], header.names))
    if twice := [name for name in header.names if name and named.count(plain(name)) > 1]:
        raise InputError(f"{place}:{header.line}: the column {twice[0]!r} is there twice. Rename one.")
    return header


def _first_full(readings: Sequence[Header], fullest: Header) -> Header:
    """A header may be above the fullest line: an index column has no name, and neither has a note beside a row."""
    rows = [reading for reading in readings if reading.line >= fullest.line]
    filled, reach = median_low(row.filled for row in rows), median_low(row.reach for row in rows)
    full = (r for r in readings if r.line < fullest.line and r.filled >= max(2, filled - 1) and r.reach >= reach)
    return next(full, fullest)


def _record(place: str, header: Header, cells: Sequence[str]) -> Iterator[Placed]:
    """None for an empty row or a repeated header."""
    values = [cell.strip() for cell in cells[: len(header.names)]]
    if any(values) and values != header.names:
        yield place, {name: cell for name, cell in itertools.zip_longest(header.names, values, fillvalue="") if name}
