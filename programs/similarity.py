"""How alike two texts are, from 0 to 1."""

from collections.abc import Callable
from difflib import SequenceMatcher
from typing import Any

import numpy as np

Similarity = Callable[[str, str], float]


def word_similarity(first: str, second: str) -> float:
    return SequenceMatcher(None, first.split(), second.split(), autojunk=False).ratio()


def embedding_similarity(embed: Callable[[list[str]], Any]) -> Similarity:
    """The cosine of two texts' vectors. `embed` is a `dspy.Embedder`, or any function of a list of texts."""

    def similarity(first: str, second: str) -> float:
        one, other = np.asarray(embed([first, second]), dtype=float)
        length = np.linalg.norm(one) * np.linalg.norm(other)
        return float(one @ other / length) if length else 0.0

    return similarity
