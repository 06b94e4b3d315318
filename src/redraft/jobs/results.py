"""Scored rows, kept under `REDRAFT_HOME` so that `compare` needs no model call."""

import json
import logging
import time
from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError

from redraft.core.files import digest, home, write_text
from redraft.core.value import Row, Value
from redraft.evaluation.report import Report
from redraft.metrics import MODEL_CALLS
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class Result(Value):
    """Results pair only within one `exam`: the same rows, in whole or in part, under the same metric."""

    format: Literal[1] = 1
    task: str
    variant: str
    model: str
    exam: str
    time: float
    report: Report


def result_of(variant: Variant, rows: Sequence[Row], report: Report) -> Result:
    task = variant.task
    scoring = task.metrics
    code = [variant.files[use.code_file].sha256 for use in scoring if use.code_file]
    # A model that judges its own work gives marks that say nothing about another model's.
    judges = [
        [getattr(use, "model", variant.steps["draft"].model), task.rubric] for use in scoring if use.use in MODEL_CALLS
    ]
    return Result(
        task=task.name,
        variant=variant.id,
        model=" + ".join(dict.fromkeys(state.model for state in variant.steps.values())),
        exam=digest([sorted(map(digest, rows)), [use.model_dump() for use in scoring], code, *judges])[:12],
        time=time.time(),
        report=report,
    )


def store(result: Result) -> None:
    """A result on fewer rows never takes the place of one on more."""
    try:
        path = home("results") / f"{result.variant}-{result.exam}-{result.report.n}.json"
        write_text(path, result.model_dump_json())
    except OSError as error:
        logger.warning("The result could not be kept for `redraft compare`: %s", error)


def stored(variant: str = "*") -> list[Result]:
    """Oldest first."""
    results = []
    for path in home("results").glob(f"{variant}-*.json"):
        try:
            results.append(Result.model_validate(json.loads(path.read_text("utf-8"))))
        except (ValueError, ValidationError):
            logger.warning("%s is damaged or from a newer redraft, and is left out.", path)
    return sorted(results, key=lambda result: result.time)
