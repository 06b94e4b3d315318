"""A text as tokens that remember their place in it."""

import unicodedata
from typing import NamedTuple

import regex

from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.core.words import UNSPACED, as_typed

# Korean joins particles to its words, so it is read by character, like the scripts that have no spaces.
_BY_CHARACTER = rf"{UNSPACED}\p{{Hangul}}"
_WORD = rf"(?:[^\W_{_BY_CHARACTER}]|(?<=\d)[.,:](?=\d))+|(?=[\p{{L}}\p{{N}}\p{{S}}])\X"
_WORDS, _WORDS_AND_MARKS = regex.compile(_WORD), regex.compile(rf"{_WORD}|\S")
_RUN = regex.compile(r"(.)\1+")


class Token(NamedTuple):
    word: str  # In lower case.
    shape: str  # Its runs of Unicode categories, such as "ul" for "Paris".
    before: str  # The spaces and skipped punctuation before it.
    start: int
    end: int


EDGE = Token("", "", "", 0, 0)


def tokenize(text: str, *, marks: bool = False) -> list[Token]:
    """Return the words and symbols of the text, and with `marks` its punctuation too."""
    found: list[Token] = []
    for match in (_WORDS_AND_MARKS if marks else _WORDS).finditer(text):
        word = match[0] if match[0].isascii() else unicodedata.normalize("NFKC", as_typed(match[0]))
        shape = _RUN.sub(r"\1", "".join(unicodedata.category(character)[1] for character in match[0]))
        found.append(Token(word.casefold(), shape, text[found[-1].end if found else 0 : match.start()], *match.span()))
    return found


def words_of(text: str, *, marks: bool = False) -> list[str]:
    return [token.word for token in tokenize(text, marks=marks)]


def places(phrase: str, tokens: list[Token]) -> list[tuple[int, int]]:
    """Return the start and end of each run of the tokens (with marks) that spells the phrase."""
    wanted, words = words_of(phrase, marks=True), [token.word for token in tokens]
    return [(at, at + len(wanted)) for at in range(len(words)) if wanted and words[at : at + len(wanted)] == wanted]


def text_of(inputs: Row, columns: tuple[str, ...]) -> str:
    return "\n".join(as_text(inputs[column]) for column in columns if inputs.get(column) is not None)
