"""Reads the records of a JSON or JSON Lines file."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.tasks.columns import Placed
from redraft.tasks.decode import kind_of, read_lines, read_text
from redraft.tasks.limits import parser_limits

_NOT_SPACE = re.compile(r"\S")


def json_records(path: Path) -> Iterator[Placed]:
    """Yield each value in the file, or each item of an array. A file with one object to a line is streamed."""
    streamed = kind_of(path) != ".json" and next(filter(str.strip, read_lines(path)), "").rstrip().endswith("}")
    texts = enumerate(read_lines(path) if streamed else [read_text(path)], 1)
    values = (value for line, text in texts for value in _values(path, text, line))
    first = list(itertools.islice(values, 2))
    for place, value in itertools.chain(first, values):
        if len(first) == 1 and isinstance(value, dict):
            value = _pandas_rows(place, value) or value
        if isinstance(value, list):
            yield from ((f"{path}: item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield place, value


def _values(path: Path, text: str, line: int) -> Iterator[Placed]:
    """Yield the JSON values in a text that starts at this line of the file."""
    first_line, start, end, text = line, 0, 0, text.rstrip()
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            with parser_limits(f"{path}:{line}"):
                value, end = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            place, reason = f"{path}:{first_line + error.lineno - 1}", error.msg.removesuffix(" at")
            raise InputError(f"{place}: not valid JSON ({reason}). Fix that line.") from None
        yield f"{path}:{line}", value


def _pandas_rows(place: str, table: dict[str, Any]) -> list[Any] | None:
    """Return the rows of an object that pandas' `to_json` writes by default, or None for any other."""
    parts = list(table.values())
    if not parts or not all(isinstance(part, dict) and part and part.keys() == parts[0].keys() for part in parts):
        return None
    if all(map(str.isdigit, parts[0])):
        return [{column: cells[index] for column, cells in table.items()} for index in parts[0]]
    if len(parts) > 1:
        raise InputError(f'{place}: this may be one row or a table. Save it as a list, or with orient="records".')
    return None
