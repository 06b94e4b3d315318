"""Reads the records of a CSV or TSV file."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from redraft.core.errors import InputError
from redraft.tasks.columns import HEADER_WITHIN_LINES, Header, Placed, find_header, is_results
from redraft.tasks.decode import kind_of, read_lines
from redraft.tasks.limits import MAX_ROW_CHARACTERS, row_too_long

SAMPLE_LINES = 200
# Our CSV results put an apostrophe before text that a spreadsheet would run as a formula.
FORMULA_GUARD = re.compile(r"\A'(?='*\s*[=+@-])")


def delimited_records(path: Path, wanted: Sequence[str]) -> Iterator[Placed]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    top = [line[:100_000] for line in itertools.islice(read_lines(path), SAMPLE_LINES)]
    delimiters = "\t,;|" if kind_of(path) == ".tsv" else ",;\t|"
    header = find_header(str(path), [_first_rows(top, delimiter) for delimiter in delimiters], wanted)
    # Spaces after a delimiter belong to the cell, unless the header is written as "a, b" too.
    padded = f"{header.delimiter} " in top[header.line - 1]
    quoted, guarded = header.delimiter != "\t" or _is_quoted(path, header), is_results(header.names)
    for line, cells in _rows(path, header, quoted=quoted, padded=padded):
        if "".join(cells[len(header.names) :]).strip():
            raise InputError(
                f"{path}:{line}: {len(cells)} cells under {len(header.names)} columns. "
                f"Put double quotes around a cell that holds {header.delimiter!r}."
            )
        yield from header.record(f"{path}:{line}", [FORMULA_GUARD.sub("", c) for c in cells] if guarded else cells)


def _first_rows(lines: Sequence[str], delimiter: str) -> list[Header]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = itertools.islice(reader, HEADER_WITHIN_LINES)
    return [Header(reader.line_num, [cell.strip() for cell in cells], delimiter) for cells in rows]


def _rows(path: Path, header: Header, *, quoted: bool, padded: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield each row under the header, after the number of its first line."""
    lines, line = itertools.islice(read_lines(path), header.line, None), header.line + 1
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=header.delimiter, quoting=quoting, skipinitialspace=padded, strict=True)
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise row_too_long(f"{path}:{line}", "Close its quote, or shorten it.") from None
        raise InputError(f'{path}:{line}: a quote is not closed ({error}). Write a quote in a cell as "".') from None


def _is_quoted(path: Path, header: Header) -> bool:
    """Return whether a TSV file quotes its cells, as Excel and pandas do. Most other programs quote nothing.

    The file is unquoted if its quotes don't pair up, or if a pair would enclose whole rows.
    """
    tabs = len(header.names) - 1
    try:
        rows = ("\t".join(cells).strip("\n") for _, cells in _rows(path, header, quoted=True))
        return not any(
            tabs and "\n" in row and all(line.count("\t") == tabs for line in row.split("\n") if line) for row in rows
        )
    except InputError:
        return False
