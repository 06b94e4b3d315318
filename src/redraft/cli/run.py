"""`run`: refine one input and show each round, or refine a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from redraft.cli import options
from redraft.cli.terminal import json_output, progress, say
from redraft.core.errors import InputError, unknown_name
from redraft.core.trajectory import Attempt, Trajectory

if TYPE_CHECKING:
    from redraft.tasks.task import Task

STOPS = {
    "approved": "the critic approved",
    "checks_passed": "the checks passed",
    "score_reached": "the score threshold was reached",
    "repeated": "the output repeated itself",
    "unchanged": "the output hardly changed",
    "round_limit": "the round limit was reached",
    "bad_reply": "a reply was unusable",
    "budget": "the budget ran out",
}


def run(
    target: options.Target,
    pairs: Annotated[list[str] | None, Option("--input", metavar="NAME=VALUE", help="One for each input.")] = None,
    draft: Annotated[str | None, Option(help="Start from this text of your own.")] = None,
    data: Annotated[Path | None, Option(help="Refine every row of this file.")] = None,
    out: options.RowsOut = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    method: options.Method = "self-refine",
    rounds: options.Rounds = None,
    feedback: options.Feedback = None,
    limit: options.Limit = None,
    threads: options.Threads = options.THREADS,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    no_cache: options.NoCache = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Refine one input and show each round, or refine a file."""
    if bool(data) != bool(out) or (data and (pairs or draft)):
        raise InputError("pass either --input NAME=VALUE (and perhaps --draft), or --data FILE with --out FILE.")
    if draft is not None and not draft.strip():
        raise InputError("--draft is empty. Give it your text, or leave it out.")
    from redraft.cli.render import usage_line
    from redraft.jobs.refine import refine_file, refine_one
    from redraft.jobs.targets import open_target

    budget = options.budget(max_calls, max_tokens, max_cost)
    with json_output(as_json) as emit:
        opened = open_target(target, trust_code=trust_code)
        access = options.access(model, api_base, no_cache, price)
        program = opened.program(access, rounds=options.depth(method, rounds), feedback=feedback)
        if data and out:
            opened.require_free(out, data)
            with progress("rows") as show:
                batch = refine_file(
                    program, opened.task, data, out, limit=limit, budget=budget, threads=threads, on_progress=show
                )
            if as_json:
                return emit(batch.model_dump())
            say(f"Wrote {batch.n} rows to {out}: {batch.errors} failed, {batch.skipped} cut short by the budget.")
            return say(usage_line(batch.usage))
        inputs = _inputs(pairs or [], opened.task)
        trajectory = refine_one(program, inputs, draft=draft, budget=budget, watch=None if as_json else _show_attempt)
        if as_json:
            return emit({"output": trajectory.output, **trajectory.model_dump(mode="json")})
        _show_end(trajectory)
        return say(usage_line(trajectory.usage), "dim")


def _inputs(pairs: list[str], task: "Task") -> dict[str, Any]:
    names = task.definition.inputs
    inputs: dict[str, Any] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--input {pair}: write it as NAME=VALUE. The task takes: {', '.join(names)}.")
        if name not in names:
            raise InputError(unknown_name("input", name, names))
        if name in inputs:
            raise InputError(f"--input {name} is given twice. For a list, write one value with commas.")
        inputs[name] = value
    if missing := [name for name in names if not inputs.get(name, "").strip()]:
        raise InputError(f"the input {missing[0]!r} is missing. Add --input {missing[0]}=...")
    return task.read([inputs], labelled=False)[0]


def _show_attempt(index: int, attempt: Attempt) -> None:
    if attempt.critique:
        say(f"  Critic: {attempt.critique}".replace("\n", "\n    "), "cyan")
        return
    say(f"Round {index}" if index else "Draft", "bold")
    say(attempt.text)
    if attempt.score:
        said = "passed" if attempt.score.passed else f"{attempt.score.value:.2f}. {attempt.score.feedback}"
        say(f"  Checks: {said}".replace("\n", "\n    "), "yellow")


def _show_end(trajectory: Trajectory) -> None:
    faults = f" Unusable replies: {'; '.join(trajectory.bad_replies)}." if trajectory.bad_replies else ""
    picked = f"round {trajectory.pick}" if trajectory.pick else "the draft"
    say(f"\nStopped because {STOPS.get(trajectory.stop_reason, trajectory.stop_reason)}.{faults}")
    say(f"Output ({picked})", "bold")
    say(trajectory.output)
