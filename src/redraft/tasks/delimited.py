"""The records of a CSV or TSV file."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from redraft.core.errors import InputError
from redraft.tasks.columns import HEADER_WITHIN_LINES, Header, Placed, agreement, find_header, is_results
from redraft.tasks.decode import kind_of, read_lines
from redraft.tasks.limits import MAX_ROW_CHARACTERS, row_too_long

SAMPLE_LINES = 200
SAMPLE_LINE_CHARACTERS = 100_000
# Our CSV results put an apostrophe before text that a spreadsheet would run as a formula.
_FORMULA_GUARD = re.compile(r"\A'(?=\s*[=+@-])")


def delimited_records(path: Path, wanted: Sequence[str]) -> Iterator[Placed]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    header = _header(path, wanted)
    guarded = is_results(header.names)
    for lines, cells in _rows(path, header, quoted=header.delimiter != "\t" or _is_quoted(path, header)):
        place = f"{path}:{lines.start}"
        if "".join(cells[len(header.names) :]).strip():
            raise InputError(
                f"{place}: {len(cells)} cells under {len(header.names)} columns. "
                f"Put double quotes around a cell that holds {header.delimiter!r}."
            )
        yield from header.record(place, [_FORMULA_GUARD.sub("", cell) for cell in cells] if guarded else cells)


def _header(path: Path, wanted: Sequence[str]) -> Header:
    top = [line[:SAMPLE_LINE_CHARACTERS] for line in itertools.islice(read_lines(path), SAMPLE_LINES)]
    delimiters = "\t,;|" if kind_of(path) == ".tsv" else ",;\t|"
    if top and (stated := re.match(r'"?sep=([^"\s]|\t)', top[0])):
        delimiters, top[0] = stated[1], "\n"
    elif not wanted and delimiters[0] == "\t" and "\t" in "".join(top):
        delimiters = "\t"
    if wanted:
        readings = [
            reading._replace(line=number)
            for number, line in enumerate(top[:HEADER_WITHIN_LINES], 1)
            for delimiter in delimiters
            for reading in _readings([line], delimiter)
        ]
    else:
        readings = max((_readings(top, delimiter) for delimiter in delimiters), key=_tidiness)
    return find_header(str(path), readings, wanted)


def _readings(lines: Sequence[str], delimiter: str) -> list[Header]:
    """The first rows under one delimiter, less the empty ones."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            Header(reader.line_num, [cell.strip() for cell in cells], delimiter)
            for cells in itertools.islice(reader, HEADER_WITHIN_LINES)
        ]
    except csv.Error:
        return []
    if reader.line_num == SAMPLE_LINES and len(rows) > 1:
        rows.pop()  # The sample may end inside it.
    return [row for row in rows if row.filled]


def _tidiness(readings: Sequence[Header]) -> tuple[float, int, int]:
    """How much like a table the rows look. Commas in every sentence split the rows evenly too, but not the header."""
    first = next((row for row in readings if row.filled > 1 and agreement(row, readings) >= 0.5), None)
    return (agreement(first, readings), -first.line, first.filled) if first else (0, 0, 0)


class _QuoteError(InputError):
    """A quote is not closed."""


def _rows(path: Path, header: Header, *, quoted: bool) -> Iterator[tuple[range, list[str]]]:
    """Each row under the header: the lines that it takes, and its cells."""
    first, size = header.line + 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        for line in itertools.islice(read_lines(path), header.line, None):
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise _QuoteError(row_too_long(f"{path}:{first}", "Close its quote, or shorten it."))
            yield line

    reader = csv.reader(
        lines(),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=header.delimiter != "\t",
        strict=True,
    )
    try:
        for cells in reader:
            taken = range(first, header.line + reader.line_num + 1)
            first, size = taken.stop, 0
            yield taken, cells
    except csv.Error as error:
        raise _QuoteError(
            f'{path}:{first}: a quote is not closed properly ({error}). Write a quote inside a cell as "".'
        ) from None


def _is_quoted(path: Path, header: Header) -> bool:
    """Excel and pandas quote a TSV file's cells as in CSV. Most other programs write a quote as any other character.

    A file is of the second kind if its quotes don't pair up, or if a pair would swallow whole rows.
    """
    tabs = len(header.names) - 1
    try:
        return not any(
            len(lines) > 1 and tabs and all(line.count("\t") == tabs for line in "\t".join(cells).split("\n") if line)
            for lines, cells in _rows(path, header, quoted=True)
        )
    except _QuoteError:
        return False
