"""Cleaning up transcribed speech: the output keeps the speaker's words, less what they took back."""

import re
from collections import Counter

from redraft.core.score import Score
from redraft.core.text import as_text, straight
from redraft.core.value import Row
from redraft.core.words import words

# Punctuation, but not within a word or a number: "it's", "3.5" and "9:30" stay whole.
_PUNCTUATION = re.compile(
    r"(?<!\w)['.:]|['.:](?!\w)|[!\"(),;?\[\]*`/\u2010-\u2015\u2026\u3001\u3002\uff01\uff0c\uff1f-]"
)


def _unless(word: str, *, after: str, before: str) -> str:
    """A pattern for a word that marks a correction, except between the neighbours that give it its plain sense."""
    return "".join(rf"(?<!{left} )" for left in after.split()) + rf"{word}(?! (?:{'|'.join(before.split())})\b)"


_CORRECTIONS = re.compile(
    r"\b(?:{})\b".format(
        "|".join(
            [
                r"u+h+|u+m+|e+r+m|(?-i:[Ee]r)|hm+|oops|whoops",
                r"i meant?(?: to say)?|i should say|(?:scratch|strike) that|never ?mind|my (?:bad|mistake)|excuse me",
                r"(?:or|no,?) (?:rather|actually|better yet|make that|wait|sorry|no)|hang on(?! to\b)",
                r"(?<=, )(?:actually|make that|rather(?! than\b))",
                _unless(
                    "no",
                    after=r"\bis \bare \bwas \bwere \bbe 's \bhas \bhave \bhad 've \bgot \bwith \bsay \bsaid",
                    before="longer one more less fewer later earlier matter other need",
                ),
                _unless("sorry", after=r"\bam 'm \bis \bare 're \bso \bsay", before="for about that"),
                _unless("wait", after=r"\bto \bplease \bcan 't 'll \bwill \bthe \ba", before="for until till times?"),
            ]
        )
    ),
    re.I,
)


def same_words(row: Row, output: str, *, label: str) -> Score:
    """The label's words in the label's order, whatever their case and punctuation."""
    expected, given = _words(as_text(row[label])), _words(output)
    if given == expected:
        return Score(1)
    faults = []
    if Counter(given) - Counter(expected):
        faults.append("It has words that should go.")
    if Counter(expected) - Counter(given):
        faults.append("It lacks words that should stay.")
    return Score(0, " ".join(faults) or "The words are right, but in the wrong order.")


def no_new_words(row: Row, output: str, *, column: str) -> Score:
    """Every word is one of the input's. They may move, as a correction takes the place of what it corrects."""
    source, given = set(_words(as_text(row[column]))), _words(output)
    if not given:
        return Score(0, "There are no words.")
    new = [word for word in given if word not in source]
    if not new:
        return Score(1)
    listed = ", ".join(dict.fromkeys(new))
    return Score(0.5 * (1 - len(new) / len(given)), f"Not in the original: {listed}. Use only its own words.")


def no_corrections(row: Row, output: str) -> Score:
    """No English filler ("um") or phrase that takes words back ("no wait", "I mean") is left."""
    left = [match[0] for match in _CORRECTIONS.finditer(" ".join(straight(output).split()))]
    if not left:
        return Score(1)
    listed = ", ".join(f'"{phrase}"' for phrase in dict.fromkeys(left))
    advice = "Remove it. Where it corrects earlier words, put what follows it in their place."
    return Score(0.5 / (1 + len(left)), f"Still there: {listed}. {advice}")


def _words(text: str) -> list[str]:
    return words(_PUNCTUATION.sub(" ", straight(text).casefold()))
