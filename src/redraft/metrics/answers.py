"""Metrics that compare an answer with the label. Their feedback never gives the label away."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from redraft.core.code_blocks import python_in
from redraft.core.errors import InputError
from redraft.core.replies import json_in
from redraft.core.score import Score
from redraft.core.text import as_text, plain
from redraft.core.value import Row
from redraft.core.words import as_typed, tokens
from redraft.metrics.numbers import SECOND_THOUGHTS, expected_numbers, final_numbers, last_number, same_number
from redraft.sandbox.run import run_python

_WRONG = "The answer is not right. Think again, and give the answer alone."
_ANSWER_WORDS = "answer|label|output|result|antwort|réponse|respuesta|resposta|risposta|ответ|答案|回答|答え|答|정답"
_ENCLOSED = re.compile(
    r"\\boxed\{(?:\\text\{([^{}]*)\}|([^{}]*))\}|<answer>([^<]*)</answer>|\A\s*```\w*\n([^`]*)```\s*\Z"
)
_EXPLANATION = re.compile(
    r"(?<=\S)(?:\.\s|\n)[\s#*]{0,8}"
    r"(?:(?:explanation|reason|reasoning|rationale|confidence|note|source)\**:|(?:it|this|that|because)\b)",
    re.I,
)
_CHOICE = re.compile(r"\(?([a-z])\)")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_STOPS, _QUOTES = ".!。।\u06d4 ", "\"'`*«»„「」『』¡ "


def exact_match(row: Row, output: str, *, label: str) -> Score:
    """Score 1 if the output's answer is the label, or any of a list of accepted answers.

    Case, spacing, quotes, a final full stop and a leading "Answer:" are ignored, and JSON is compared by its value.
    """
    answers = [row[label], *(row[label] if isinstance(row[label], list) else ())]
    given = {normal_text(output), normal_text(_marked(output, label)), normal_answer(output, label)}
    if any(normal_text(as_text(answer)) in given or _is_same_value(answer, output, given) for answer in answers):
        return Score(1)
    return Score(0, _WRONG)


def numeric_match(row: Row, output: str, *, label: str) -> Score:
    """The output's final number against the label's."""
    expected, given = expected_numbers(as_text(row[label])), final_numbers(output)
    if not expected:
        raise bad_label(row, label, "holds no number")
    if not given:
        return Score(0, "There is no final number. End with the answer as a number.")
    given = given[-len(expected) :]
    if len(given) == len(expected) and all(map(same_number, given, expected)):
        return Score(1)
    shown = ", ".join(number.text for number in given)
    return Score(0, f"The final answer {shown} is wrong. Read the question again and redo each step.")


def program_answer(row: Row, output: str, *, label: str) -> Score:
    """Runs the output, and matches the last number that it prints."""
    run = run_python(python_in(output))
    if run.fault or last_number(run.stdout) is None:
        return Score(0, run.fault or "The program printed no number. End it by printing the answer.")
    return numeric_match(row, run.stdout, label=label)


def token_f1(row: Row, output: str, *, label: str) -> Score:
    """Score the F1 of the words, as SQuAD does, but with signs and symbols. Of a list of answers, the best counts."""

    def against(answer: Any, given: Counter[str]) -> Score:
        expected = _tokens(as_text(answer))
        if given == expected:
            return Score(1)
        shared = (given & expected).total()
        faults = ["Part of the answer is missing."] * (shared < expected.total())
        faults += ["It has words that the answer does not need."] * (shared < given.total())
        feedback = " ".join(faults) if shared else _WRONG
        return Score(2 * shared / (given.total() + expected.total()), feedback)

    # SQuAD 2 gives a question that has no answer an empty list.
    answers = (row[label] or [""]) if isinstance(row[label], list) else [row[label]]
    readings = [_tokens(output), _tokens(normal_answer(output, label))]
    return max((against(answer, given) for answer in answers for given in readings), key=lambda score: score.value)


def normal_text(text: str) -> str:
    """Without case, extra spaces, enclosing quotes and a closing stop, unless those are all that there is."""
    text = " ".join(as_typed(unicodedata.normalize("NFC", text).translate(_FULL_WIDTH)).casefold().split())
    return text.rstrip(_STOPS).strip(_QUOTES).rstrip(_STOPS) or text


def normal_answer(output: str, name: str = "answer") -> str:
    """`normal_text` of what the output marks as its answer, if it marks one. `name` may stand for "Answer"."""
    answer = _marked(output, name)
    explanation = _EXPLANATION.search(answer)
    if answer != output and explanation and not SECOND_THOUGHTS.search(answer, explanation.start()):
        answer = answer[: explanation.start()]
    answer = normal_text(answer)
    return choice[1] if (choice := _CHOICE.fullmatch(answer)) else answer


def _marked(output: str, name: str) -> str:
    if enclosed := _ENCLOSED.findall(output):
        return "".join(enclosed[-1])
    names = f"{_ANSWER_WORDS}|{re.escape(name).replace('_', '[_ ]')}"
    if record := re.fullmatch(rf'\s*\{{\s*"(?:{names})": ?"([^"\\]*)"\s*\}}\s*', output, re.I):
        return record[1]
    mark = rf"(?:^|[.!?。] ?|\b(?:so|therefore|thus),? )[#* ]{{0,6}}(?:the |my )?(?:final |correct )?(?:{names})"
    marks = list(re.finditer(rf"{mark}\*{{0,2}}(?: ?[:\uff1a]| - | is\b:?|[是は]:?)", output, re.I | re.M))
    return re.sub(r"です。?\s*\Z", "", output[marks[-1].end() :]) if marks else output


def final_number(output: str) -> Hashable | None:
    """The answer in a form that a vote can count."""
    numbers = final_numbers(output)
    if not numbers:
        return None
    return numbers[-1].time_of_day if any(numbers[-1].clock[1:]) else float(numbers[-1].amount)


def printed_number(output: str) -> Hashable | None:
    run = run_python(python_in(output))
    return None if run.fault else final_number(run.stdout)


def normal_json(output: str) -> str | None:
    try:
        return json.dumps(_normal(json_in(output)), sort_keys=True)
    except ValueError:
        return None


def bad_label(row: Row, label: str, fault: str) -> InputError:
    known_by = next((f" where {name} is {as_text(value)[:60]!r}" for name, value in row.items() if name != label), "")
    return InputError(f"the label {as_text(row[label])[:60]!r} {fault}. Fix {label!r} in the row{known_by}.")


def json_or_none(text: str, schema: dict[str, Any] | None = None) -> Any:
    try:
        return json_in(text, schema)
    except ValueError:
        return None


def _is_same_value(label: Any, output: str, answers: Iterable[str]) -> bool:
    """Whether the label is a number, a list or a record, perhaps held as JSON text, and the output is its equal."""
    expected = plain(label)
    if isinstance(expected, str) and expected.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            expected = json.loads(expected)
    if isinstance(expected, dict | list):
        return bool(_normal(expected) == _normal(json_or_none(output)))
    return type(expected) in (int, float) and as_number(expected) in map(as_number, answers)


def as_number(value: Any) -> Decimal | None:
    """Return a number, or text that is nothing but a number, as an exact decimal. Anything else gives `None`."""
    with suppress(ArithmeticError):
        if (number := Decimal(str(value))).is_finite():
            return number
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
    words = tokens(text) or text.split()
    # A last word is no article, as in "vitamin A".
    return Counter([word for word in words[:-1] if word not in ("a", "an", "the")] + words[-1:])


# How to tell, without the label, that two outputs give the same answer. `None` is no answer.
SAME_ANSWER: dict[str, Callable[[str], Hashable | None]] = {
    "exact_match": normal_answer,
    "numeric_match": final_number,
    "program_answer": printed_number,
    "field_match": normal_json,
}
