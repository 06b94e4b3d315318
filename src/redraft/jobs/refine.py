"""Refining one input, or a file of them."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import dspy

from redraft.core.errors import ModelError
from redraft.core.progress import OnProgress
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Budget, Usage
from redraft.core.value import Row, Value
from redraft.evaluation.runner import run_row
from redraft.jobs.evaluate import job, row_progress
from redraft.jobs.row_files import require_row_file, writing_rows
from redraft.jobs.targets import fetch_weights
from redraft.programs.program import Program
from redraft.programs.tree import Watch
from redraft.tasks.rows import stream_rows
from redraft.tasks.task import Task

REMEMBERED_REPLIES = 2000


class Batch(Value):
    out: str
    n: int
    errors: int
    skipped: int
    usage: Usage


def refine_one(
    program: Program, inputs: Row, *, draft: str | None, budget: Budget, threads: int, watch: Watch | None
) -> Trajectory:
    with job(program.models, budget, threads):
        fetch_weights(program)
        return program.run(inputs, draft=draft, watch=watch)


def refine_file(
    program: Program,
    task: Task,
    data: Path,
    out: Path,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None,
    budget: Budget,
    threads: int,
    on_progress: OnProgress | None,
) -> Batch:
    """`out` gets a result for each row, in input order. Only the rows at work are in memory.

    A run that was killed starts again from the top, and the journal answers every call that it had finished.
    """
    require_row_file(out)
    shape = task.shape(data, columns, labelled=False)
    # A first pass, so that a wrong row at the end costs no call.
    total, names = 0, dict.fromkeys(shape.fields)
    for row in itertools.islice(stream_rows(data, shape), limit):
        total += 1
        names |= dict.fromkeys(row)
    # A run that a cap cuts short must not take the place of an earlier one.
    written = out.with_name(f"{out.stem}.partial{out.suffix}") if budget.capped and out.exists() else out
    rows = itertools.islice(stream_rows(data, shape), total)
    errors = skipped = outputs = 0
    first_error = None
    with (
        job(program.models, budget, threads) as meter,
        writing_rows(written, list(names), scored=False) as write,
        dspy.context(disable_history=True),
    ):
        meter.remembered = REMEMBERED_REPLIES
        fetch_weights(program)
        on_row = row_progress("Refining", total, on_progress)
        results = in_order(lambda row: (row, run_row(program, row, None)), rows, threads)
        for done, (row, result) in enumerate(results, 1):
            write(result, {name: value for name, value in row.items() if name not in result.inputs})
            on_row(done)
            first_error = first_error or (result.error if result.status == "error" else None)
            errors += result.status == "error"
            skipped += result.status == "skipped"
            outputs += result.output is not None
        if not outputs:
            # Raised inside, so that an earlier output file is not replaced by one with nothing in it.
            raise ModelError(f"no row produced an output: {first_error or 'the budget ran out'}")
    if not skipped:
        written = written.replace(out) if written != out else out
    return Batch(out=str(written), n=total, errors=errors, skipped=skipped, usage=meter.usage)
