"""The train, dev and test splits. Rows with the same input, or in the same group, always share a split."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import regex

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest
from redraft.core.text import as_text
from redraft.core.value import Row

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# Spanish opens a question with a mark too. The closing marks are searched for from the end of the text.
_OPENING_MARKS = "\u00bf\u00a1"
_CLOSING_MARKS = regex.compile(r"(?r)[\p{Terminal_Punctuation} ]+\Z")


class Splits(NamedTuple):
    train: list[Row]
    dev: list[Row]
    test: list[Row]


def input_key(row: Row, inputs: Sequence[str]) -> str:
    """A hash that is equal for rows whose inputs are the same text, as `folded` compares it."""
    return digest([folded(row[name]) for name in inputs])


def order_key(row: Row, inputs: Sequence[str]) -> str:
    """The hash that orders rows into splits. If it changed, stored variants would be tested on their train rows."""
    return digest([_without_case_or_spacing(row[name]) for name in inputs])


def group_of(row: Row, column: str | None) -> str | None:
    """The row's group. With a blank in the column, it is in none."""
    value = row.get(column) if column else None
    is_missing = value is None or value != value  # pandas writes a blank as NaN.
    return None if is_missing else unicodedata.normalize("NFC", _without_case_or_spacing(value)) or None


def linked(keys: Sequence[str], groups: Sequence[str | None]) -> list[str]:
    """Each row's unit, given its input's key and its group. A unit is named by the least key in it."""
    if not any(groups):
        return list(keys)
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and most tasks have no groups.

    joined, first = DisjointSet(keys), dict(zip(groups, keys, strict=True))
    for key, group in zip(keys, groups, strict=True):
        if group:
            joined.merge(key, first[group])
    names = {joined[next(iter(unit))]: min(unit) for unit in joined.subsets()}
    return [names[joined[key]] for key in keys]


def units_of(rows: Sequence[Row], inputs: Sequence[str], group: str | None = None) -> list[str]:
    """Each row's unit: rows with equal inputs, or the same value in the column `group`, share one."""
    return linked([input_key(row, inputs) for row in rows], [group_of(row, group) for row in rows])


def split(rows: list[Row], inputs: Sequence[str], seed: int, group: str | None = None) -> Splits:
    """Split the units in thirds by a hash, so the file's order doesn't matter and related rows stay together."""
    _require_column(rows, group)
    units, hashes = units_of(rows, inputs, group), [order_key(row, inputs) for row in rows]
    least_hash = dict(sorted(zip(units, hashes, strict=True), reverse=True))
    order = sorted(least_hash, key=lambda unit: digest([seed, least_hash[unit]]))
    if group and len(order) < len(Splits._fields):
        raise InputError(f"the column {group!r} joins the rows into {len(order)}, too few groups for three splits.")
    third = {unit: 3 * position // len(order) for position, unit in enumerate(order)}
    return Splits(*([row for row, unit in zip(rows, units, strict=True) if third[unit] == n] for n in range(3)))


def require_disjoint(splits: dict[str, list[Row]], inputs: Sequence[str], group: str | None = None) -> None:
    _require_column([row for rows in splits.values() for row in rows], group)
    seen: dict[str, str] = {}
    seen_groups: dict[str, str] = {}
    for name, rows in splits.items():
        for number, row in enumerate(rows, 1):
            if (first := seen.setdefault(input_key(row, inputs), name)) != name:
                raise InputError(
                    f"row {number} of {name} is also in {first}: {as_text(row[inputs[0]])[:80]!r}. "
                    "Case, spacing and closing punctuation don't make an input new. Remove it from one of them."
                )
            if (own := group_of(row, group)) and (first := seen_groups.setdefault(own, name)) != name:
                raise InputError(
                    f"row {number} of {name} has the {group} {own[:80]!r}, which is also in {first}. "
                    "Move each group into one split."
                )


def _require_column(rows: Sequence[Row], group: str | None) -> None:
    if group and rows and not any(group in row for row in rows):
        raise InputError(f"group: {unknown_name('column', group, map(str, rows[0]))}")


def folded(value: object) -> str:
    """Return the value as text without regard to case, spacing, Unicode form, or the punctuation that closes it."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", as_text(value))).translate(_STRAIGHT_QUOTES)
    text = _without_case_or_spacing(text)
    closing = _CLOSING_MARKS.match(text)
    return text[: closing.start() if closing else None].lstrip(_OPENING_MARKS) or text


def _without_case_or_spacing(value: object) -> str:
    return " ".join(as_text(value).casefold().split())
