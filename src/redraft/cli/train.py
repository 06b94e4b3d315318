"""`train`."""

import shlex
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from redraft.cli import options
from redraft.cli.start import command
from redraft.cli.terminal import json_output, progress, say, table
from redraft.core.text import counted

if TYPE_CHECKING:
    from redraft.jobs.train import Trained

Kind = Annotated[str, Argument(help="star (right attempts), dpo (better over worse) or prm (a step scorer).")]
Student = Annotated[str | None, Option(help="The model to train: local:<hub repo or checkpoint folder>.")]
Teacher = Annotated[str | None, Option(help="A stronger model that runs TARGET to write the rows.")]
CollectOnly = Annotated[bool, Option("--collect-only", help="Write the rows and stop. Needs no torch.")]
Step = Annotated[Literal["draft", "critique"] | None, Option(help="dpo: the step to train. Default: draft.")]
WarmUp = Annotated[bool, Option("--warm-up", help="dpo: first train on the teacher's outputs.")]
Steps = Annotated[Path | None, Option(help="prm: labelled solutions, as the task's inputs with `steps` and `label`.")]


def train(
    kind: Kind,
    target: options.Target,
    out: Annotated[Path, Option(help="The folder for the rows, the weights and the variant.")] = Path("trained"),
    model: Student = None,
    teacher: Teacher = None,
    collect_only: CollectOnly = False,
    data: Annotated[
        Path | None, Option(help="Split and use these rows, and not the task's.", callback=options.dataset)
    ] = None,
    mapped: options.Map = None,
    train_rows: Annotated[int | None, Option(min=1, help="Use only the first train rows.")] = None,
    drafts: Annotated[int | None, Option(min=1, help="Drafts of each train row. Default: 2.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="Default: 3 for star, 2 for dpo, 1 for prm.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: 3e-4, or 5e-5 for dpo.")] = None,
    min_score: Annotated[float | None, Option(help="The score, up to 1, that counts as right. Default: 1.")] = None,
    iterations: Annotated[int | None, Option(min=1, help="star: the most rounds of training. Default: 3.")] = None,
    step: Step = None,
    min_gap: Annotated[float | None, Option(help="dpo: a pair's least gap in score, up to 1. Default: 0.1.")] = None,
    warm_up: WarmUp = False,
    steps: Steps = None,
    completions: Annotated[int | None, Option(min=1, help="prm: tries from each step. Default: 8.")] = None,
    seed: Annotated[int, Option(min=0, help="Drives the samples and the training.")] = 0,
    track: Annotated[bool, Option(help="Log to MLflow.")] = True,
    api_base: options.ApiBase = None,
    method: options.Method = None,
    given: options.Set = None,
    rounds: options.Rounds = None,
    feedback: options.Feedback = None,
    reply_tokens: options.ReplyTokens = None,
    limit: Annotated[int | None, Option(min=1, help="Test on only the first held-out rows.")] = None,
    threads: options.Threads = options.THREADS,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    no_cache: options.NoCache = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Train a model on TARGET's refinements, and compare it with its base on held-out rows."""
    from redraft.jobs.train import train

    chosen = {
        "train_rows": train_rows,
        "drafts": drafts,
        "epochs": epochs,
        "learning_rate": learning_rate,
        "min_score": min_score,
        "iterations": iterations,
        "step": step,
        "min_gap": min_gap,
        "warm_up": warm_up or None,
        "steps": steps,
        "completions": completions,
        "seed": seed,
        "reply_tokens": reply_tokens,
    }
    settings = options.settings(method, given, rounds, feedback)
    settings |= {name: value for name, value in chosen.items() if value is not None}
    with json_output(as_json) as emit:
        with progress("done") as show:
            trained = train(
                kind,
                target,
                options.model_options(model, api_base, no_cache, price),
                out=out,
                teacher=teacher,
                collect_only=collect_only,
                method=method,
                data=data,
                columns=options.columns(mapped, data or steps),
                limit=limit,
                budget=options.budget(max_calls, max_tokens, max_cost),
                threads=threads,
                trust_code=trust_code,
                track=track,
                on_progress=show,
                **settings,
            )
        emit(trained.to_json()) if as_json else _show(trained, kind)
    if trained.held_out and trained.held_out.has_no_output:
        raise Exit(1)


def _show(trained: "Trained", kind: str) -> None:
    from redraft.cli.render import faults, usage_line
    from redraft.evaluation.heldout import points, score

    collected, held_out = trained.collected, trained.held_out
    origins = ", ".join(f"{n} {origin}" for origin, n in Counter(row.origin for row in collected.rows).items())
    say(f"Training rows: {len(collected.rows)} ({origins}), from {collected.tried} tried, in {trained.rows_file}")
    if collected.unfinished:
        say(f"{counted(collected.unfinished, 'row')} met the cap or an outage. Run it again, or raise the cap.")
    if trained.stages:
        say()
        table(
            ["Stage", ">Rows", ">Loss at first", ">At last", ">Dev score", ""],
            [
                (
                    stage.collected.stage,
                    len(stage.collected.rows),
                    *_first_and_last(stage.learned.losses),
                    f"{100 * stage.dev.score:.1f}" if stage.dev and stage.dev.n else "",
                    "kept" * (stage.collected is collected),
                )
                for stage in trained.stages
            ],
        )
    if held_out:
        measure = "naming the first wrong step" if kind == "prm" else "the task's metric"
        say(f"\nHeld out: {measure}, with 95% intervals", "bold")
        table(
            ["", ">Rows", ">Score", ">Over the base"],
            [
                (r.name, r.n, score(r), "" if r is held_out.base else points(r.against(held_out.base)))
                for r in held_out.reports
            ],
        )
        faults(*held_out.reports)
        say(f"\n{held_out.verdict}", "bold")
    say(usage_line(trained.usage), "dim")
    if trained.variant:
        variant = shlex.quote(str(trained.rows_file.with_name("variant.json")))
        say(f"Variant {trained.variant.id} runs {trained.model}. Its outputs: {command()} eval {variant} --out out.csv")
    else:
        say(f"For another trainer: {command()} export {shlex.quote(str(trained.rows_file))} --format trl (or openai)")
    if trained.run_id:
        say(f"MLflow run {trained.run_id}. Open MLflow with: {command()} ui")


def _first_and_last(losses: list[float]) -> tuple[str, str]:
    """Means of a fifth of the steps, since one step's loss is mostly its rows'."""
    some = max(1, len(losses) // 5)
    return f"{fmean(losses[:some]):.2f}", f"{fmean(losses[-some:]):.2f}"
