"""The `align` command."""

import shlex
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from redraft.cli import options
from redraft.cli.terminal import json_output, progress, say, table

if TYPE_CHECKING:
    from redraft.jobs.align import Aligned

Ratings = Annotated[
    Path, Option(help="The task's inputs, with `output` and `rating`, or `better` and `worse`; and any `comment`.")
]
Out = Annotated[Path | None, Option(help="Where to write the judge. Default: where the task finds it by itself.")]
Map = Annotated[list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="The column of --ratings for a field.")]


def align(
    task: Annotated[str, Argument(help="A built-in task's name or a task file.")],
    ratings: Ratings,
    out: Out = None,
    mapped: Map = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    threads: options.Threads = options.THREADS,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    no_cache: options.NoCache = False,
    as_json: options.AsJson = False,
) -> None:
    """Tune the task's judge to people's ratings, and report its agreement with held-out ones."""
    from redraft.jobs.align import align
    from redraft.tasks.judge_file import judge_path, takes_a_judge
    from redraft.tasks.task import Task

    with json_output(as_json) as emit:
        loaded = Task.load(task, aligned=False)
        usual = judge_path(loaded.definition, loaded.source or Path(task))
        path = out or usual
        with progress("calls") as show:
            aligned = align(
                loaded,
                ratings,
                options.model_options(model, api_base, no_cache, price),
                out=path,
                columns=options.pairs("--map", mapped),
                budget=options.budget(max_calls, max_tokens, max_cost),
                threads=threads,
                on_progress=show,
            )
        if as_json:
            return emit({"out": str(path), **aligned.to_json()})
    _show(aligned)
    if path.resolve() == usual.resolve() and takes_a_judge(loaded.definition):
        say(f"Wrote {path}. It is the task's metric while it is there: redraft compile {shlex.quote(task)}")
    else:
        say(f'Wrote {path}. To score with it, add a metric with use = "aligned_judge" and judge = its path.')
    return None


def _show(aligned: "Aligned") -> None:

    from redraft.evaluation.stats import mean_interval
    from redraft.evaluation.verdicts import points
    from redraft.jobs.align import ALIGNED

    def agreement(each: list[float]) -> str:
        low, high = mean_interval(each)
        return f"{100 * fmean(each):.1f} [{100 * low:.1f}, {100 * high:.1f}]"

    tried = [(name, f"{100 * score:.1f}", "chosen" * (name == aligned.chosen)) for name, score in aligned.dev.items()]
    table(["Tried on dev", ">Pairs in people's order", ""], tried)
    if guidelines := aligned.judge.prompt.guidelines:
        say(f"\nIts guidelines:\n{guidelines}")
    say(f"\nAgreement with {aligned.judge.agreement.ratings} held-out {aligned.kind}, with 95% intervals:")
    table(
        ["Judge", ">Agreement", ">Aligned over this"],
        [(n, agreement(each), "" if n == ALIGNED else points(aligned.over(n))) for n, each in aligned.test.items()],
    )
    say()
    for note in aligned.notes:
        say(note, "yellow")
