"""A semi-Markov conditional random field, which tags whole runs of tokens (Sarawagi and Cohen 2004).

A tagging is a set of segments that don't overlap. Its score is the sum of theirs, and untagged tokens score 0.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redraft.programs.reviewers.trained.tokens import EDGE, Token

# Weights are stored as whole numbers of this unit.
UNIT = 0.01
# A tagger leaves a longer text alone.
MAX_TOKENS = 400

# For each feature, its weight for each tag's index. The index -1 stands for every tag.
Weights = dict[str, dict[int, int]]


class Segment(NamedTuple):
    start: int
    end: int
    tag: int


class Features(NamedTuple):
    """The features of every possible segment: those of its first token, of its last, of each token, and its own."""

    first: list[list[str]]
    last: list[list[str]]
    inside: list[list[str]]
    own: dict[tuple[int, int], list[str]]


def segment_features(tokens: list[Token], longest: int, own: Callable[[int, int], list[str]]) -> Features:
    """Return the features that all taggers use, with those that `own` gives for a segment's start and end."""
    first, last, inside = [], [], []
    padded = [EDGE, EDGE, *tokens, EDGE, EDGE]
    for at in range(len(tokens)):
        far_left, left, token, right, far_right = padded[at : at + 5]
        first.append(_edge_features("[", token, right, left, far_left, token.before))
        last.append(_edge_features("]", token, left, right, far_right, right.before))
        inside.append([f"w {token.word}", f"s {token.shape}", f"p {token.word[:3]}", f"x {token.word[-3:]}"])
    spans = [(at, end) for at in range(len(tokens)) for end in range(at + 1, min(at + longest, len(tokens)) + 1)]
    return Features(first, last, inside, {span: own(*span) for span in spans})


def _edge_features(side: str, token: Token, inner: Token, outer: Token, beyond: Token, gap: str) -> list[str]:
    return [
        f"{side}w {token.word}",
        f"{side}ww {token.word} {inner.word}",
        f"{side}o {outer.word}",
        f"{side}b {beyond.word}",
        f"{side}ob {outer.word} {beyond.word}",
        f"{side}os {outer.word} {token.shape}",
        f"{side}ss {outer.shape} {token.shape}",
        f"{side}g {gap[:3]}",
    ]


def sum_taggings(scores: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each text's log partition function, and each segment's probability of having any tag.

    `scores[text, start, length - 1]` is a segment's log score summed over the tags, or -inf where there is none.
    """
    texts, size, longest = scores.shape
    before, after = np.full((texts, size + longest + 1), -np.inf), np.zeros((texts, size + longest + 1))
    before[:, 0] = 0
    steps = scores.copy()
    steps[:, :, 0] = np.logaddexp(steps[:, :, 0], 0)  # A step of one token may also leave it untagged.
    for at in range(size):
        ahead, back = slice(at + 1, at + longest + 1), size - 1 - at
        before[:, ahead] = np.logaddexp(before[:, ahead], before[:, at, None] + steps[:, at])
        after[:, back] = np.logaddexp.reduce(steps[:, back] + after[:, back + 1 : back + longest + 1], axis=1)
    ends = np.arange(size)[:, None] + np.arange(1, longest + 1)
    return after[:, 0], np.exp(before[:, :size, None] + scores + after[:, ends] - after[:, :1, None])


class Lattice:
    """The probabilities of all the taggings of one text."""

    def __init__(self, features: Features, weights: Weights, tags: int) -> None:
        def score(groups: Iterable[list[str]]) -> NDArray[Any]:
            table = []
            for names in groups:
                table.append(row := [0] * (tags + 1))
                for name in filter(weights.__contains__, names):
                    for tag, weight in weights[name].items():
                        row[tag] += weight
            sums = np.array(table) * UNIT
            return np.asarray(sums[:, :-1] + sums[:, -1:])

        starts, ends = np.array(list(features.own)).T
        inside = np.vstack([np.zeros(tags), score(features.inside).cumsum(axis=0)])
        edges = score(features.first)[starts] + score(features.last)[ends - 1]
        self.scores = np.full((len(features.first), (ends - starts).max(), tags), -np.inf)
        self.scores[starts, ends - starts - 1] = edges + inside[ends] - inside[starts] + score(features.own.values())
        any_tag = np.logaddexp.reduce(self.scores, axis=2)
        totals, tagged = sum_taggings(any_tag[None])
        self.total = float(totals[0])
        self.marginals = tagged[0, :, :, None] * np.exp(self.scores - np.nan_to_num(any_tag)[:, :, None])

    def marginal(self, segment: Segment) -> float:
        """Return the probability that the tagging has this segment."""
        start, end, tag = segment
        return float(self.marginals[start, end - start - 1, tag]) if end - start <= self.scores.shape[1] else 0

    def probability(self, tagging: Iterable[Segment]) -> float:
        """Return the probability of exactly this tagging."""
        longest = self.scores.shape[1]
        scores = [self.scores[at, end - at - 1, tag] if end - at <= longest else -np.inf for at, end, tag in tagging]
        return float(np.exp(min(sum(scores) - self.total, 0)))

    def likely(self, least: float) -> list[Segment]:
        """Return the segments with at least this probability, the likeliest first. They may overlap."""
        found = [Segment(at, at + more + 1, tag) for at, more, tag in np.argwhere(self.marginals >= least).tolist()]
        return sorted(found, key=self.marginal, reverse=True)

    def best(self) -> list[Segment]:
        """Return the likeliest tagging."""
        scores, tags = self.scores.max(axis=2).tolist(), self.scores.argmax(axis=2).tolist()
        best: list[tuple[float, list[Segment]]] = [(0, [])]
        for end in range(1, len(scores) + 1):
            options = [
                (best[at][0] + scores[at][end - at - 1], [*best[at][1], Segment(at, end, tags[at][end - at - 1])])
                for at in range(max(end - len(scores[0]), 0), end)
            ]
            best.append(max(best[-1], *options))
        return best[-1][1]
