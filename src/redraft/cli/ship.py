"""`promote` and `upload`."""

from typing import Annotated

from typer import Argument, Exit, Option

from redraft.cli import options
from redraft.cli.terminal import json_output, say
from redraft.core.errors import InputError
from redraft.core.text import counted


def promote(
    target: Annotated[str, Argument(help="A variant file, a run id or name@alias.")],
    to: Annotated[str | None, Option(metavar="NAME@ALIAS", help="Default: the task's name, at production.")] = None,
    margin: Annotated[float, Option(min=0, max=100, help="The points of 100 by which it may be worse.")] = 0.0,
    require_proof: Annotated[
        bool, Option("--require-proof", help="Move only if the rows rule out that it is worse by over the margin.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Decide, but register and move nothing.")] = False,
    rollback: Annotated[bool, Option("--rollback", help="Undo the last promotion to TARGET, a name@alias.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Register a variant, and move an alias to it if it is not worse. If it is, the exit status is 1."""
    from redraft.jobs.promote import promote, roll_back

    if rollback and (to or margin or require_proof or dry_run):
        raise InputError("--rollback takes only the name@alias to roll back.")
    with json_output(as_json) as emit:
        if rollback:
            promotion = roll_back(target)
        else:
            promotion = promote(target, to, margin=margin / 100, require_proof=require_proof, dry_run=dry_run)
        emit(promotion.model_dump()) if as_json else say(promotion.verdict)
    raise Exit(0 if promotion.promoted else 1)


def upload(as_json: options.AsJson = False) -> None:
    """Send MLflow the compiles and served traces that it missed while it was down."""
    from redraft.tracking.compile_run import upload

    with json_output(as_json) as emit:
        run_ids, traces = upload()
        if as_json:
            return emit({"run_ids": run_ids, "traces": traces})
    sent = [*(f"run {run_id}" for run_id in run_ids), *([counted(traces, "trace")] if traces else [])]
    return say("\n".join(f"Uploaded {what}." for what in sent) or "No run or trace is waiting.")
