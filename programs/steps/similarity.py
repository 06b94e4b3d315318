"""Measures of how similar two texts are, from 0 to 1."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from redraft.core import diff

Similarity = Callable[[str, str], float]
LONG_TEXT_WORDS = 200


def word_similarity(first: str, second: str) -> float:
    """Compare two texts by their words. In long texts only the changed sentences count, so that one fix shows."""
    if max(len(first.split()), len(second.split())) <= LONG_TEXT_WORDS:
        return diff.similarity(first.split(), second.split())
    one, other = (Counter(" ".join(s.split()) for s in re.split(r"(?<=[.!?])\s+|\n", text)) for text in (first, second))
    removed, added = (" ".join(sentences.elements()).split() for sentences in (one - other, other - one))
    return diff.similarity(sorted(removed), sorted(added))


def embedding_similarity(embed: Callable[[list[str]], Any]) -> Similarity:
    """Return a measure of cosine similarity. `embed` is a `dspy.Embedder`, or any function of a list of texts."""

    def similarity(first: str, second: str) -> float:
        one, other = np.asarray(embed([first, second]), dtype=float)
        length = np.linalg.norm(one) * np.linalg.norm(other)
        return float(one @ other / length) if length else 0.0

    return similarity
