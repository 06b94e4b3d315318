"""English words and their base forms."""

import functools
import re


@functools.lru_cache(maxsize=50_000)
def _readings(word: str) -> frozenset[str]:
    from lemminflect import getAllLemmas  # Its tables take a while to load.

    return frozenset(lemma for readings in getAllLemmas(word).values() for lemma in readings)


def is_word(word: str) -> bool:
    return bool(_readings(word.lower()))


@functools.lru_cache(maxsize=50_000)
def lemmas(word: str) -> frozenset[str]:
    """Every reading counts: "leaves" is both "leaf" and "leave"."""
    return frozenset({word, *(_readings(word) or {re.sub("(es|s|ing|ed)$", "", word), word.removesuffix("s")})})
