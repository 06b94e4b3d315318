"""JSON for the values in a row that are not JSON themselves."""

from typing import Any

from pydantic import BaseModel

from redraft.core.text import plain
from redraft.core.value import Value


def row_json(value: Any) -> Any:
    """The `default` for `json.dumps` in a digest. Stored digests hold the `str` of a path, a date or a `Value`.

    For the rest, `str` would shorten an image in a history, order a set by chance, or give an address.
    """
    lossy = isinstance(value, BaseModel | set | frozenset) and not isinstance(value, Value)
    bare = str(value) == object.__repr__(value)
    return plain(value) if lossy or bare or hasattr(value, "dtype") else str(value)
