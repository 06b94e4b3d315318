"""Faults in the user's code that can be found before any model call."""

from collections.abc import Sequence

from redraft.core.value import Row
from redraft.tasks.task import Task

SAMPLE_OUTPUT = "A sample answer, to try the scoring."


def try_scoring(task: Task, rows: Sequence[Row], *, with_checks: bool) -> None:
    """A built-in metric is cheap, so it meets every row. The user's own may call a judge, so it meets one."""
    own_code = any(":" in use.use for use in (*task.definition.checks, task.definition.metric) if use)
    assignment = task.assignment(with_checks=with_checks and bool(task.definition.checks))
    for row in rows[:1] if own_code else rows:
        task.metric(row, SAMPLE_OUTPUT)
        if assignment.checks:
            assignment.check(row, SAMPLE_OUTPUT)
