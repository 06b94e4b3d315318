"""A row's label as an output of its task, found with no model call."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from redraft.core.errors import RedraftError
from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.tasks.scorer import Scorer
from redraft.tasks.task import Task


class _ModelWantedError(BaseException):
    """Not an `Exception`, which DSPy would swallow in a callback."""


def label_as_output(task: Task, row: Row) -> str | None:
    """The label written as an output, if the metric gives that full marks."""
    for text in label_texts(task, row):
        if (score := free_score(task, row, text)) and score.passed:
            return text
    return None


def label_texts(task: Task, row: Row) -> list[str]:
    """The ways to write the label as an output. A list may be the answer, or hold several right answers."""
    label, typed = task.definition.label, task.output_type
    values: list[Any] = []
    if label and label in row:
        given = row[label]
        values = [*given[:1], given] if isinstance(given, list) else [given]
    if typed is None:
        return list(dict.fromkeys(filter(None, map(as_text, values))))
    # The labels of a signature's outputs are in columns of the same names.
    names = [name for name in typed.schema.get("properties", ()) if name in row and name not in task.definition.inputs]
    values += [{name: row[name] for name in names}] if names else []
    return list(dict.fromkeys(filter(None, map(typed.written, values))))


def free_score(task: Task, row: Row, output: str) -> Score | None:
    """The metric's score, or `None` if the metric fails or would call a model through DSPy."""
    try:
        return score_without_model(task.metric, row, output)
    except RedraftError:
        return None


def score_without_model(scorer: Scorer, row: Row, output: str) -> Score | None:
    """The score, or `None` if it would take a model call through DSPy."""
    if scorer.model_calls:
        return None
    try:
        with _no_model_calls() if "dspy" in sys.modules else nullcontext():
            return scorer(row, output)
    except _ModelWantedError:
        return None


@contextmanager
def _no_model_calls() -> Iterator[None]:
    import dspy
    from dspy.utils.callback import BaseCallback

    class Refuse(BaseCallback):
        def on_lm_start(self, **details: Any) -> None:
            raise _ModelWantedError

    with dspy.context(callbacks=[Refuse()]):
        yield
