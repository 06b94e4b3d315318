"""Checks of a job's prices and scoring that run before any model call."""

import functools
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

from redraft.core.text import as_text, counted
from redraft.core.usage import Budget
from redraft.core.value import Row
from redraft.models.connect import beside
from redraft.models.metered import MeteredLM
from redraft.tasks.labels import free_score, label_texts, without_model
from redraft.tasks.task import Task

SAMPLE_OUTPUT = "A sample answer, to try the scoring."
PROBED_ROWS = 20
# A probe that comes this close to the label scores as well as it.
MARGIN = 0.05
# A slow metric is probed on fewer rows, but never judged on fewer than these.
PROBE_SECONDS, FEWEST_ROWS = 5, 3

Probe = Callable[[Row], str]
logger = logging.getLogger(__name__)


def require_prices(models: Sequence[MeteredLM], budget: Budget | None, task: Task | None = None) -> None:
    """Refuse a cap on cost if one of the models, or a judge that the task names, has no price."""
    if budget is None or budget.max_cost is None:
        return
    uses = (*task.definition.checks, *task.definition.reviewers, *task.definition.metrics) if task else ()
    judges = [beside(models[0], getattr(use, "model", None)) for use in uses if ":" not in use.use]
    for lm in (*models, *judges):
        budget.require_price(lm.name, lm.price)


def try_scoring(task: Task, rows: Sequence[Row], *, with_checks: bool) -> None:
    """Score a sample output to find errors early: on every row, or on one if scoring may be slow. Skips judges."""
    definition = task.definition
    uses = (*definition.checks, *definition.reviewers, *definition.metrics)
    slow = definition.runs_outputs or any(":" in use.use for use in uses)
    checks = task.checks if with_checks else ()
    for row in rows[:1] if slow else rows:
        without_model(task.metric, task.metric, row, SAMPLE_OUTPUT)
        inputs = {name: row[name] for name in definition.inputs}
        for check in checks:
            without_model(check, check.as_check, inputs, SAMPLE_OUTPUT)
        for reviewer in task.spec(with_checks=False).reviewers:
            without_model(reviewer, reviewer.findings, inputs, SAMPLE_OUTPUT)


def probe_metric(task: Task, rows: Sequence[Row]) -> list[str]:
    """Warns if outputs that do none of the task score as well as the labels, and returns what they are."""
    # From all over the rows, which may be sorted by label.
    rows = rows[:: max(1, len(rows) // PROBED_ROWS)][:PROBED_ROWS]
    deadline = time.monotonic() + PROBE_SECONDS

    @functools.cache
    def label_score(index: int) -> float:
        scores = (free_score(task, rows[index], text) for text in _label_texts(task, rows[index]))
        return max((score.value for score in scores if score), default=0.0)

    def scores_as_well(probe: Probe) -> bool:
        shortfall = 0.0
        for index, row in enumerate(rows):
            if index >= FEWEST_ROWS and time.monotonic() > deadline:
                return shortfall <= MARGIN * index
            score = free_score(task, row, probe(row))
            if score is None:
                return False
            # Where the label is no output, such as a row's tests, the mark to reach is full marks.
            shortfall += (label_score(index) or 1.0) - score.value
            if shortfall > MARGIN * len(rows):
                return False
        return bool(rows)

    found = [name for name, probe in _probes(task, rows).items() if scores_as_well(probe)]
    if found:
        mark = "as well as the label" if label_score(0) else "full marks, or nearly"
        logger.warning(
            "The metric can be met without doing the task. On %s, with no model, %s %s %s. A compile tunes toward "
            "whatever the metric rewards, so add a check or a metric that such outputs fail.",
            counted(len(rows), "row"),
            " and ".join(filter(None, [", ".join(found[:-1]), found[-1]])),
            "scores" if len(found) == 1 else "each score",
            mark,
        )
    return found


def _probes(task: Task, rows: Sequence[Row]) -> dict[str, Probe]:
    """Functions that make an output without doing the task, each under its description."""
    definition, typed = task.definition, task.output_type
    constants = ["pass" if definition.runs_outputs else SAMPLE_OUTPUT]
    labels = Counter(text for row in rows for text in _label_texts(task, row)[:1])
    constants += [text for text, count in labels.most_common(1) if count >= FEWEST_ROWS]
    probes: dict[str, Probe] = {"an empty output": lambda row: "{}" if typed else ""}
    for constant in constants:
        probes[f"the constant {constant[:40]!r}"] = functools.partial(_always, constant)
    for name in definition.inputs:
        probes[f"a copy of the input {name!r}"] = functools.partial(_copy, [name])
    if len(definition.inputs) > 1:
        probes["a copy of all the inputs"] = functools.partial(_copy, definition.inputs)
    return probes


def _label_texts(task: Task, row: Row) -> list[str]:
    label = task.definition.label
    return label_texts(task.spec(with_checks=False), {label: row[label]} if label and label in row else {}, row)


def _always(text: str, row: Row) -> str:
    return text


def _copy(names: Sequence[str], row: Row) -> str:
    return " ".join(as_text(row[name]) for name in names)
