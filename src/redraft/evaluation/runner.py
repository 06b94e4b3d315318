"""Runs a program on rows and scores it. DSPy's `Evaluate` would score an outage as a bad prompt."""

import threading
from collections.abc import Callable, Sequence

from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, ModelError
from redraft.core.files import digest
from redraft.core.score import Score
from redraft.core.threads import in_order
from redraft.core.value import Row
from redraft.evaluation.report import Report, RowResult
from redraft.models.judge import judging
from redraft.models.meter import metering
from redraft.programs.program import Program

Metric = Callable[[Row, str], Score]
ERROR_KINDS: dict[type, str] = {ContextOverflowError: "context", ModelError: "outage"}


class Grader:
    """A metric that scores each output once, so a random or costly one can't disagree with itself."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self._scores: dict[str, Score] = {}
        self._locks: dict[str, threading.Lock] = {}

    def __call__(self, row: Row, output: str) -> Score:
        key = digest([row, output])
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._scores:
                self._scores[key] = self.metric(row, output)
        return self._scores[key]


def run_row(program: Program, row: Row, grade: Metric | None) -> RowResult:
    """The program is handed the row's inputs; only `grade` sees the rest. A judge's calls are not the row's usage."""
    result, meter = RowResult.of(row, program.assignment.inputs), None
    try:
        with metering() as meter:
            trajectory = program(**result.inputs)
        result = result.but(output=trajectory.output, trajectory=trajectory, usage=trajectory.usage)
        if trajectory.stop_reason == "budget":
            return result.but(status="skipped")
        if (picked_text := trajectory.attempts[trajectory.pick]).invalid:
            fault = f"no attempt was valid: {picked_text.score and picked_text.score.feedback}"
            result = result.but(status="error", error=fault, error_kind="invalid")
        if grade is None:
            return result
        with judging(lambda: program.lm):
            scores = [grade(row, attempt.text) for attempt in trajectory.attempts]
    except (BudgetSpentError, ModelError, BadReplyError) as error:
        result = result.but(error=str(error), trajectory=None, usage=meter.usage if meter else result.usage)
        if isinstance(error, BudgetSpentError):
            return result.but(status="skipped")
        return result.but(status="error", score=grade and 0.0, error_kind=ERROR_KINDS.get(type(error), "bad_reply"))
    picked = scores[trajectory.pick]
    return result.but(
        score=picked.value,
        feedback=picked.feedback,
        parts=picked.parts,
        attempt_scores=[score.value for score in scores],
    )


def run_rows(
    program: Program,
    rows: Sequence[Row],
    grade: Metric | None,
    *,
    threads: int,
    name: str = "",
    on_row: Callable[[int], None] = lambda done: None,
) -> Report:
    results = []
    for result in in_order(lambda row: run_row(program, row, grade), rows, threads):
        results.append(result)
        on_row(len(results))
    return Report(name=name, rows=tuple(results))
