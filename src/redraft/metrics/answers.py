"""Metrics that compare an answer with the label. Their feedback never gives the label away."""

import json
import math
import re
import string
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from redraft.core.errors import InputError
from redraft.core.score import Score
from redraft.core.text import as_text, python_in, straight
from redraft.core.value import Row
from redraft.metrics.form import json_in
from redraft.sandbox.run import run_python

_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?")
# With no digit after it: 3/4, 1 3/4 or \frac{3}{4}, but not the end of the date 1/3/4.
_LAST_FRACTION = re.compile(r"(?<![\w.,/)])(-?)(?:(\d{1,9}) )?(\d{1,9})/([1-9]\d{0,8})\D*\Z")


def exact_match(row: Row, output: str, *, label: str) -> Score:
    """Equal but for case, spacing, enclosing quotes and a closing full stop. Of a list of labels, any will do."""
    answers = [row[label], *(row[label] if isinstance(row[label], list) else ())]
    if normal_text(output) in (normal_text(as_text(answer)) for answer in answers):
        return Score(1)
    return Score(0, "The answer is not right. Think again, and give the answer alone.")


def numeric_match(row: Row, output: str, *, label: str) -> Score:
    """The last number in the output against the last in the label."""
    expected, given = last_number(as_text(row[label])), last_number(output)
    if expected is None:
        raise _bad_label(row, label, "holds no number")
    if given is None:
        return Score(0, "There is no final number. End with the answer as a number.")
    if math.isclose(given, expected, rel_tol=1e-9, abs_tol=1e-3):
        return Score(1)
    return Score(0, f"The final answer {given:g} is wrong. Read the question again and redo each step.")


def program_answer(row: Row, output: str, *, label: str) -> Score:
    """Runs the output, and matches the last number that it prints."""
    run = run_python(python_in(output))
    if run.fault or last_number(run.stdout) is None:
        return Score(0, run.fault or "The program printed no number. End it by printing the answer.")
    return numeric_match(row, run.stdout, label=label)


def token_f1(row: Row, output: str, *, label: str) -> Score:
    """SQuAD's measure, which ignores case, punctuation and articles. A list of labels scores by the nearest."""
    given = _tokens(output)

    def against(answer: Any) -> Score:
        expected = _tokens(as_text(answer))
        if given == expected:
            return Score(1)
        shared = (given & expected).total()
        faults = ["Part of the answer is missing."] * (shared < expected.total())
        faults += ["It has words that the answer does not need."] * (shared < given.total())
        feedback = " ".join(faults) if shared else "The answer is not right. Think again, and give the answer alone."
        return Score(2 * shared / (given.total() + expected.total()), feedback)

    answers = row[label] if isinstance(row[label], list) else [row[label]]
    return max(map(against, answers), key=lambda score: score.value)


def field_match(row: Row, output: str, *, label: str) -> Score:
    """The share of a JSON label's fields that the output has right."""
    expected = _json_or_none(row[label]) if isinstance(row[label], str) else row[label]
    if not isinstance(expected, dict) or not expected:
        raise _bad_label(row, label, "is no JSON object")
    given = _json_or_none(output)
    if not isinstance(given, dict):
        return Score(0, "Reply with a JSON object.")
    parts = {name: float(name in given and _normal(given[name]) == _normal(expected[name])) for name in expected}
    wrong = [name for name, right in parts.items() if not right]
    feedback = f"Wrong: {', '.join(wrong)}. Read the input again." if wrong else ""
    return Score(1 - len(wrong) / len(parts), feedback, parts)


def normal_text(text: str) -> str:
    return " ".join(straight(text).casefold().split()).rstrip(".!").strip("\"'`*").rstrip(".!")


def numbers_in(text: str) -> list[float]:
    return [float(re.sub("[,$]", "", number)) for number in _NUMBER.findall(text.replace("\N{MINUS SIGN}", "-"))]


def last_number(text: str) -> float | None:
    plain = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text.replace("\N{MINUS SIGN}", "-"))
    if fraction := _LAST_FRACTION.search(plain):
        sign, whole, above, below = fraction.groups("0")
        return float(f"{sign}1") * (int(whole) + int(above) / int(below))
    return next(reversed(numbers_in(text)), None)


def printed_number(output: str) -> float | None:
    run = run_python(python_in(output))
    return None if run.fault else last_number(run.stdout)


def normal_json(output: str) -> str | None:
    try:
        return json.dumps(_normal(json_in(output)), sort_keys=True)
    except ValueError:
        return None


def _bad_label(row: Row, label: str, fault: str) -> InputError:
    known_by = next((f" where {name} is {as_text(value)[:60]!r}" for name, value in row.items() if name != label), "")
    return InputError(f"the label {as_text(row[label])[:60]!r} {fault}. Mend {label!r} in the row{known_by}.")


def _json_or_none(text: str) -> Any:
    try:
        return json_in(text)
    except ValueError:
        return None


def _normal(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _normal(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_normal(part) for part in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return normal_text(value) if isinstance(value, str) else json.dumps(value)


def _tokens(text: str) -> Counter[str]:
    words = straight(text).casefold().translate(str.maketrans("", "", string.punctuation)).split()
    return Counter([word for word in words if word not in ("a", "an", "the")] or words)


# How to tell, without the label, that two outputs give the same answer. `None` is no answer.
SAME_ANSWER: dict[str, Callable[[str], Hashable | None]] = {
    "exact_match": normal_text,
    "numeric_match": last_number,
    "program_answer": printed_number,
    "field_match": normal_json,
}
