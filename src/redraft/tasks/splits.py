"""Train gives examples, dev makes choices, test is only reported. No input is in two of them."""

from collections.abc import Sequence
from typing import NamedTuple

from redraft.core.errors import InputError
from redraft.core.files import digest
from redraft.core.text import as_text
from redraft.core.value import Row


class Splits(NamedTuple):
    train: list[Row]
    dev: list[Row]
    test: list[Row]


def input_key(row: Row, inputs: Sequence[str]) -> str:
    """Rows that differ only in case or spacing are the same input."""
    return digest([" ".join(as_text(row[name]).casefold().split()) for name in inputs])


def split(rows: list[Row], inputs: Sequence[str], seed: int) -> Splits:
    """Thirds, by a hash of the input: the file's order doesn't matter, and duplicates stay together."""
    keys = [input_key(row, inputs) for row in rows]
    order = sorted(set(keys), key=lambda key: digest([seed, key]))
    third = {key: 3 * position // len(order) for position, key in enumerate(order)}
    return Splits(*([row for row, key in zip(rows, keys, strict=True) if third[key] == n] for n in range(3)))


def require_disjoint(splits: dict[str, list[Row]], inputs: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name, rows in splits.items():
        for number, row in enumerate(rows, 1):
            first = seen.setdefault(input_key(row, inputs), name)
            if first != name:
                raise InputError(
                    f"row {number} of {name} is also in {first}: {as_text(row[inputs[0]])[:80]!r}. "
                    "A score on rows that were tuned on means nothing; remove it from one of them."
                )
