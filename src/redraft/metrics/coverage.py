"""Concept coverage: the share of the concepts that a text puts to use, in any inflection."""

import re
from dataclasses import dataclass, field
from typing import Any

import regex
from pydantic import PositiveInt

from redraft.core.score import Score
from redraft.core.value import Row
from redraft.core.words import UNSPACED
from redraft.metrics import form
from redraft.metrics.lexicon import lemmas

# Concepts with only glue between them are a list, and not a use, from this many commas or this many concepts.
# Shorter runs are often real: "the boat lifts the bathtub, filling it".
LIST_SEPARATORS = 3
LIST_LENGTH = 6
SHORTEST_SENTENCE = 3

_SEPARATORS = frozenset([*",;/|&+", "and", "or", "nor", "plus", "then"])
_ARTICLES = frozenset(["a", "an", "the", "some", "his", "her", "their", "its", "my", "our", "your", "s"])
_SENTENCE_END = re.compile(r"[.!?\n。\uff01\uff1f]+")
# In a script without spaces, each character is a token.
_TOKEN = regex.compile(rf"(?=\w)[{UNSPACED}]|[^\W\d_{UNSPACED}]+|[,;/|&+]")
_ADDED_SPACE = regex.compile(rf"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])")
_TALK_ABOUT_WORDS = re.compile(
    r"\b(?:missing|used|concepts?|words?|feedback)[ *]*:.*"
    r"|(?:(?<=word )|(?<=words )|(?<=concept )|(?<=concepts ))(?:(?:,|and| )*[\"'\u201c]\w+[,.]?[\"'\u201d])+",
    re.I,
)
# A refiner may answer its feedback where it should follow it: "The bank was missed, but the rest is correct."
_TALK_ABOUT_THE_TASK = re.compile(
    r"\b(?:concepts?|feedback|(?:the|this|my|your|a) (?:\w+ )?(?:answer|draft|sentence)|missing words?"
    r"|(?:is|are|was|were|been) (?:not |now |also )?(?:missing|missed|mentioned|included|omitted|left out))\b",
    re.I,
)
# "The road was the road" fits any word, and a tuned prompt learns that. "The board was a board game" is a use.
_TAUTOLOGY = re.compile(
    r"\b(\w+)(?:,? (?:is|was|are|were|of|not) (?:(?:not|just|still|also|only) )?(?:the |an? )?\1)+\b"
    r"(?= *(?:[^\w '\u2019-]|$)| (?:and|but|while)\b)",
    re.I,
)


@dataclass
class _Run:
    """Concepts that follow one another, with the number of separated neighbours among them."""

    concepts: set[str] = field(default_factory=set)
    separators: int = 0

    @property
    def is_list(self) -> bool:
        return self.separators >= LIST_SEPARATORS or len(self.concepts) >= LIST_LENGTH


def concept_coverage(row: Row, output: str, *, column: str = "concepts", max_words: PositiveInt = 60) -> Score:
    """Words only listed, talked about or equated with themselves don't count. Too long a text gets under half."""
    concepts = read_concepts(row[column])
    sentences = _SENTENCE_END.split(_TAUTOLOGY.sub("it", _TALK_ABOUT_WORDS.sub(" ", output)))
    runs = [run for sentence in sentences for run in _prose_runs(concepts, sentence)]
    used = {concept for run in runs if not run.is_list for concept in run.concepts}
    missing = [_ADDED_SPACE.sub("", concept) for concept in concepts if concept not in used]
    faults = [f"Missing: {', '.join(missing)}."] if missing else []
    if len({concept for run in _runs(concepts, output) for concept in run.concepts} - used) >= LIST_SEPARATORS:
        faults.append("Use the words in real sentences; a list of them does not count.")
    length = form.max_words(row, output, limit=max_words)
    coverage = len(used) / len(concepts)
    parts = {"coverage": coverage, "within_length": float(length.passed)}
    return Score(coverage * length.value, " ".join([*faults, length.feedback]).strip(), parts)


def read_concepts(value: Any) -> list[str]:
    if isinstance(value, str):
        value = _with_commas(value)
        value = re.split(r"[,;\n]", value) if re.search(r"[,;\n]", value) else value.split()
    concepts = [" ".join(_tokens(str(concept))) for concept in value]
    if not any(concepts):
        raise ValueError("the row has no concepts")
    return list(dict.fromkeys(filter(None, concepts)))


def _prose_runs(concepts: list[str], sentence: str) -> list[_Run]:
    """None for a bullet or a lone word. Concepts and glue alone must be a clause, as "The dog chased a ball" is."""
    tokens, runs = _tokens(sentence), _runs(concepts, sentence)
    if any(not set(_tokens(talk)) & set(concepts) for talk in _TALK_ABOUT_THE_TASK.findall(sentence)):
        return []
    is_clause = bool(_ARTICLES & set(tokens)) and not _SEPARATORS & set(tokens)
    return runs if len(tokens) >= SHORTEST_SENTENCE and (len(runs) > 1 or is_clause) else []


def _runs(concepts: list[str], text: str) -> list[_Run]:
    """Each word that is neither a concept nor glue ends a run."""
    tokens = _tokens(text)
    readings = [lemmas(token) for token in tokens]
    found: dict[int, set[str]] = {}
    for concept in concepts:
        parts = concept.split()
        for start in range(len(tokens) - len(parts) + 1):
            if all(part in readings[start + offset] for offset, part in enumerate(parts)):
                for position in range(start, start + len(parts)):
                    found.setdefault(position, set()).add(concept)
    runs, separated = [_Run()], False
    for position, token in enumerate(tokens):
        if position in found:
            runs[-1].separators += separated and bool(runs[-1].concepts)
            runs[-1].concepts |= found[position]
            separated = False
        elif token in _SEPARATORS:
            separated = True
        elif token not in _ARTICLES:
            runs.append(_Run())
    return runs


def _tokens(text: str) -> list[str]:
    return list(_TOKEN.findall(_with_commas(text.lower())))


def _with_commas(text: str) -> str:
    return re.sub("[、\uff0c\uff1b]", ",", text)
