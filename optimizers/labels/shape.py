"""The shape of a task's labels: their fields, and which of those are classes or are copied from the input."""

import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from redraft.core.value import Row
from redraft.programs.reviewers.trained.fields import Path, get, items, written
from redraft.programs.reviewers.trained.tokens import text_of, words_of

MAX_CLASS_WORDS = 12
MAX_FIELDS = 60


class Labels:
    """The rows to train on, each once, in a fixed random order.

    Attributes:
        data: Each label, parsed if the labels are `structured`, that is JSON objects or lists.
        objects: The paths at which the labels have objects.
        fields: The other paths.
        values: For each field that holds plain values, those that each row has there.
        copied: The fields of structured labels whose values are nearly always in the input, with the number of misses.
    """

    def __init__(self, examples: Sequence[tuple[Row, str]], most: int) -> None:
        self.columns = tuple(dict.fromkeys(column for inputs, _ in examples for column in inputs))
        # A repeated row would be its own evidence in cross-validation.
        rows = list({text_of(inputs, self.columns): (inputs, label.strip()) for inputs, label in examples}.values())
        rows = random.Random(0).sample(rows, min(len(rows), most))
        parsed = [(inputs, data) for inputs, label in rows if (data := _parsed(label)) is not None]
        self.structured = len(parsed) >= 0.9 * len(rows)
        self.inputs: list[Row] = [inputs for inputs, _ in (parsed if self.structured else rows)]
        self.data: list[Any] = [data for _, data in (parsed if self.structured else rows)]
        self.texts = [text_of(inputs, self.columns) for inputs in self.inputs]

        paths = [path for path, _ in Counter(p for data in self.data for p in _paths(data)).most_common(MAX_FIELDS)]
        self.objects = sorted(path for path in paths if any(isinstance(get(data, path), dict) for data in self.data))
        self.fields = [path for path in paths if path not in self.objects]
        fields = {path: [items(get(data, path)) for data in self.data] for path in self.fields}
        self.values = {
            path: values
            for path, values in fields.items()
            if any(values) and not any(isinstance(item, dict | list) for row in values for item in row)
        }
        self.copied = self._copied() if self.structured else {}

    def counts(self, path: Path) -> Counter[str]:
        """Count the rows that have each value of a field, by the value's JSON."""
        return Counter(key for row in self.values[path] for key in dict.fromkeys(map(json.dumps, row)))

    def is_list(self, path: Path) -> bool:
        return any(isinstance(get(data, path), list) for data in self.data)

    def could_be_classes(self, path: Path) -> bool:
        """Whether a field's values are short, recur, and are not copied from the input."""
        counts = self.counts(path)
        short = all(len(written(json.loads(key)).split()) <= MAX_CLASS_WORDS for key in counts)
        return short and path not in self.copied and 2 <= len(counts) <= min(0.85 * counts.total(), 500)

    def _copied(self) -> dict[Path, int]:
        texts = [_spaced(text) for text in self.texts]
        misses = {
            path: sum(_spaced(written(item)) not in text for text, row in zip(texts, rows, strict=True) for item in row)
            for path, rows in self.values.items()
        }
        return {path: count for path, count in misses.items() if count <= 0.15 * self.counts(path).total()}


def _spaced(text: str) -> str:
    return f" {' '.join(words_of(text[:20_000], marks=True))} "


def _parsed(label: str) -> Any:
    try:
        return json.loads(label) if label[0] in "{[" else None
    except (ValueError, RecursionError):
        return None


def _paths(data: Any, path: Path = ()) -> Iterator[Path]:
    yield path
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _paths(value, (*path, key))
