"""`field_match`: compares a record or a list with its label, field by field and item by item."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, NonNegativeFloat, RootModel

from redraft.core.score import Score
from redraft.core.text import plain
from redraft.core.value import Row
from redraft.metrics.answers import as_number, bad_label, json_or_none, normal_text
from redraft.metrics.form import MOST_FAULTS

ALL_RIGHT = "all fields right"
# A value's own score, and the scores of the fields inside it by their paths, such as "items.price".
Match = tuple[float, dict[str, float]]


def _dotted(table: Any) -> Any:
    """TOML reads `items.price = 1` as a table in a table."""
    if not isinstance(table, dict):
        return table
    flat: Row = {}
    for name, value in table.items():
        flat |= {f"{name}.{k}": v for k, v in _dotted(value).items()} if isinstance(value, dict) else {name: value}
    return flat


ByField = Annotated[dict[str, NonNegativeFloat] | None, BeforeValidator(_dotted)]


def field_match(
    row: Row,
    output: str,
    *,
    label: str,
    tolerance: ByField = None,
    weights: ByField = None,
    ordered: bool | list[str] = False,
    penalize_extra: bool = False,
) -> Score:
    """Score a record by the weighted mean of its label's fields, and a list by the F1 of its best-matched items.

    The options name fields by their paths. A tuple in the label is compared by position.
    """
    expected = json_or_none(row[label]) if isinstance(row[label], str) else comparable(row[label])
    if isinstance(expected, dict):
        given = json_or_none(output, {"properties": expected})
        if not isinstance(given, dict):
            return Score(0, "Reply with a JSON object.")
    elif isinstance(expected, list | tuple):
        given = json_or_none(output, {"type": "array"})
        if not isinstance(given, list):
            given = [item.lstrip("-* ") for line in output.splitlines() for item in line.split(",") if item.strip()]
    else:
        raise bad_label(row, label, "is no JSON object or list")
    value, parts = _Comparison(tolerance or {}, weights or {}, ordered, penalize_extra).match("", expected, given)
    if value == 1:
        return Score(1, parts={**parts, ALL_RIGHT: 1})
    wrong = [path for path, score in parts.items() if score < 1 and (weights or {}).get(path) != 0]
    faults = [
        f"Wrong: {', '.join(wrong) or 'some of the items'}.",
        *list(_miscounts("", expected, given))[:MOST_FAULTS],
    ]
    return Score(value, " ".join([*faults, "Read the input again."]), {**parts, ALL_RIGHT: 0})


def comparable(value: Any) -> Any:
    """Return a value in JSON's types, with equal values written alike. Tuples stay, since their order counts."""
    if isinstance(value, RootModel):
        return comparable(value.root)
    if isinstance(value, BaseModel):
        aliases = {name: field.validation_alias for name, field in type(value).model_fields.items()}
        value = {alias if isinstance(alias := aliases.get(name), str) else name: part for name, part in value}
    if isinstance(value, dict):
        return {str(plain(name)): comparable(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(comparable, value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, float) and math.isnan(value):  # pandas' empty cell.
        return None
    return f"{value.normalize():f}" if isinstance(value, Decimal) else plain(value)


@dataclass(frozen=True)
class _Comparison:
    tolerance: dict[str, float]
    weights: dict[str, float]
    ordered: bool | list[str]
    penalize_extra: bool

    def match(self, path: str, expected: Any, given: Any) -> Match:
        if _is_empty(expected) and _is_empty(given):
            return 1.0, {}
        if isinstance(expected, dict):
            value, parts = self._records(path, expected, given if isinstance(given, dict) else {})
            return (value, parts) if isinstance(given, dict) else (0.0, dict.fromkeys(parts, 0.0))
        if isinstance(expected, list | tuple):
            return self._lists(path, expected, given if isinstance(given, list) else [given] * (given is not None))
        return float(self._is_equal(path, expected, given)), {}

    def _records(self, path: str, expected: Row, given: Row) -> Match:
        """A field that is left out counts as null."""
        names = dict(expected)
        if self.penalize_extra or not expected:
            names |= {name: None for name, value in given.items() if name not in names and not _is_empty(value)}
        parts, earned, total = dict[str, float](), 0.0, 0.0
        for name, wanted in names.items():
            inner = f"{path}.{name}" if path else name
            value, inside = self.match(inner, wanted, given.get(name))
            parts |= {inner: value, **inside}
            earned += self.weights.get(inner, 1) * value
            total += self.weights.get(inner, 1)
        return earned / total if total else 1.0, parts

    def _lists(self, path: str, expected: list[Any] | tuple[Any, ...], given: list[Any]) -> Match:
        from scipy.optimize import linear_sum_assignment  # It takes a while to import.

        table = [[self.match(path, wanted, item) for item in given] for wanted in expected]
        scores = [[value for value, _ in line] for line in table]
        if isinstance(expected, tuple) or not (expected and given):
            pairs = [(n, n) for n in range(min(len(expected), len(given)))]
        elif self.ordered is True or path in (self.ordered or ()):
            pairs = _best_pairs_in_order(scores)
        else:
            pairs = list(zip(*linear_sum_assignment(scores, maximize=True), strict=True))
        matches, unpaired = [table[i][j] for i, j in pairs], len(expected) + len(given) - 2 * len(pairs)

        def f1(values: list[float]) -> float:
            return 2 * sum(values) / (2 * len(values) + unpaired) if values else 0.0

        # With nothing to match, the label's items still say which fields were missed.
        found = [parts for _, parts in matches or [self.match(path, wanted, None) for wanted in expected]]
        names = dict.fromkeys(name for parts in found for name in parts)
        fields = {name: f1([parts[name] for parts in found if name in parts]) for name in names}
        return f1([value for value, _ in matches]), fields

    def _is_equal(self, path: str, expected: Any, given: Any) -> bool:
        # Two texts are numbers only under a tolerance, since the code "007" is not "7".
        if path in self.tolerance or not (isinstance(expected, str) and isinstance(given, str)):
            one, other = as_number(expected), as_number(given)
            if one is not None and other is not None:
                margin = Decimal(str(self.tolerance.get(path, 0)))
                return one - margin <= other <= one + margin
        return None not in (expected, given) and normal_text(str(expected)) == normal_text(str(given))


def _best_pairs_in_order(scores: list[list[float]]) -> list[tuple[int, int]]:
    """Return the pairs of positions with the highest total score that keep both lists in their order."""
    best: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])] * (len(scores[0]) + 1)
    for i, line in enumerate(scores):
        above, best = best, best[:1]
        for j, score in enumerate(line):
            paired = above[j][0] + score, [*above[j][1], (i, j)]
            best.append(max(paired, above[j + 1], best[j], key=lambda option: option[0]))
    return best[-1][1]


def _miscounts(path: str, expected: Any, given: Any) -> Iterator[str]:
    """Say which lists have too many or too few items, without giving the label away."""
    if isinstance(expected, dict) and isinstance(given, dict):
        for name in expected:
            yield from _miscounts(f"{path}.{name}" if path else name, expected[name], given.get(name))
    elif isinstance(expected, list | tuple) and isinstance(given, list) and len(given) != len(expected):
        yield f"{path or 'The list'} has too {'many' if len(given) > len(expected) else 'few'} items."


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)
