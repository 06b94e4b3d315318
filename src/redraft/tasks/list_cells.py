"""Reads a list from a cell that holds it as text."""

import ast
import json
import warnings
from typing import Any

from redraft.core.errors import InputError
from redraft.core.text import as_text
from redraft.tasks.limits import require_within_limits


def listed(place: str, value: Any) -> list[Any]:
    """Read a list from JSON, a Python literal, or items separated by line breaks, commas or semicolons."""
    if isinstance(value, list | tuple):
        return list(value)
    text = as_text(value).strip()
    if text.startswith("["):
        return _bracketed(place, text)
    if "\n" not in text and "," in text and ";" in text:
        raise InputError(f'{place} has both commas and semicolons. Write it as ["a, b", "c"], or an item to a line.')
    separator = next((mark for mark in "\n,;" if mark in text), ",")
    if items := [item.strip() for item in text.split(separator) if item.strip()]:
        return items
    raise InputError(f"{place} is empty. Fill it in, or remove the row.")


def _bracketed(place: str, text: str) -> list[Any]:
    for read in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # Of a stray backslash.
                items = list(read(text))
            # Python's literals include bytes and sets, and an escape may be half of a character.
            json.dumps(items, ensure_ascii=False).encode()
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        require_within_limits(place, items)
        return items
    raise InputError(f'{place} starts with "[" but is no JSON list. Write ["a", "b"] with straight quotes, or a, b.')
