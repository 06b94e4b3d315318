"""Metrics that compare an answer with the label. Their feedback never gives the label away."""

import math
import re
from collections.abc import Callable, Hashable

from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.value import Row

_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?")


def exact_match(row: Row, output: str, *, label: str) -> Score:
    """Equal but for case, spacing, enclosing quotes and a closing full stop."""
    if normal_text(output) == normal_text(as_text(row[label])):
        return Score(1)
    return Score(0, "The answer is not right. Think again, and give the answer alone.")


def numeric_match(row: Row, output: str, *, label: str) -> Score:
    """The last number in the output against the last in the label."""
    expected, given = last_number(as_text(row[label])), last_number(output)
    if expected is None:
        raise ValueError(f"the label {row[label]!r} holds no number")
    if given is None:
        return Score(0, "There is no final number. End with the answer as a number.")
    if math.isclose(given, expected, rel_tol=1e-9, abs_tol=1e-3):
        return Score(1)
    return Score(0, f"The final answer {given:g} is wrong. Read the question again and redo each step.")


def normal_text(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".!").strip("\"'`*").rstrip(".!")


def numbers_in(text: str) -> list[float]:
    return [float(re.sub("[,$]", "", number)) for number in _NUMBER.findall(text.replace("\N{MINUS SIGN}", "-"))]


def last_number(text: str) -> float | None:
    return next(reversed(numbers_in(text)), None)


# How to tell, without the label, that two outputs give the same answer.
SAME_ANSWER: dict[str, Callable[[str], Hashable | None]] = {"exact_match": normal_text, "numeric_match": last_number}
