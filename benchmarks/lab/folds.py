"""Which labelled examples each recorded row is drafted with. No row is drafted with its own label in the prompt."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from redraft import Task
from redraft.core.text import as_text, estimate_tokens
from redraft.core.value import Row

EXAMPLE_SETS = 3
TRAIN_FOLDS = 3
# A compile's default limits for the drafter.
MOST_EXAMPLES, MOST_TOKENS = 48, 2400


class Fold(NamedTuple):
    """Rows to record, the `labelled` rows that may be learned from for them, and three sets of those as examples."""

    name: str
    rows: Sequence[Row]
    labelled: list[Row]
    example_sets: list[list[Row]]


def folds(task: Task) -> Iterator[Fold]:
    """The dev rows with examples from all of train, then each third of train with examples from the other two."""
    train = random.Random(0).sample(list(task.splits.train), len(task.splits.train))
    yield Fold("dev", task.splits.dev, train, _example_sets(task, train))
    for fold in range(TRAIN_FOLDS):
        others = [row for place, row in enumerate(train) if place % TRAIN_FOLDS != fold]
        yield Fold(f"train {fold + 1}", train[fold::TRAIN_FOLDS], others, _example_sets(task, others))


def _example_sets(task: Task, pool: list[Row]) -> list[list[Row]]:
    """Evenly spaced windows over the pool, each as long as the limits allow."""
    columns, sets = [*task.definition.inputs, task.definition.label], []
    for number in range(EXAMPLE_SETS):
        start = number * len(pool) // EXAMPLE_SETS
        rows = (pool[start:] + pool[:start])[:MOST_EXAMPLES]
        while sum(estimate_tokens(as_text(row[column])) for row in rows for column in columns) > MOST_TOKENS:
            rows.pop()
        sets.append(rows)
    return sets
