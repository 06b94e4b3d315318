"""Faults in the user's code that can be found before any model call."""

from collections.abc import Sequence

from redraft.core.value import Row
from redraft.programs.self_refine import SelfRefine
from redraft.tasks.task import Task

SAMPLE_OUTPUT = "A sample answer, to try the scoring."


def try_scoring(task: Task, program: SelfRefine, rows: Sequence[Row]) -> None:
    """A built-in metric is cheap, so it meets every row. The user's own may call a judge, so it meets one."""
    own_code = any(":" in use.use for use in (*task.definition.checks, task.definition.metric) if use)
    for row in rows[:1] if own_code else rows:
        task.metric(row, SAMPLE_OUTPUT)
        if program.assignment.checks:
            program.assignment.check(row, SAMPLE_OUTPUT)
