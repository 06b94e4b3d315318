"""Scoring a target on its test rows, or on yours."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dspy

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest
from redraft.core.progress import OnProgress, Progress
from redraft.core.text import counted
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.time_left import duration
from redraft.core.usage import Budget
from redraft.core.value import Row
from redraft.evaluation.comparison import Comparison
from redraft.evaluation.gate import Evaluation, slices
from redraft.evaluation.report import Report
from redraft.evaluation.runner import Grader, run_rows
from redraft.jobs.baseline import baseline_for
from redraft.jobs.outputs import Resumable
from redraft.jobs.preflight import require_prices, try_scoring
from redraft.jobs.sources import Source, own_program, source_of
from redraft.jobs.targets import LoadedTarget, Target, as_task, fetch_weights, open_target
from redraft.models.connect import Model, running_job
from redraft.models.meter import Meter, metering
from redraft.models.metered import MeteredLM
from redraft.programs.runnable import Runnable
from redraft.tasks.task import Rows, Scoring, Task
from redraft.tracking.evaluations import log_evaluation
from redraft.variants import library, results
from redraft.variants.looks import count_look
from redraft.variants.model_options import ModelOptions
from redraft.variants.tuned_on import held_out_only, left_out_note
from redraft.variants.variant import Variant

DAY = 24 * 3600

logger = logging.getLogger(__name__)


def evaluate(
    target: Target | dspy.Module,
    model: Model | ModelOptions | None = None,
    *,
    method: str | None = None,
    data: Rows | None = None,
    metric: Scoring | None = None,
    columns: Mapping[str, str] | None = None,
    task: Task | type[dspy.Signature] | dspy.Module | str | None = None,
    against: Target | None = None,
    by: str | None = None,
    fail_under: float | None = None,
    track: bool = True,
    limit: int | None = None,
    budget: Budget | None = None,
    threads: int = DEFAULT_THREADS,
    trust_code: bool = False,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a task, a variant, or a DSPy module as it stands: a refiner, a pipeline or any other.

    `task` gives other checks, metric and rows, or a variant's own where they were written in Python.
    A module's result is not stored for `compare`, as no variant stands for it.

    `against` is a task or a variant to compare with row by row, and `by` a column to give the score for each value of.
    The report's `passed` is false if it is clearly worse than `against`, or scores below `fail_under` (from 0 to 1).
    """
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise InputError("fail_under must be from 0 to 1, as scores in Python are.")
    require_limits(budget, threads)
    data = list(data) if isinstance(data, Iterator) else data  # It is read twice.
    if isinstance(target, dspy.Module):
        source = _source_of_module(target, as_task(task, None), metric, has_rows=data is not None)
        opened = LoadedTarget(source.task, None)
    else:
        source, opened = None, open_target(target, trust_code=trust_code)
    given_task = as_task(task, opened.variant)
    task = given_task or opened.task
    task = task if metric is None else task.with_metric(metric)
    if data is not None and opened.variant is None:
        task = task.with_data(data, columns)
    opened = opened.with_task(task)
    rows = task.splits.test if data is None else task.read(data, columns)
    if source and source.program:
        program = frozen(_on_model(source, ModelOptions.of(model), method, settings))
    else:
        program = frozen(opened.program(model, method or ("draft" if source else None), **settings))
    held_out = held_out_only(rows, program, opened.variant)
    chosen = first_rows(held_out or rows, limit)
    if not held_out:
        logger.warning("All of these rows were tuned on. Their score is no test, and is not kept for `compare`.")
    elif len(held_out) < len(rows):
        logger.warning("%s", left_out_note(len(rows) - len(held_out)))
    if not held_out and (against is not None or fail_under is not None):
        raise InputError("every one of these rows was tuned on, so they can't pass or fail the variant. Give new rows.")
    if by is not None and not any(by in row for row in chosen):
        raise InputError(f"--by: {unknown_name('column', by, map(str, chosen[0]))}")
    try_scoring(task, chosen, with_checks=opened.variant is None or bool(program.spec.checks))
    variant = None if source else opened.as_run(program)
    baseline = None
    if against is not None:
        opened_other = open_target(against, trust_code=trust_code)
        opened_other = opened_other.with_task(given_task) if opened_other.variant else opened_other
        baseline = baseline_for(opened_other, against, task, rows, chosen, ModelOptions.of(model))
        if variant and results.exam_of(variant, task, rows) != results.exam_of(baseline.variant, task, rows):
            raise InputError("the two would each be judged by their own model. Give the task's judge a `model`.")
    other = frozen(baseline.program) if baseline and baseline.program else None
    models = [*program.models, *(other.models if other else ())]
    require_prices(models, budget, task)
    resumable = Resumable(models, "eval", variant.id if variant else task.name, chosen)
    grade, kept = Grader(task.metric), list[results.Result]()

    def score(name: str, program: Runnable, own_rows: list[Row], stage: str) -> Report:
        on_row = row_progress(stage, len(own_rows), on_progress)
        group, labels = task.definition.group, task.definition.label_columns
        return run_rows(program, own_rows, grade, threads=threads, name=name, group=group, labels=labels, on_row=on_row)

    def keep(variant: Variant | None, report: Report, oldest_reply: float) -> None:
        if variant and held_out and report.sound and not report.all_failed:
            kept.append(results.result_of(variant, task, rows, report, oldest_reply))
            results.store(kept[-1])
            library.keep(variant)
            count_look(variant, rows)

    with job(models, budget, threads) as meter:
        for each in filter(None, (program, other)):
            fetch_weights(each)
        resumable.start()
        report = score(_name(target, opened, {"method": method, **settings}), program, chosen, "Scoring")
        report = report.but(judging=meter.usage.beyond(report.usage), tuned_on=len(rows) - len(held_out))
        keep(variant, report, meter.oldest_reply)
        theirs = baseline.stored if baseline else None
        if baseline and other:
            theirs = score(baseline.name, other, baseline.rows, f"Scoring {baseline.name}")
            keep(baseline.variant, theirs, meter.oldest_reply)
    if not any(row.status == "skipped" or row.worth_retrying for each in (report, theirs) if each for row in each.rows):
        resumable.finish()
    evaluation = Evaluation(
        **vars(report),
        date=results.iso_date(time.time()),
        by=by,
        slices=slices(report, [row.get(by) for row in chosen]) if by is not None else {},
        comparison=Comparison.of(report, theirs, baseline.date) if baseline and theirs else None,
        fail_under=fail_under,
    )
    if not track or not report.sound or report.all_failed:
        return evaluation
    params = {"model": " + ".join(dict.fromkeys(lm.name for lm in program.models)), "test_hash": digest(chosen)[:12]}
    params |= {"variant": variant.id, "method": variant.method} if variant else {}
    return evaluation.but(run_id=log_evaluation(task.name, evaluation, params, kept))


