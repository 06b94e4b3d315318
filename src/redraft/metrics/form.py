"""Checks of a text's length and wording."""

import re

from pydantic import NonNegativeInt

from redraft.core.score import Score
from redraft.core.text import words as split_words
from redraft.core.value import Row


def max_words(row: Row, output: str, *, limit: NonNegativeInt) -> Score:
    count = len(split_words(output))
    if count <= limit:
        return Score(1)
    # Under a half, so that no failure looks nearly right, yet shorter is always better.
    return Score(0.5 * limit / count, f"Too long: {count} words. Use at most {limit}.")


def min_words(row: Row, output: str, *, limit: NonNegativeInt) -> Score:
    count = len(split_words(output))
    if count >= limit:
        return Score(1)
    return Score(0.5 * count / limit, f"Too short: {count} words. Use at least {limit}.")


def required_words(row: Row, output: str, *, words: list[str]) -> Score:
    missing = [word for word in words if not _contains(output, word)]
    return Score(1 - len(missing) / len(words), f"Missing: {', '.join(missing)}.") if missing else Score(1)


def forbidden_words(row: Row, output: str, *, words: list[str]) -> Score:
    found = [word for word in words if _contains(output, word)]
    return Score(0, f"Do not use: {', '.join(found)}.") if found else Score(1)


def regex(row: Row, output: str, *, pattern: re.Pattern[str], message: str = "") -> Score:
    if re.search(pattern, output):
        return Score(1)
    return Score(0, message or f"The text must match the pattern {re.compile(pattern).pattern}")


def _contains(text: str, phrase: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.I) is not None
