"""`feedback`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from redraft.cli import options
from redraft.cli.terminal import json_output, say
from redraft.core.text import counted


def feedback(
    task: Annotated[str, Argument(help="A task's name, or any target of that task.")],
    out: Annotated[Path, Option(help="The .jsonl or .csv file to write.")],
    question: Annotated[str | None, Option(help="The name of the assessment. Default: the most used.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Write the traces that people rated in MLflow as rows for `align`."""
    from redraft.jobs.feedback import feedback

    with json_output(as_json) as emit:
        rows = feedback(task, out, question=question)
        commented = sum(bool(row["comment"]) for row in rows)
        if as_json:
            return emit({"out": str(out), "ratings": len(rows), "comments": commented})
    return say(f"Wrote {counted(len(rows), 'rating')} to {out}, {commented} with a comment.")
