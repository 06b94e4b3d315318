"""Values as text, and measures of text that need no model."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterable, Mapping, Set
from enum import Enum
from typing import Any

from pydantic import BaseModel

from redraft.core.errors import InputError

# Control codes, the marks that reorder text, and halves of characters.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """With whatever would steer a display spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def estimate_tokens(text: str) -> int:
    """For allowances, where the model's tokenizer may be out of reach. Errs high for English."""
    return len(text.encode()) * 2 // 7 + 1


def as_text(value: Any) -> str:
    """A field's value as a model or a person reads it: a list as its items, a record as JSON, never a repr."""
    try:
        return _plain_text(plain(value))
    except RecursionError:
        raise InputError("a value is nested too deeply, or contains itself.") from None


def plain(value: Any) -> Any:
    """A value in JSON's types, whether it came from numpy, pandas, pydantic, a dataclass or an enum."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, BaseModel):
        return plain(value.model_dump())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if hasattr(value, "dtype") or hasattr(value, "dtypes"):
        return _plain_array(value)
    if callable(getattr(value, "items", None)):
        return {_plain_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, Set):
        # A set's order changes from one process to the next, and a prompt must not.
        return sorted(map(plain, value), key=_plain_text)
    if isinstance(value, Collection) and not isinstance(value, str):
        return [plain(item) for item in value]
    if type(value).__str__ is object.__str__ and getattr(value, "__dict__", None):  # type: ignore[comparison-overlap]
        return {name: plain(item) for name, item in vars(value).items() if not name.startswith("_")}
    return str(value)


def _plain_array(value: Any) -> Any:
    """A numpy scalar or array, or a pandas column or table. Neither library is imported for this."""
    if hasattr(value, "columns"):
        return plain(value.to_dict("records"))
    if getattr(value, "ndim", 0):
        return [plain(item) for item in value]
    # `item` would make 0.10000000149 of a 32-bit 0.1, and a count of nanoseconds of a time.
    kind = getattr(value.dtype, "kind", "")
    return float(str(value)) if kind == "f" else str(value) if kind in ("m", "M") else plain(value.item())


def _plain_key(key: Any) -> Any:
    key = plain(key)
    return _plain_text(key) if isinstance(key, list | dict) else key


def _plain_text(value: Any) -> str:
    if isinstance(value, list) and (_is_table(value) or not any(isinstance(item, list) for item in value)):
        items = [_plain_text(item) for item in value]
        return ("\n" if any("," in item or "\n" in item for item in items) else ", ").join(items)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def _is_table(rows: list[Any]) -> bool:
    """Whether lists in a list can be told apart as lines of cells with commas between them."""
    return len(rows) > 1 and all(
        isinstance(row, list)
        and len(row) > 1
        and not any(isinstance(cell, list | dict) or re.search("[,\n]", str(cell)) for cell in row)
        for row in rows
    )


def label(field: str) -> str:
    """`target_sentiment` as "Target sentiment"."""
    name = field.replace("_", " ").strip()
    return name[:1].upper() + name[1:]


def describe(row: Mapping[str, Any], fields: Iterable[str]) -> str:
    """Fields as labelled lines. As one text, a column may have any name at all."""
    return "\n".join(f"{label(name)}: {as_text(row[name])}" for name in fields)


def straight(text: str) -> str:
    """Curly quotes and apostrophes as typed ones."""
    return text.translate(str.maketrans("\u2018\u2019\u201c\u201d", "''\"\""))
