"""`run`: refine one input and show each round, or refine a file."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from redraft.cli import options
from redraft.cli.terminal import complain, json_output, progress, say
from redraft.core.errors import InputError, unknown_name
from redraft.core.text import counted

if TYPE_CHECKING:
    from redraft.core.usage import Usage
    from redraft.jobs.row_files import Batch
    from redraft.tasks.task import Task


def run(
    target: options.Target,
    pairs: Annotated[list[str] | None, Option("--input", metavar="NAME=VALUE", help="One for each input.")] = None,
    draft: Annotated[str | None, Option(help="Start from this text of your own.")] = None,
    data: Annotated[Path | None, Option(help="Refine every row of this file.", callback=options.dataset)] = None,
    mapped: options.Map = None,
    out: options.RowsOut = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    method: options.Method = None,
    given: options.Set = None,
    rounds: options.Rounds = None,
    feedback: options.Feedback = None,
    reply_tokens: options.ReplyTokens = None,
    limit: options.Limit = None,
    threads: options.Threads = options.THREADS,
    ray: options.Ray = None,
    workers: options.Workers = None,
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
    from redraft.cli import attempts
    from redraft.cli.render import usage_line
    from redraft.jobs.outputs import partial
    from redraft.jobs.refine import refine_file, refine_one
    from redraft.jobs.targets import open_target

    budget, columns = options.budget(max_calls, max_tokens, max_cost), options.columns(mapped, data)
    with json_output(as_json) as emit:
        opened = open_target(target, trust_code=trust_code)
        model_options = options.model_options(model, api_base, no_cache, price)
        settings = options.settings(method, given, rounds, feedback)
        program = opened.program(model_options, method, reply_tokens=reply_tokens, **settings)
        if data and out:
            for path in (out, partial(out)):
                opened.require_free(path, data)
            with options.spread(ray, workers), progress("rows") as show:
                batch, usage = refine_file(
                    program,
                    opened.task,
                    data,
                    out,
                    columns=columns,
                    limit=limit,
                    budget=budget,
                    threads=threads,
                    on_progress=show,
                )
            summary = {**asdict(batch), "out": str(batch.out), "usage": usage.model_dump()}
            emit(summary) if as_json else _report(batch, usage, out)
            raise Exit(1 if batch.failed else 0)
        inputs = _inputs(pairs, opened.task)
        watch = attempts.as_they_come() if program.is_chain and not as_json else None
        with options.spread(ray, workers):
            trajectory = refine_one(program, inputs, draft=draft, budget=budget, threads=threads, watch=watch)
        if as_json:
            result = {"output": trajectory.output, "failed_required": trajectory.failed_required}
            return emit(result | trajectory.model_dump(mode="json"))
        if not program.is_chain:
            attempts.as_a_tree(trajectory)
        attempts.ending(trajectory, is_chain=program.is_chain)
        return say(usage_line(trajectory.usage), "dim")


def _report(batch: "Batch", usage: "Usage", out: Path) -> None:
    from redraft.cli.render import usage_line

    say(
        f"Wrote {counted(batch.n, 'row')} to {batch.out}: "
        f"{batch.errors} failed, {batch.skipped} cut short by the budget."
    )
    if batch.first_error:
        say(f"The first failure: {batch.first_error}")
    if batch.failed_required:
        say(f"{counted(batch.failed_required, 'row')} failed a required check: see `failed_required`.", "bold")
    if batch.unfinished:
        rows = counted(batch.unfinished, "row")
        say(f"In {rows}, an unusable reply ended the refining early. The first: {batch.first_bad_reply}")
    say(usage_line(usage))
    if batch.out != out:
        complain(f"{out} is left as it was, since this run is less complete.")
    if batch.lost:
        complain(f"The model's server failed on {counted(batch.lost, 'row')}. Run the same command to finish them.")


def _inputs(given: list[str] | None, task: "Task") -> dict[str, Any]:
    names, inputs = task.definition.inputs, options.pairs("--input", given)
    if strange := [name for name in inputs if name not in names]:
        raise InputError(unknown_name("input", strange[0], names))
    if missing := [name for name in names if name not in inputs]:
        raise InputError(f"the input {missing[0]!r} is missing. Add --input {missing[0]}=...")
    return task.read([inputs], labelled=False)[0]
