"""`compile`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from redraft.cli import options
from redraft.cli.terminal import complain, json_output, progress

Optimizer = Annotated[str, Option(help="critique (ours), or DSPy's: bootstrap, random-search, mipro, simba, gepa.")]
Tune = Annotated[str | None, Option(metavar="STEPS", help="Of draft,critique,refine. Default: all.")]
PerInput = Annotated[int | None, Option(min=1, help="The most calls that one input may take. With auto: 16.")]
Critiques = Annotated[Path | None, Option(help="Critiques of your own: train inputs with `draft` and `critique`.")]
Escalate = Annotated[str | None, Option(metavar="MODEL", help="A stronger model, for the rows that need it.")]
SearchCalls = Annotated[int | None, Option(min=1, help="A cap on the search alone. Default: 800, or what fits.")]


def compile(
    target: Annotated[str, Argument(help="A built-in task, a task file, or a variant to start from.")],
    out: Annotated[Path, Option(help="Where to write the variant.")] = Path("variant.json"),
    name: Annotated[str | None, Option(help="Name the variant, so that TASK/NAME is a target.")] = None,
    task: Annotated[Path | None, Option(help="Use this task file's checks, metric and rows for a variant.")] = None,
    data: Annotated[
        Path | None, Option(help="Split and use these rows, and not the task's.", callback=options.dataset)
    ] = None,
    mapped: options.Map = None,
    optimizer: Optimizer = "critique",
    demos: Annotated[int | None, Option(min=0, help="The most examples for a tuned step.")] = None,
    demo_tokens: Annotated[int | None, Option(min=1, help="The most tokens of examples for a step.")] = None,
    tune: Tune = None,
    teacher: Annotated[str | None, Option(help="A stronger model that proposes critiques and instructions.")] = None,
    escalate: Escalate = None,
    critiques: Critiques = None,
    seed: Annotated[int, Option(min=0, help="Drives the choice of rows, example sets and samples.")] = 0,
    baselines: Annotated[bool, Option(help="Also test the fair baselines, where the budget allows.")] = True,
    track: Annotated[bool, Option(help="Log to MLflow.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the task, and give the calls and time.")] = False,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    method: options.Method = None,
    given: options.Set = None,
    rounds: options.Rounds = None,
    feedback: options.Feedback = None,
    calls_per_input: PerInput = None,
    reply_tokens: options.ReplyTokens = None,
    limit: options.Limit = None,
    threads: options.Threads = options.THREADS,
    ray: options.Ray = None,
    workers: options.Workers = None,
    search_calls: SearchCalls = None,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    no_cache: options.NoCache = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Tune a refiner on train and dev rows, test it once on held-out rows, and track it in MLflow."""
    from redraft.cli import compile_report, render
    from redraft.jobs.compile import CompileJob
    from redraft.jobs.compile_options import CompileOptions
    from redraft.jobs.sources import Source
    from redraft.jobs.targets import open_target
    from redraft.tasks.task import Task

    with json_output(as_json) as emit:
        opened, columns = open_target(target, trust_code=trust_code), options.columns(mapped, data)
        loaded = (Task.load(task) if task else opened.task).with_reply_tokens(reply_tokens)
        opened = opened.with_task(loaded.with_data(data, columns) if data else loaded)
        chosen = CompileOptions(
            out=out,
            budget=options.budget(max_calls, max_tokens, max_cost),
            search_calls=search_calls,
            optimizer=optimizer,
            demos=demos,
            demo_tokens=demo_tokens,
            tune=tune,
            teacher=teacher,
            escalate=escalate,
            critiques=critiques,
            method=method,
            calls_per_input=calls_per_input,
            settings=options.settings(method, given, rounds, feedback),
            baselines=baselines,
            limit=limit,
            seed=seed,
            threads=threads,
            track=track,
            name=name,
        )
        source = Source(opened.task, start=opened if opened.variant else None)
        job = CompileJob(source, options.model_options(model, api_base, no_cache, price), chosen)
        if dry_run and as_json:
            return emit({**job.estimate.model_dump(), "sensitivity": job.sensitivity.model_dump()})
        render.estimate(job.estimate)
        render.sensitivity(job.sensitivity)
        if dry_run:
            return None
        try:
            with options.spread(ray, workers), progress("calls") as show:
                compiled = job.run(show)
        except BaseException:
            if job.saved_to not in (None, out):
                complain(f"The best variant so far is in {job.saved_to}, untested.")
            raise
        if as_json:
            emit({"out": str(compiled.out), **compiled.to_json()})
        else:
            compile_report.compiled(compiled, compiled.out or out, capped=job.budget.capped)
    raise Exit(1 if compiled.held_out.tuned.lost and not compiled.held_out.sound else 0)
