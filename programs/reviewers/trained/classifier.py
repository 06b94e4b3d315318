"""A linear text classifier, for a label or a field that is a class or a set of classes."""

from collections import Counter
from itertools import pairwise
from math import hypot, log
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from redraft.core.finding import Finding
from redraft.core.value import Row, Value
from redraft.programs.reviewers.trained.fields import Path, get, items, listed, named, put, read, written
from redraft.programs.reviewers.trained.tokens import text_of, words_of

# Weights are stored as whole numbers of this unit.
UNIT = 0.001
# A class in a set is chosen at this probability. It is below a half because classes are rare and misses count.
CHOSEN = 0.35


def count_features(text: str) -> Counter[str]:
    """Count a text's words, its pairs of words, and the pieces of three and four characters in its words."""
    words = [f" {word} " for word in words_of(text[:4000])]
    pieces = [word[at : at + size] for word in words for size in (3, 4) for at in range(len(word) - size + 1)]
    return Counter(["", *words, *pieces, *(first + second[1:] for first, second in pairwise(words))])


def tf_idf(counts: Counter[str], rows_with: dict[str, int], rows: int) -> dict[str, float]:
    """Weigh the counts by rarity, to a length of 1. A feature that is not in `rows_with` was in at most one row."""
    values = {name: (1 + log(n)) * (1 + log(rows / rows_with.get(name, 1))) for name, n in counts.items()}
    length = hypot(*values.values())
    return {name: value / length for name, value in values.items()}


def probabilities(logits: NDArray[Any], many: bool) -> NDArray[Any]:
    """Return a probability for each class along the last axis. They add up to 1 unless `many` can be right."""
    total = np.logaddexp(0, logits) if many else np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return np.asarray(np.exp(logits - total))


class Classifier(Value):
    """Gives an output the probability of its class, and proposes the likeliest class as the fix.

    Attributes:
        many: Whether the field is a list of classes.
        whole: Whether the field is all that the labels hold, so that the classifier can answer alone.
        weights: For each feature, its weight for each class's index.
        sure: The probability from which its classes were nearly always right in cross-validation, if there is one.
        score: Its cross-validated accuracy, or F1 for a list of classes.
    """

    kind: Literal["classifier"] = "classifier"
    name: str = "classifier"
    columns: tuple[str, ...]
    path: Path
    many: bool
    whole: bool
    classes: list[Any]
    rows: int
    rows_with: dict[str, int]
    weights: dict[str, dict[int, int]]
    slope: float
    offset: float
    sure: float | None
    score: float

    def review(self, inputs: Row, output: str) -> Finding | None:
        data, chances = read(output, self.many or bool(self.path)), self._chances(inputs)
        given = {written(item).casefold() for item in items(get(data, self.path))}
        held = np.array([written(name).casefold() in given for name in self.classes])
        unknown = max(len(given) - int(held.sum()), 0)
        if self.many:
            # The root keeps the product of many probabilities from vanishing.
            value = (np.where(held, chances, 1 - chances).prod() * 0.01**unknown) ** 0.5 * (data is not None)
        else:
            value = chances[held].sum() * (len(given) == 1)
        best = self._best(chances)
        same = sorted(map(written, items(best))) == sorted(map(written, items(get(data, self.path))))
        missed = [self.classes[at] for at in np.flatnonzero(~held & (chances >= (self.sure or 2)))]
        message = f"Going by similar inputs, {named(self.path)} should {'include' if self.many else 'be'}"
        fixable = self.whole or isinstance(data, dict)
        return Finding(
            source=self.name,
            value=min(float(value), 1),
            message=f"{message} {listed(missed)}." if missed else "",
            fix=written(put(data, self.path, best)) if fixable and (data is None or not same) else None,
        )

    def answer(self, inputs: Row) -> str | None:
        return written(put({}, self.path, self._best(self._chances(inputs)))) if self.whole else None

    def describe(self) -> str:
        return (
            f"Chooses {'any' if self.many else 'one'} of {len(self.classes)} classes for {named(self.path)} "
            f"({listed(self.classes, 5)}) from the words of {listed(list(self.columns))}. Trained on {self.rows} rows; "
            f"its cross-validated {'F1' if self.many else 'accuracy'} is {self.score:.0%}."
        )

    def _chances(self, inputs: Row) -> NDArray[Any]:
        scores = [0.0] * len(self.classes)
        for name, value in tf_idf(count_features(text_of(inputs, self.columns)), self.rows_with, self.rows).items():
            for at, weight in self.weights.get(name, {}).items():
                scores[at] += value * weight
        return probabilities(np.array(scores) * UNIT * self.slope + self.offset, self.many)

    def _best(self, chances: NDArray[Any]) -> Any:
        if self.many:
            return [self.classes[at] for at in np.flatnonzero(chances >= CHOSEN)]
        return self.classes[int(chances.argmax())]
