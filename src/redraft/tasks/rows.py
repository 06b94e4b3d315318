"""Rows from CSV, TSV, JSON and JSON Lines files, checked against the task's fields."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.tasks.decode import read_text

MAX_FIELD_CHARACTERS = 100_000
HEADER_WITHIN_LINES = 20
Placed = tuple[str, Any]


def read_rows(path: Path, fields: Sequence[str]) -> list[Row]:
    """The file's rows, each with a value for every one of `fields`. Other columns are kept for the metric."""
    kind = path.suffix.lower()
    if kind in (".csv", ".tsv", ".txt"):
        records = _table(path, fields)
    elif kind in (".json", ".jsonl", ".ndjson"):
        records = _json(path)
    else:
        raise InputError(f"{path}: can't read {kind or 'such'} files. Save it as .csv, .tsv, .json or .jsonl.")
    rows = checked_rows(records, fields)
    if not rows:
        raise InputError(f"{path} has no rows. Add some, with the columns {', '.join(fields)}.")
    return rows


def checked_rows(records: Iterable[Placed], fields: Sequence[str]) -> list[Row]:
    return [_checked(place, record, fields) for place, record in records]


def _checked(place: str, record: Any, fields: Sequence[str]) -> Row:
    if not hasattr(record, "keys"):
        raise InputError(f"{place}: a row must be an object with the keys {', '.join(fields)}.")
    row = dict(record)
    for field in fields:
        if field not in row:
            alike = [name for name in row if _plain(name) == _plain(field)]
            if len(alike) != 1:
                raise InputError(
                    f"{place}: no column {field!r}; found {', '.join(map(repr, row)) or 'none'}. "
                    "Rename the column, or the field in the task."
                )
            row[field] = row.pop(alike[0])
        text = "" if row[field] is None else as_text(row[field])
        if not text.strip():
            raise InputError(f"{place}: {field!r} is empty. Fill it in, or remove the row.")
        if len(text) > MAX_FIELD_CHARACTERS:
            raise InputError(f"{place}: {field!r} is over the limit of {MAX_FIELD_CHARACTERS} characters.")
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f"{place}: {field!r} holds half of a Unicode character. Type it again.")
    return row


def _plain(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def _json(path: Path) -> Iterator[Placed]:
    """One array, or objects one after another on any number of lines."""
    text, decoder, position, line = read_text(path), json.JSONDecoder(), 0, 1
    while start := re.compile(r"\S").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not valid JSON ({error.msg}). Mend that line.") from None
        if isinstance(value, list):
            yield from ((f"{path}: item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}:{line}", value
        line += text.count("\n", start.start(), position)


def _table(path: Path, fields: Sequence[str]) -> Iterator[Placed]:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    header_line, delimiter, header = _find_header(path, text, fields)
    named = [name for name in header if name]
    if twice := [name for name in named if [_plain(other) for other in named].count(_plain(name)) > 1]:
        raise InputError(f"{path}:{header_line}: the column {twice[0]!r} is there twice. Rename one.")
    body = io.StringIO("\n".join(text.split("\n")[header_line:]))
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    line = header_line + 1
    try:
        for cells in reader:
            place, line = f"{path}:{line}", header_line + reader.line_num + 1
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{place}: {len(cells)} cells under {len(header)} columns. "
                    f"Put double quotes around a cell that holds {delimiter!r}."
                )
            if any(cells) and cells != header:
                cells += [""] * (len(header) - len(cells))
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise InputError(
            f'{path}:{line}: a quote is not closed properly ({error}). Write a quote inside a cell as "".'
        ) from None


def _find_header(path: Path, text: str, fields: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names the fields, under whichever delimiter shows them. Titles come before it."""
    wanted = {_plain(field) for field in fields}
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    if stated := re.match(r'"?sep=(.)', text):
        delimiters = stated[1]
    readings = [
        (number, delimiter, [cell.strip() for cell in cells])
        for number, line in enumerate(text.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES], 1)
        for delimiter in delimiters
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if any(cells) and not (stated and number == 1)
    ]
    if not readings:
        raise InputError(f"{path} is empty. It needs a header with {', '.join(fields)}, then rows.")
    number, delimiter, header = max(readings, key=lambda reading: len(wanted & set(map(_plain, reading[2]))))
    if missing := [field for field in fields if _plain(field) not in map(_plain, header)]:
        raise InputError(
            f"{path}:{number}: no column {missing[0]!r}; found {', '.join(map(repr, header))}. "
            "Rename the column, or the field in the task."
        )
    return number, delimiter, header
