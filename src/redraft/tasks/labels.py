"""A row's label as an output of its task, found with no model call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from redraft.core.errors import RedraftError
from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.tasks.scorer import Scorer
from redraft.tasks.spec import TaskSpec
from redraft.tasks.task import Task

Result = TypeVar("Result")


class _ModelWantedError(BaseException):
    """Not an `Exception`, which DSPy would swallow in a callback."""


def label_texts(spec: TaskSpec, labels: Row, row: Row) -> list[str]:
    """The ways to write a row's `labels` as an output.

    Columns named like the outputs come first. A list may be the answer, or hold several right answers.
    """
    typed = spec.output_type
    named = {name: row[name] for name in spec.outputs if name in row and name not in spec.inputs}
    values: list[Any] = [named if spec.has_output_fields else named[spec.outputs[0]]] if named else []
    for value in labels.values() if len(labels) == 1 else ():
        first = value[:1] if isinstance(value, list) else []
        values += [value, *first] if typed else [*first, value]
    if typed:
        keys = [name for name in typed.schema.get("properties", ()) if name in row and name not in spec.inputs]
        values += [{name: row[name] for name in keys}] if keys else []
        values += [labels] if len(labels) > 1 else []
    return list(dict.fromkeys(filter(None, map(typed.written if typed else as_text, values))))


def free_score(task: Task, row: Row, output: str) -> Score | None:
    """The metric's score, or `None` if the metric fails or would call a model through DSPy."""
    try:
        return without_model(task.metric, task.metric, row, output)
    except RedraftError:
        return None


def without_model(scorer: Scorer, call: Callable[[Row, str], Result], row: Row, output: str) -> Result | None:
    """Return what `call`, a method of the scorer, gives for an output, or `None` if that would take a model call."""
    if scorer.model_calls:
        return None
    try:
        with _no_model_calls() if "dspy" in sys.modules else nullcontext():
            return call(row, output)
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
