"""The target of `eval --against`: its stored result on the same rows, or else the program to score on them."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.evaluation.report import Report
from redraft.evaluation.row_result import RowResult
from redraft.jobs.targets import LoadedTarget, Target
from redraft.programs.runnable import Runnable
from redraft.tasks.task import Task
from redraft.tracking.catalog import with_rows
from redraft.variants import results
from redraft.variants.model_options import ModelOptions
from redraft.variants.tuned_on import was_tuned_on
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class Baseline(NamedTuple):
    """Has either a `stored` report with its `date`, or a `program` that is still to be scored on `rows`."""

    name: str
    variant: Variant
    rows: list[Row]
    program: Runnable | None = None
    stored: Report | None = None
    date: str | None = None


def baseline_for(
    opened: LoadedTarget, target: Target, task: Task, rows: Sequence[Row], chosen: Sequence[Row], options: ModelOptions
) -> Baseline:
    """Prepare `target` to be compared by `task`'s metric on the `chosen` ones of `rows`, less any it was tuned on."""
    opened.with_task(task)  # Refuses a target that takes other inputs.
    name = target.name if isinstance(target, Task | Variant) else str(target)
    inputs, is_tuned = task.definition.inputs, was_tuned_on(opened.variant)
    own_rows = [row for row in chosen if not is_tuned({field: row[field] for field in inputs})]
    if not own_rows:
        raise InputError(f"{name} was tuned on every one of these rows. Compare the two on new rows, with --data.")
    if len(own_rows) < len(chosen):
        logger.warning(
            "%s was tuned on %d of the rows, which the comparison leaves out.", name, len(chosen) - len(own_rows)
        )
    variant = opened.variant or opened.as_run(opened.program(options))
    exam, keys = results.exam_of(variant, task, rows), {RowResult.of(row, inputs).key for row in own_rows}
    for result in reversed(results.stored(variant.id)):
        is_alike = result.exam == exam and result.revisions == results.revisions_of(task)
        if is_alike and keys <= {row.key for row in result.report.scored}:
            report = with_rows(result).report.only(keys).but(name=name)
            return Baseline(name, variant, own_rows, stored=report, date=result.date)
    if opened.variant and options.model and options.main(variant).name != variant.steps["draft"].model:
        options = dataclasses.replace(options, model=None, price=None)  # A variant is compared on its own model.
    program = opened.program(options)
    return Baseline(name, opened.as_run(program), own_rows, program=program)