@contextmanager
def job(models: Sequence[MeteredLM], budget: Budget | None, threads: int) -> Iterator[Meter]:
    """Run the block as one job: its calls are journaled, and are counted and capped by one outermost meter."""
    require_prices(models, budget)
    with metering(budget, threads) as meter, running_job(models):
        yield meter
    if meter.replayed:
        logger.info("%s", _replay_note(meter))
    if meter.too_small and not meter.spent.calls:
        logger.warning("No call was made: %s.", meter.too_small)


def _replay_note(meter: Meter) -> str:
    seconds = time.time() - meter.oldest_reply
    age = duration(seconds) if seconds < 2 * DAY else counted(int(seconds / DAY), "day")
    oldest = f"is {age} old" if meter.oldest_reply else "has no date, as an earlier redraft stored it"
    return (
        f"The journal answered {meter.replayed:,} of {counted(meter.spent.calls, 'call')}, and its oldest reply "
        f"{oldest}. To ask the model again, pass --no-cache."
    )


def frozen(program: Runnable) -> Runnable:
    """What is measured must not learn meanwhile."""
    return program.with_settings(learn=False) if getattr(program.settings, "learn", False) else program


def require_limits(budget: Budget | None, threads: int) -> None:
    if not isinstance(budget, Budget | None):
        raise InputError("budget must be a redraft.Budget, such as Budget(max_calls=300).")
    if threads < 1:
        raise InputError("threads must be 1 or more.")


def first_rows(rows: list[Row], limit: int | None) -> list[Row]:
    if limit is not None and limit < 1:
        raise InputError("limit must be 1 or more.")
    if not rows:
        raise InputError("there are no test rows. Add rows to the task's data; about 60 in all is a fair start.")
    return rows[:limit]


def row_progress(stage: str, total: int, on_progress: OnProgress | None) -> Any:
    def on_row(done: int) -> None:
        if on_progress:
            on_progress(Progress(stage=stage, done=done, total=total))

    on_row(0)
    return on_row


def _source_of_module(module: dspy.Module, task: Task | None, metric: Scoring | None, *, has_rows: bool) -> Source:
    if isinstance(module, Runnable) and (task or has_rows):
        return Source(Task.from_spec(module.spec), module)
    if task and not isinstance(module, Runnable):
        raise InputError("a module of your own takes no `task`. Pass it data and a metric.")
    return source_of(module, metric=metric)


def _on_model(source: Source, model_options: ModelOptions, method: str | None, settings: dict[str, Any]) -> Runnable:
    program = own_program(source, model_options, method, settings)
    if model_options.model and model_options.other(model_options.model).name not in [
        model.name for model in program.models
    ]:
        raise InputError(f"the program has a model of its own, {program.lm.name}. To score another, use set_lm first.")
    return program


def _name(target: Target | dspy.Module, opened: LoadedTarget, settings: dict[str, Any]) -> str:
    changed = [f"{name}={value}" for name, value in settings.items() if value is not None]
    if isinstance(target, dspy.Module):
        return ", ".join([type(target).__name__, *changed])
    return ", ".join([opened.path.name if opened.path else "tuned" if opened.variant else "untuned", *changed])
