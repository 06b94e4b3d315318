"""Infers the JSON schema that a sample of labels shows."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redraft.core.errors import InputError
from redraft.core.text import plain
from redraft.core.words import contains
from redraft.tasks.list_cells import listed

MOST_CLASSES = 12
MOST_TAGS = 50
# A set of choices is taken as complete if each is seen this often on average.
REPEATS = 3
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}
# A label, or a part of one, and the inputs of its row as text.
Example = tuple[Any, str]


def label_value(cell: Any) -> Any:
    """Return a label as data. A CSV cell may hold JSON, or a list as Python prints it."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(InputError):
            return plain(listed("a label", cell) if cell.lstrip().startswith("[") else cell)
    return plain(cell)


def as_tag_lists(cells: Sequence[Any]) -> list[list[str]] | None:
    """Return the cells as lists, if they are a few recurring tags between commas or semicolons, such as "a; b"."""
    with suppress(InputError):
        if all(isinstance(cell, str) and isinstance(label_value(cell), str) for cell in cells):
            lists = [listed("a label", cell) for cell in cells]
            tags = {tag for items in lists for tag in items}
            # Tags recombine into more labels than there are tags. The parts of "Paris, France" or of a sentence don't.
            is_few = len(tags) < len(set(map(tuple, lists))) and len(tags) <= MOST_TAGS
            return lists if is_few and all(any(map(str.isalpha, tag)) for tag in tags) else None
    return None


def schema_of(examples: Sequence[Example], *, are_items: bool = False) -> dict[str, Any]:
    """Return a schema that all the examples satisfy. A key that some of them leave out is optional."""
    kinds = list(dict.fromkeys(_TYPES[type(value)] for value, _ in examples if value is not None))
    if not kinds:
        return {}
    is_nullable = any(value is None for value, _ in examples)
    kinds = [kind for kind in kinds if not (kind == "integer" and "number" in kinds)] + ["null"] * is_nullable
    schema: dict[str, Any] = {"type": kinds[0] if len(kinds) == 1 else kinds}
    if records := [(value, text) for value, text in examples if isinstance(value, dict)]:
        names = dict.fromkeys(name for record, _ in records for name in record)
        fields = {name: [(record[name], text) for record, text in records if name in record] for name in names}
        schema["required"] = [name for name in names if len(fields[name]) == len(records)]
        schema["properties"] = {name: schema_of(values) for name, values in fields.items()}
    if "array" in kinds:
        items = [(item, text) for value, text in examples if isinstance(value, list) for item in value]
        schema["items"] = schema_of(items, are_items=True)
    if kinds == ["string"] and _are_choices(examples, MOST_TAGS if are_items else MOST_CLASSES):
        schema["enum"] = sorted({value for value, _ in examples})
    return schema


def _are_choices(examples: Sequence[Example], most: int) -> bool:
    """Whether a few values recur. Those that are always copied from the input, such as names, are an open set."""
    distinct = len({value for value, _ in examples})
    if not 1 < distinct <= min(most, len(examples) / REPEATS):
        return False
    sample = examples[:: max(1, len(examples) // 100)]
    return sum(contains(text, value) for value, text in sample) < 0.8 * len(sample)
