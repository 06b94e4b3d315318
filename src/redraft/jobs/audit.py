"""Auditing whether a target's critiques cause its fixes."""

import logging
from collections.abc import Mapping
from typing import Any

from redraft.core.errors import InputError, ModelError
from redraft.core.progress import OnProgress, Progress
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Budget
from redraft.evaluation.audit import Audit
from redraft.evaluation.interventions import Interventions, first_rewrite
from redraft.evaluation.runner import Grader, run_rows
from redraft.jobs.evaluate import first_rows, frozen, job, require_limits
from redraft.jobs.preflight import try_scoring
from redraft.jobs.targets import Target, fetch_weights, open_target
from redraft.models.connect import Model
from redraft.models.judge import judging
from redraft.models.meter import metering
from redraft.tasks.task import Rows, Task
from redraft.tracking.audits import log_audit
from redraft.variants.model_options import ModelOptions
from redraft.variants.tuned_on import held_out_only, left_out_note

# Six reruns and two rewordings.
CALLS_PER_REWRITE = 8
logger = logging.getLogger(__name__)


def audit(
    target: Target,
    model: Model | ModelOptions | None = None,
    *,
    data: Rows | None = None,
    columns: Mapping[str, str] | None = None,
    task: Task | None = None,
    limit: int | None = None,
    budget: Budget | None = None,
    threads: int = DEFAULT_THREADS,
    trust_code: bool = False,
    track: bool = True,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> Audit:
    """`redraft audit`. The arguments are those of `evaluate`."""
    require_limits(budget, threads)
    opened = open_target(target, trust_code=trust_code).with_task(task)
    task, program = opened.task, frozen(opened.program(model, **settings))
    if program.refiner is None:
        raise InputError(f"the method {program.name!r} has no critic, so there is nothing to audit.")
    given = task.splits.test if data is None else task.read(data, columns)
    held_out = held_out_only(given, program, opened.variant)
    if not held_out:
        raise InputError("every row was tuned on, so nothing is left to audit on. Pass new rows with --data.")
    if len(held_out) < len(given):
        logger.warning("%s", left_out_note(len(given) - len(held_out)))
    rows = first_rows(held_out, limit)
    try_scoring(task, rows, with_checks=bool(program.spec.checks))
    variant, expected = opened.as_run(program), len(rows) * (program.most_calls + CALLS_PER_REWRITE)
    with job(program.models, budget, threads) as meter, judging(lambda: program.lm):
        if on_progress:
            meter.on_spend = lambda spent: on_progress(
                Progress(
                    stage="Auditing", done=spent.calls, total=max(expected, spent.calls + 1), replayed=meter.replayed
                )
            )
        fetch_weights(program)
        # Under a cap, most of it is kept for the reruns.
        with metering(budget and budget.share(1 / 3)):
            report = run_rows(program, rows, None, threads=threads)
        done = [
            (row, result.trajectory)
            for row, result in zip(rows, report.rows, strict=True)
            if result.trajectory and (result.status != "skipped" or first_rewrite(row, result.trajectory))
        ]
        if not done and not report.skipped:
            raise ModelError(f"no row produced an output: {report.rows[0].error}")
        interventions = Interventions(program, Grader(task.metric), threads)
        rewrites = [found for pair in done if (found := first_rewrite(*pair))]
        reliance, effects = interventions.on_critiques(rewrites)
        curves = interventions.on_steps([(row, trajectory.output) for row, trajectory in done])
    found_out = Audit(
        variant=variant.id,
        rows=len(done),
        unfinished=len(rows) - len(done) + len(rewrites) - reliance.n,
        reliance=reliance,
        effects=effects,
        curves=curves,
        usage=meter.usage,
    )
    if track:
        log_audit(variant, found_out)
    return found_out
