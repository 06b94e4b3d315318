"""`eval` and `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from redraft.cli import options
from redraft.cli.terminal import complain, json_output, progress, say
from redraft.core.errors import InputError, ModelError
from redraft.core.files import require_writable, write_output


def evaluate(
    target: options.Target,
    data: Annotated[
        Path | None, Option(help="Score these rows, and not the test split.", callback=options.dataset)
    ] = None,
    mapped: options.Map = None,
    task: Annotated[Path | None, Option(help="Use this task file's checks, metric and rows for a variant.")] = None,
    out: options.RowsOut = None,
    against: Annotated[
        str | None, Option(metavar="TARGET", help="List the rows that differ from it, and exit 1 if clearly worse.")
    ] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also give the score for each value of a column.")] = None,
    fail_under: Annotated[float | None, Option(min=0, max=100, help="Exit 1 below this score, out of 100.")] = None,
    track: Annotated[bool, Option(help="Log to MLflow.")] = True,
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
    """Score a task or a variant on held-out rows."""
    from redraft.cli import eval_report, render
    from redraft.jobs.evaluate import evaluate
    from redraft.jobs.outputs import partial, sole_writer
    from redraft.jobs.row_files import require_row_file, writing_rows
    from redraft.jobs.targets import open_target
    from redraft.tasks.task import Task

    if fail_under and fail_under < 1:
        raise InputError(f"--fail-under is from 0 to 100. For {fail_under:.0%}, write {100 * fail_under:g}.")
    if out:
        require_row_file(out)
        opened = open_target(target)
        for path in (out, partial(out)):
            opened.require_free(path, data, task, Path(against) if against else None)
    with json_output(as_json) as emit, sole_writer(out):
        with options.spread(ray, workers), progress("rows") as show:
            report = evaluate(
                target,
                options.model_options(model, api_base, no_cache, price),
                method=method,
                task=Task.load(task) if task else None,
                data=data,
                columns=options.columns(mapped, data),
                against=against,
                by=by,
                fail_under=None if fail_under is None else fail_under / 100,
                track=track,
                limit=limit,
                budget=options.budget(max_calls, max_tokens, max_cost),
                threads=threads,
                trust_code=trust_code,
                on_progress=show,
                reply_tokens=reply_tokens,
                **options.settings(method, given, rounds, feedback),
            )
        if report.all_failed:
            raise ModelError(
                f"no row produced an output: {next(row.error for row in report.rows if row.status == 'error')}"
            )
        if out and any(row.output for row in report.rows):
            checks = (Task.load(task) if task else opened.task).definition.checks
            required = bool(report.failed_required) or any(use.is_required for use in checks)
            with writing_rows(out, list(report.rows[0].inputs), scored=True, required=required) as file:
                for row in report.rows:
                    file.write(row)
            if file.out != out:
                complain(f"{out} is left as it was, since this run is less complete. Its rows are in {file.out}.")
        if as_json:
            emit(report.to_json())
        else:
            render.evaluation(report)
            eval_report.gate(report)
    raise Exit(1 if (report.lost and not report.sound) or not report.passed else 0)


def compare(
    targets: Annotated[
        list[str] | None,
        Argument(help="Variants, TASK/NAME, ids, or a task for its results here and in MLflow. Default: all here."),
    ] = None,
    html: Annotated[Path | None, Option(help="Also write one self-contained page to this file.")] = None,
    dated: Annotated[bool, Option("--history", help="List every stored result by date, and rank nothing.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Rank variants by paired differences, from stored results and with no model call."""
    from redraft.cli import eval_report, render
    from redraft.jobs.compare import compare, history
    from redraft.page.page import page

    with json_output(as_json) as emit:
        if html and html.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--html {html}: name a .html file.")
        if dated:
            if html:
                raise InputError("--history writes no page. Leave out --html.")
            found = history(*targets or ())
            emit({"history": found.to_records()}) if as_json else eval_report.history(found)
            return
        rankings = compare(*targets or ())
        if html and rankings:
            require_writable(html)
            write_output(html, page(rankings))
        if as_json:
            emit({"rankings": [ranking.summary() for ranking in rankings]})
        else:
            render.rankings(rankings)
            if html and rankings:
                say(f"Wrote {html}.")
