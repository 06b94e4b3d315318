"""BM25 search over a few texts."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Self

from redraft.core.text import as_text
from redraft.core.value import Row


class Index:
    def __init__(self, texts: Sequence[str]) -> None:
        import bm25s
        from bm25s.stopwords import STOPWORDS_EN

        self._stop_words = frozenset(STOPWORDS_EN)
        documents = [self._words(text) for text in texts]
        self._bm25 = bm25s.BM25() if any(documents) else None
        if self._bm25:
            self._bm25.index(documents, show_progress=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def search(self, query: str) -> list[int]:
        """Return the positions of the texts that share a word with the query, best match first."""
        if self._bm25 is None or not (words := self._words(query)):
            return []
        scores = self._bm25.get_scores(words)
        return [int(index) for index in (-scores).argsort(kind="stable") if scores[index] > 0]

    def _words(self, text: str) -> list[str]:
        return [word for word in re.findall(r"\w+", text.casefold()) if word not in self._stop_words]


def nearest_demos(demos: Sequence[Any], inputs: Row, count: int) -> list[Any]:
    """Return the examples with the most similar inputs. The nearest comes last, where it influences a model most."""
    texts = tuple(" ".join(as_text(demo.get(name, "")) for name in inputs) for demo in demos)
    ranked = dict.fromkeys([*_index(texts).search(" ".join(map(as_text, inputs.values()))), *range(len(demos))])
    return [demos[position] for position in reversed(list(ranked)[:count])]


_index = functools.lru_cache(16)(Index)
