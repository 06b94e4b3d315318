"""Faults in the user's code that can be found before any model call."""

from collections.abc import Sequence

from redraft.core.value import Row
from redraft.tasks.task import Task

SAMPLE_OUTPUT = "A sample answer, to try the scoring."


def try_scoring(task: Task, rows: Sequence[Row], *, with_checks: bool) -> None:
    """Most built-ins are cheap, and meet every row. What may be slow meets one, and a judge meets none."""
    definition = task.definition
    slow = definition.runs_outputs or any(":" in use.use for use in (*definition.checks, *definition.metrics))
    checks = task.checks if with_checks else ()
    for row in rows[:1] if slow else rows:
        if not task.metric.model_calls:
            task.metric(row, SAMPLE_OUTPUT)
        for check in checks:
            if not check.model_calls:
                check({name: row[name] for name in definition.inputs}, SAMPLE_OUTPUT)
