"""How large and how deep a user's data may be. docs/tasks.md states the same figures."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redraft.core.errors import InputError

MAX_FILE_BYTES = 200 * 2**20
MAX_TASK_BYTES = 2**20
MAX_VARIANT_BYTES = 20 * 2**20
MAX_ROW_CHARACTERS = 10_000_000
MAX_FIELD_CHARACTERS = 100_000
MAX_DEPTH = 64
# Python refuses to print a longer number.
MAX_DIGITS = 4300
_TOO_MANY_DIGITS = 10**MAX_DIGITS
# JSON can write one, and UTF-8 can't.
HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def file_too_large(place: object, limit: int = MAX_FILE_BYTES) -> InputError:
    return InputError(f"{place} is over the limit of {limit // 2**20} MB." + " Split it." * (limit == MAX_FILE_BYTES))


def row_too_long(place: str, advice: str = "Shorten it.") -> InputError:
    return InputError(f"{place}: this row is over the limit of {MAX_ROW_CHARACTERS:,} characters. {advice}")


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: this is nested too deeply. The limit is {MAX_DEPTH} levels.")


def number_too_long(place: str) -> InputError:
    return InputError(f"{place}: a number is over the limit of {MAX_DIGITS:,} digits. Put it in quotes, as text.")


def require_within_limits(place: str, value: Any, depth: int = 1) -> None:
    """Refuse parsed data that is nested too deeply, or holds too long a number."""
    if isinstance(value, dict | list | tuple):
        if depth > MAX_DEPTH:
            raise too_deep(place)
        for item in value.values() if isinstance(value, dict) else value:
            require_within_limits(place, item, depth + 1)
    elif isinstance(value, int) and abs(value) >= _TOO_MANY_DIGITS:
        raise number_too_long(place)


@contextmanager
def parser_limits(place: str) -> Iterator[None]:
    """Around a JSON or TOML parser, which may give up on such data before it can be checked."""
    try:
        yield
    except RecursionError:
        raise too_deep(place) from None
    except ValueError as error:
        # A syntax error is a subclass, and the caller's to explain.
        if type(error) is not ValueError:
            raise
        raise number_too_long(place) from None


def parse_json(text: str, place: str) -> Any:
    """`json.loads` within the limits. A syntax error is still a `json.JSONDecodeError`."""
    with parser_limits(place):
        value = json.loads(text)
    require_within_limits(place, value)
    if HALF_CHARACTER.search(json.dumps(value, ensure_ascii=False)):
        raise InputError(f"{place} holds half of a Unicode character, as in \\ud800. Type it again.")
    return value
