"""Rows from the user's files, checked against the task's fields."""

import ast
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from redraft.core.errors import InputError
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.tasks.records import Placed, no_column, plain, read_records

MAX_FIELD_CHARACTERS = 100_000
_WRAPPERS = ("data", "rows", "items", "records", "results", "examples")


class Shape(NamedTuple):
    """Every row needs the `fields`. `columns` maps a field to a column of another name, or to several, as "a+b"."""

    fields: Sequence[str]
    lists: Sequence[str] = ()
    columns: Mapping[str, str] = {}

    def sources(self, field: str) -> list[str]:
        return [name.strip() for name in self.columns[field].split("+")] if field in self.columns else [field]


def read_rows(path: Path, shape: Shape) -> list[Row]:
    """Columns beside the fields are kept for the metric."""
    return list(stream_rows(path, shape, limited=True))


def stream_rows(path: Path, shape: Shape, *, limited: bool = False) -> Iterator[Row]:
    """One row in memory at a time, so that the file may be of any size."""
    wanted = [column for field in shape.fields for column in shape.sources(field)]
    empty = True
    for place, record in read_records(path, wanted, limited=limited):
        empty = False
        yield _checked(place, record, shape)
    if empty:
        raise InputError(f"{path} has no rows. Add some, with the columns {', '.join(wanted)}.")


def checked_rows(records: Iterable[Placed], shape: Shape) -> list[Row]:
    return [_checked(place, record, shape) for place, record in records]


def has_columns(rows: Any, shape: Shape) -> bool:
    try:
        if isinstance(rows, str | PathLike):
            next(stream_rows(Path(rows), shape))
        else:
            checked_rows((("", row) for row in rows[:1]), shape)
    except InputError:
        return False
    return True


def _checked(place: str, record: Any, shape: Shape) -> Row:
    if not hasattr(record, "keys"):
        raise InputError(f"{place}: a row must be an object with the keys {', '.join(shape.fields)}.")
    given = dict(record)
    names = {field: [_find(place, given, c) for c in shape.sources(field)] for field in shape.fields}
    row = {name: value for name, value in given.items() if not any(name in found for found in names.values())}
    for field, found in names.items():
        values = [given[name] for name in found]
        value = values[0] if len(values) == 1 else " ".join(as_text(v).strip() for v in values if not _blank(v))
        text = "" if _blank(value) else as_text(value)
        if len(text) > MAX_FIELD_CHARACTERS:
            raise InputError(f"{place}: {field!r} is over the limit of {MAX_FIELD_CHARACTERS} characters.")
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f"{place}: {field!r} holds half of a Unicode character. Type it again.")
        row[field] = listed(f"{place}: {field!r}", value) if field in shape.lists else value
        if not text.strip() or row[field] == []:
            raise InputError(f"{place}: {field!r} is empty. Fill it in, or remove the row.")
    return row


def _blank(value: Any) -> bool:
    """pandas writes an empty cell as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _find(place: str, record: Row, column: str) -> str:
    if column in record:
        return column
    alike = [name for name in record if plain(name) == plain(column)]
    if len(alike) != 1:
        refuse_nested(place, record)
        raise InputError(no_column(place, column, record))
    return alike[0]


def refuse_nested(place: str, record: Row) -> None:
    for key, value in record.items():
        if plain(key) in _WRAPPERS and isinstance(value, list) and value and isinstance(value[0], dict):
            raise InputError(f"{place}: the rows seem to be inside {key!r}. Save that list alone as the file.")


def listed(place: str, value: Any) -> list[Any]:
    """As JSON, as Python prints a list, or with an item to a line, or between commas or semicolons."""
    if isinstance(value, list | tuple):
        return list(value)
    text = as_text(value).strip()
    if not text.startswith("["):
        if "\n" not in text and "," in text and ";" in text:
            raise InputError(
                f'{place} has both commas and semicolons. Write it as ["a, b", "c"], or an item to a line.'
            )
        separator = next((mark for mark in "\n,;" if mark in text), ",")
        return [item.strip() for item in text.split(separator) if item.strip()]
    for read in (json.loads, ast.literal_eval):
        try:
            return list(read(text))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    raise InputError(f'{place} starts with "[" but is no JSON list. Write ["a", "b"] with straight quotes, or a, b.')
