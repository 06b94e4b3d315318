"""Refines one input, or a file of them."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import dspy

from redraft.core.progress import OnProgress
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Budget, Usage
from redraft.core.value import Row
from redraft.evaluation.row_result import RowResult
from redraft.evaluation.runner import run_again, run_row
from redraft.jobs.evaluate import job, row_progress
from redraft.jobs.outputs import Resumable, sole_writer
from redraft.jobs.row_files import Batch, require_row_file, writing_rows
from redraft.jobs.targets import fetch_weights
from redraft.programs.runnable import Runnable
from redraft.programs.tree import Watch
from redraft.tasks.rows import stream_rows
from redraft.tasks.task import Task

REMEMBERED_REPLIES = 2000


def refine_one(
    program: Runnable, inputs: Row, *, draft: str | None, budget: Budget, threads: int, watch: Watch | None
) -> Trajectory:
    with job(program.models, budget, threads):
        fetch_weights(program)
        return program.run(inputs, draft=draft, watch=watch)


def refine_file(
    program: Runnable,
    task: Task,
    data: Path,
    out: Path,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None,
    budget: Budget,
    threads: int,
    on_progress: OnProgress | None,
) -> tuple[Batch, Usage]:
    """Write a result for each row to `out`, in input order. Only the rows being refined are in memory.

    A run that was killed starts again from the top, and the journal answers every call that it had finished.
    """
    require_row_file(out)
    shape = task.shape(data, columns, labelled=False)
    # A first pass, so that a wrong row at the end costs no call.
    total, names = 0, dict.fromkeys(shape.fields)
    for row in itertools.islice(stream_rows(data, shape), limit):
        total += 1
        names |= dict.fromkeys(row)
    rows = itertools.islice(stream_rows(data, shape), total)
    resumable = Resumable(program.models, "run", task.name, data.resolve(), out.resolve())
    with (
        sole_writer(out),
        job(program.models, budget, threads) as meter,
        writing_rows(out, list(names), scored=False, required=bool(program.required_checks)) as file,
        dspy.context(disable_history=True),
    ):
        meter.remembered = REMEMBERED_REPLIES
        fetch_weights(program)
        resumable.start()
        on_row = row_progress("Refining", total, on_progress)
        for row, result in in_order(lambda row: (row, _refine_row(program, row)), rows, threads):
            file.write(result, {name: value for name, value in row.items() if name not in result.inputs})
            on_row(file.n)
    if not (file.failed or file.skipped):
        resumable.finish()
    return file, meter.usage


def _refine_row(program: Runnable, row: Row) -> RowResult:
    """Rows are written as they come, so one that meets an outage is tried again at once."""
    result = run_row(program, row, None)
    return run_again(program, row, None, result) if result.worth_retrying else result
