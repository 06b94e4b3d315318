"""Train gives examples, dev makes choices, test is only reported. No input or group is in two of them."""

from collections.abc import Sequence
from typing import NamedTuple

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest
from redraft.core.text import as_text
from redraft.core.value import Row


class Splits(NamedTuple):
    train: list[Row]
    dev: list[Row]
    test: list[Row]


def input_key(row: Row, inputs: Sequence[str]) -> str:
    """Rows that differ only in case or spacing are the same input."""
    return digest([folded(row[name]) for name in inputs])


def group_of(row: Row, column: str | None) -> str | None:
    """The row's group. With a blank in the column, it is in none."""
    value = row.get(column) if column else None
    return None if value is None or value != value else folded(value) or None  # pandas writes a blank as NaN.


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
    """Thirds of the units, by a hash: the file's order doesn't matter, and related rows stay together."""
    _require_column(rows, group)
    units = units_of(rows, inputs, group)
    order = sorted(set(units), key=lambda unit: digest([seed, unit]))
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
                    "A score on rows that were tuned on means nothing; remove it from one of them."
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
    """As text, without regard to case or spacing."""
    return " ".join(as_text(value).casefold().split())
