"""Refining one input, or a file of them."""

from pathlib import Path

from redraft.core.errors import ModelError
from redraft.core.progress import OnProgress
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Budget, Usage
from redraft.core.value import Row, Value
from redraft.evaluation.runner import run_row
from redraft.evaluation.threads import in_order
from redraft.jobs.evaluate import job, row_progress
from redraft.jobs.row_files import require_row_file, writing_rows
from redraft.jobs.targets import fetch_weights
from redraft.programs.program import Watch
from redraft.programs.self_refine import SelfRefine
from redraft.tasks.task import Task


class Batch(Value):
    n: int
    errors: int
    skipped: int
    usage: Usage


def refine_one(
    program: SelfRefine, inputs: Row, *, draft: str | None, budget: Budget, watch: Watch | None
) -> Trajectory:
    with job(program.models, budget):
        fetch_weights(program)
        return program.run(inputs, draft=draft, watch=watch)


def refine_file(
    program: SelfRefine,
    task: Task,
    data: Path,
    out: Path,
    *,
    limit: int | None,
    budget: Budget,
    threads: int,
    on_progress: OnProgress | None,
) -> Batch:
    """`out` gets a result for each row, in input order."""
    require_row_file(out)
    rows = task.read(data, labelled=False)[:limit]
    errors: list[str] = []
    skipped = outputs = 0
    with job(program.models, budget) as meter, writing_rows(out, program.assignment.inputs) as write:
        fetch_weights(program)
        on_row = row_progress("Refining", len(rows), on_progress)
        for done, result in enumerate(in_order(lambda row: run_row(program, row, None), rows, threads), 1):
            write(result)
            on_row(done)
            errors += [str(result.error)] if result.status == "error" else []
            skipped += result.status == "skipped"
            outputs += result.output is not None
        if not outputs:
            # Raised inside, so that an earlier output file is not replaced by one with nothing in it.
            raise ModelError(f"no row produced an output: {errors[0] if errors else 'the budget ran out'}")
    return Batch(n=len(rows), errors=len(errors), skipped=skipped, usage=meter.usage)
