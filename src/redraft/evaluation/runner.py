"""Runs a program on rows and scores it. DSPy's `Evaluate` would score an outage as a bad prompt."""

import threading
from collections.abc import Callable, Sequence

from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, ModelError, RejectedError
from redraft.core.files import digest
from redraft.core.score import Score
from redraft.core.text import as_text, describe
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Spend
from redraft.core.value import Row
from redraft.evaluation.report import Report
from redraft.evaluation.row_result import RowResult
from redraft.models.judge import judging
from redraft.models.meter import Meter, metering
from redraft.programs.runnable import Runnable
from redraft.programs.steps.writers import Written
from redraft.tasks.splits import group_of

Metric = Callable[[Row, str], Score]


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


def run_rows(
    program: Runnable,
    rows: Sequence[Row],
    grade: Metric | None,
    *,
    threads: int,
    name: str = "",
    group: str | None = None,
    labels: Sequence[str] = (),
    on_row: Callable[[int], None] = lambda done: None,
) -> Report:
    """Run and score the rows. Those that met an outage are tried again, for as long as that helps.

    `group` is the task's group column, and `labels` are the columns that hold the expected output.
    """
    results: list[RowResult] = []
    for result in in_order(lambda row: run_row(program, row, grade), rows, threads):
        results.append(result)
        on_row(len(results))
    results = retried([(program, row) for row in rows], results, grade, threads)
    if group:
        results = [result.but(group=group_of(row, group)) for row, result in zip(rows, results, strict=True)]
    if labels:
        results = [result.but(label=_label_of(row, labels)) for row, result in zip(rows, results, strict=True)]
    return Report(name=name, rows=tuple(results))


def _label_of(row: Row, columns: Sequence[str]) -> str | None:
    given = [column for column in columns if column in row]
    return as_text(row[given[0]]) if len(given) == 1 else describe(row, given) or None


def retried(
    jobs: Sequence[tuple[Runnable, Row]], first: Sequence[RowResult], grade: Metric | None, threads: int
) -> list[RowResult]:
    """The jobs' results, with those that met an outage tried again for as long as that helps."""
    results, waiting = list(first), list[int]()
    while (failed := [n for n, result in enumerate(results) if result.worth_retrying]) and failed != waiting:
        waiting = failed
        again = list(in_order(lambda n: run_again(*jobs[n], grade, results[n]), waiting, threads))
        for index, result in zip(waiting, again, strict=True):
            results[index] = result
    return results


def run_row(program: Runnable, row: Row, grade: Metric | None) -> RowResult:
    """The program is handed the row's inputs; only `grade` sees the rest. A judge's calls are not the row's usage."""
    result = RowResult.of(row, program.spec.inputs)
    with metering() as meter:
        try:
            trajectory = program(**result.inputs)
        except BudgetSpentError as error:
            return result.but(status="skipped", error=str(error), usage=meter.usage)
        except (ModelError, BadReplyError) as error:
            result = result.but(status="error", error=str(error), error_kind=_kind_of(error), **_measured(meter))
            return result if grade is None or result.lost else result.but(score=0.0)
    picked = trajectory.attempts[trajectory.pick]
    checks = [check.source for check in program.spec.running_checks if not picked.invalid] + program.required_checks
    failed = {finding.source for finding in picked.findings if finding.weight and not finding.passed}
    result = result.but(
        output=trajectory.output,
        trajectory=trajectory,
        checks={name: name not in failed for name in checks},
        failed_required=picked.failed_required,
        bad_replies=len(trajectory.bad_replies),
        **_measured(meter),
    )
    if trajectory.stop_reason == "budget":
        return result.but(status="skipped")
    if picked.invalid:
        fault = f"no attempt was valid: {picked.score and picked.score.feedback}"
        result = result.but(status="error", error=fault, error_kind="invalid")
    if grade is None:
        return result
    try:
        with judging(lambda: program.lm):
            score = grade(row, Written(trajectory.output).having(fields=trajectory.outputs))
            every = _attempt_scores(row, trajectory, grade, score)
    except BudgetSpentError as error:
        return result.but(status="skipped", error=str(error), trajectory=None)
    except (ModelError, BadReplyError) as error:
        kind = "outage" if _kind_of(error) == "outage" else "unjudged"
        return result.but(status="error", error=str(error), error_kind=kind, trajectory=None)
    return result.but(score=score.value, feedback=score.feedback, parts=score.parts, attempt_scores=every)


def run_again(program: Runnable, row: Row, grade: Metric | None, first: RowResult) -> RowResult:
    """A second try at a row. Its finished calls are not sent again, and what the first try paid still counts."""
    second = run_row(program, row, grade)
    # A row that the budget can't try again is still lost to the outage.
    kept = first if second.status == "skipped" else second
    return kept.but(usage=kept.usage.but(paid=Spend.total([first.usage.paid, second.usage.paid])))


def _measured(meter: Meter) -> Row:
    return {"usage": meter.usage, "warm_cost": meter.warm_cost, "seconds": meter.seconds}


def _attempt_scores(row: Row, trajectory: Trajectory, grade: Metric, picked: Score) -> list[float]:
    """They only explain the row's score, so it stands without them."""
    texts = [attempt.text for attempt in trajectory.attempts]
    try:
        return [(picked if text == trajectory.output else grade(row, text)).value for text in texts]
    except (ModelError, BadReplyError):
        return []


def _kind_of(error: ModelError | BadReplyError) -> str:
    if isinstance(error, ContextOverflowError):
        return "context"
    if isinstance(error, RejectedError):
        return "rejected"
    return "outage" if isinstance(error, ModelError) else "bad_reply"
