"""Which columns would give the label away, judged by their names and their values."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

from redraft.tasks.columns import plain

LABEL_NAMES = (
    *("label", "answer", "target", "expected", "reference", "gold", "groundtruth", "expectedresponse"),
    *("output", "solution", "summary", "reply"),
)
WORKING_NAMES = ("equation", "formula", "rationale", "reasoning", "explanation")
# An answer is often to be found in such a column, which is the point of the task.
SOURCE_NAMES = (
    *("article", "body", "choices", "context", "contexts", "document", "documents", "email", "input", "options"),
    *("paragraph", "passage", "passages", "prompt", "question", "sentence", "source", "text"),
)
MOST_ROWS = 0.5
_WORD = re.compile(r"\d[\d,]*(?:\.\d+)?|[^\W\d]+")
_ARITHMETIC = re.compile(r"[\s(]*\d[\d\s.,()]*[-+*/\u00d7\u00f7^][-+*/\u00d7\u00f7^=%\d\s.,()]+")
# A column's text in one row, and that row's label.
Pair = tuple[str, str]


def is_named(column: str, word: str) -> bool:
    """So "Expected answer" is named "answer", and "target_sentiment" is not named "target"."""
    return plain(column) == word or re.split(r"[\s_-]+", column.casefold())[-1] == word


def leak_by_name(column: str) -> str:
    """Why a column of this name should not be an input, or ""."""
    named = any(is_named(column, word) for word in (*LABEL_NAMES, *WORKING_NAMES))
    return "is named like an answer or its working" if named else ""


def leak_by_value(column: str, pairs: Sequence[Pair]) -> str:
    """Why a column with these values should not be an input, or ""."""
    if not pairs or any(is_named(column, word) for word in SOURCE_NAMES):
        return ""
    if _share(pairs, _holds) - _share(_mismatched(pairs), _holds) > MOST_ROWS:
        return "holds the label"
    if _share(pairs, lambda text, label: _ARITHMETIC.fullmatch(text) and _answer(label)[:1].isdigit()) > MOST_ROWS:
        return "is a formula for the label"
    values, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    if 1 < len(labels) == len(values) == len(set(pairs)) <= len(pairs) / 3:
        return "is the label under other names"
    return ""


def _share(pairs: Sequence[Pair], test: Callable[[str, str], object]) -> float:
    return fmean(bool(test(text, label)) for text, label in pairs) if pairs else 0.0


def _mismatched(pairs: Sequence[Pair]) -> list[Pair]:
    """Each text with the next row's label. A label such as "a" or "no" is in many texts by chance."""
    following = [*pairs[1:], pairs[0]]
    return [(text, other) for (text, label), (_, other) in zip(pairs, following, strict=True) if other != label]


def _holds(text: str, label: str) -> bool:
    answer = _answer(label)
    if answer and not answer.isascii() and " " not in answer:
        return answer in _words(text)  # Perhaps a script without spaces.
    return bool(answer) and f" {answer} " in f" {_words(text)} "


def _answer(label: str) -> str:
    """Without GSM8K's working before it, or a unit in brackets after it."""
    return _words(re.sub(r"\([^()]*\)$", "", label.rpartition("####")[2]))


def _words(text: str) -> str:
    """So that `1,200.0` is `1200`."""
    return " ".join(re.sub(r",|\.0+$", "", word) for word in _WORD.findall(text.casefold()))
