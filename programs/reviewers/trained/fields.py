"""Reading and changing the fields of an output. An output that is plain text is one field, with an empty path."""

import json
from typing import Any

Path = tuple[str, ...]


def read(output: str, structured: bool) -> Any:
    """Return the output's text, or its first JSON object or list if it is `structured`. None if there is none."""
    if not structured:
        return output.strip()
    start = min((at for at in map(output.find, "{[") if at >= 0), default=len(output))
    try:
        return json.JSONDecoder().raw_decode(output, start)[0]
    except (ValueError, RecursionError):
        return None


def written(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def get(data: Any, path: Path) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def put(data: Any, path: Path, value: Any, *, drop: bool = False) -> Any:
    """Return a copy of the data with the field set to the value, or without the field if `drop` is true."""
    if not path:
        return value
    fields = data if isinstance(data, dict) else {}
    if drop and len(path) == 1:
        return {key: kept for key, kept in fields.items() if key != path[0]}
    return {**fields, path[0]: put(fields.get(path[0]), path[1:], value, drop=drop)}


def items(value: Any) -> list[Any]:
    """Return the values that a field holds: a list's items, an object's keys, or the value itself unless empty."""
    return [item for item in (value if isinstance(value, list | dict) else [value]) if item not in (None, "")]


def named(path: Path) -> str:
    return ".".join(path) or "the output"


def listed(values: list[Any], most: int = 12) -> str:
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(written, values[:most])) + more
