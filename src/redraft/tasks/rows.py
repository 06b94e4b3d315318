"""Reads rows from the user's files or from Python, and checks them against the task's fields."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from redraft.core.errors import InputError
from redraft.core.text import as_text
from redraft.core.text import plain as plain_value
from redraft.core.value import Row
from redraft.tasks.chat import chat_columns, chat_key
from redraft.tasks.columns import RESULT_COLUMNS, Placed, is_results, no_column, plain
from redraft.tasks.limits import HALF_CHARACTER, MAX_FIELD_CHARACTERS, require_within_limits
from redraft.tasks.list_cells import listed
from redraft.tasks.records import read_records, records_of


class Shape(NamedTuple):
    """Every row needs the `fields`. `columns` maps a field to a column of another name, or to several, as "a+b".

    `label` says which field is the label. `defaults` has the value for a field that a row may leave out.
    Rows that have another value in a column of `where` are skipped.
    """

    fields: Sequence[str]
    lists: Sequence[str] = ()
    columns: Mapping[str, str] = {}
    label: str | None = None
    defaults: Mapping[str, Any] = {}
    where: Mapping[str, Any] = {}

    def sources(self, field: str) -> list[str]:
        return [name.strip() for name in self.columns[field].split("+")] if field in self.columns else [field]

    @property
    def wanted(self) -> list[str]:
        """The columns that must be there."""
        return [column for field in self.fields if field not in self.defaults for column in self.sources(field)]


def read_rows(path: Any, shape: Shape) -> list[Row]:
    """Read and check a file's rows, or rows that are given in Python. Other columns are kept for the metric."""
    if isinstance(path, str | PathLike):
        return list(stream_rows(Path(path), shape, limited=True))
    return checked_rows(((f"row {number}", row) for number, row in enumerate(records_of(path), 1)), shape)


def stream_rows(path: Path, shape: Shape, *, limited: bool = False) -> Iterator[Row]:
    """Yield the checked rows one at a time, so that the file may be of any size."""
    empty = True
    for place, record in read_records(path, shape.wanted, limited=limited):
        if is_selected(record, shape.where):
            empty = False
            yield _checked(place, record, shape)
    if empty:
        which = " that match `where`" if shape.where else ""
        raise InputError(f"{path} has no rows{which}. Add some, with the columns {', '.join(shape.wanted)}.")


def checked_rows(records: Iterable[Placed], shape: Shape) -> list[Row]:
    """Check records that were given in Python. Objects such as a `dspy.Image` or an enum stay as they are."""
    rows = []
    for place, record in records:
        given = dict(record) if hasattr(record, "keys") else record
        require_within_limits(place, given)
        if is_selected(given, shape.where):
            rows.append(_checked(place, _without_numpy(given), shape))
    return rows


def is_selected(record: Any, where: Mapping[str, Any]) -> bool:
    """Whether a record has the wanted values, as text in any case. A file that lacks such a column keeps its rows."""
    found = [(record[name], wanted) for name, wanted in where.items() if isinstance(record, dict) and name in record]
    return all(as_text(value).strip().casefold() == as_text(wanted).casefold() for value, wanted in found)


def has_columns(rows: Any, shape: Shape) -> bool:
    try:
        if isinstance(rows, str | PathLike):
            next(stream_rows(Path(rows), shape))
        else:
            read_rows(records_of(rows)[:1], shape)
    except InputError:
        return False
    return True


def _checked(place: str, record: Any, shape: Shape) -> Row:
    if not isinstance(record, dict):
        raise InputError(f"{place}: a row must be an object with the keys {', '.join(shape.fields)}.")
    given = _with_chat_columns(place, {str(name): value for name, value in record.items()}, shape)
    names = {field: _columns_of(place, given, field, shape) for field in shape.fields}
    row = {name: value for name, value in given.items() if not any(name in found for found in names.values())}
    for field, found in names.items():
        values = [given[name] for name in found]
        value = values[0] if len(values) == 1 else " ".join(as_text(v).strip() for v in values if not _blank(v))
        if _blank(value) and field in shape.defaults:
            row[field] = shape.defaults[field]
        else:
            row[field] = _field(f"{place}: {field!r}", value, is_list=field in shape.lists)
    return row


def _field(place: str, value: Any, *, is_list: bool) -> Any:
    if _blank(value):
        raise InputError(f"{place} is empty. Fill it in, or remove the row.")
    if holds_bytes(value):
        raise InputError(f"{place} holds bytes. Save it as text, or give it in Python as a dspy.Image or the like.")
    texts = list(_texts(value))
    if sum(map(len, texts)) > MAX_FIELD_CHARACTERS:
        raise InputError(f"{place} is over the limit of {MAX_FIELD_CHARACTERS:,} characters.")
    if HALF_CHARACTER.search("".join(texts)):
        raise InputError(f"{place} holds half of a Unicode character. Type it again.")
    return listed(place, value) if is_list else value


def holds_bytes(value: Any) -> bool:
    """Whether a value holds bytes at any depth, as an image in a Parquet file does."""
    return any(isinstance(text, bytes) for text in _texts(value))


def _texts(value: Any) -> Iterator[Any]:
    """Yield the text in a value. An object such as an image has none, and so no limit on its length."""
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str | bytes):
        yield value
    elif isinstance(value, int | float):
        yield str(value)


def _blank(value: Any) -> bool:
    """Whether a cell is empty. pandas writes an empty cell as NaN, and an empty list counts as a value."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _without_numpy(value: Any) -> Any:
    """Replace numpy's numbers and arrays with Python's, at any depth."""
    if type(value) is dict:
        return {_without_numpy(key): _without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    return plain_value(value) if type(value).__module__ == "numpy" else value


def conversation_columns(place: str, record: Row, key: str, *, labelled: bool) -> Row:
    """Return the columns of the conversation under `key`. In a preference pair, the `chosen` message is its reply."""
    chosen = [record["chosen"]] if labelled and isinstance(record.get("chosen"), dict) else []
    return chat_columns(place, [*record[key], *chosen], labelled=labelled)


def _with_chat_columns(place: str, record: Row, shape: Shape) -> Row:
    """A conversation gets the columns of `chat_columns`, unless the row has all that the task needs as it is."""
    key = chat_key(record)
    if key is None or all(_matches(record, column) for column in shape.wanted):
        return record
    columns = conversation_columns(place, record, key, labelled=shape.label is not None)
    inputs = [field for field in shape.fields if field != shape.label]
    for field, column in ((inputs[0] if len(inputs) == 1 else None, "prompt"), (shape.label, "reply")):
        if field and column in columns and field not in (*shape.columns, *columns) and not _matches(record, field):
            columns[field] = columns.pop(column)
    return {**columns, **record}


def _columns_of(place: str, record: Row, field: str, shape: Shape) -> list[str]:
    if field in RESULT_COLUMNS and field not in shape.columns and f"input_{field}" in record and is_results(record):
        return [f"input_{field}"]
    found = []
    for column in shape.sources(field):
        matches = _matches(record, column)
        if len(matches) > 1:
            raise InputError(f"{place}: the column {column!r} is there twice. Rename one.")
        if not matches and field not in shape.defaults:
            raise InputError(no_column(place, column, record))
        found += matches
    return found


def _matches(record: Row, column: str) -> list[str]:
    return [column] if column in record else [name for name in record if plain(name) == plain(column)]
