"""Scored rows, kept under `REDRAFT_HOME` so that `compare` needs no model call."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import StringConstraints, ValidationError

from redraft.core.errors import InputError
from redraft.core.files import digest, home, write_text
from redraft.core.value import Row, Value
from redraft.evaluation.report import Report
from redraft.metrics import MODEL_CALLS
from redraft.programs.migrations import parse_with_attempts
from redraft.tasks.task import Task
from redraft.variants.prompts import describe
from redraft.variants.variant import Variant

# These go into a file's name, and a result may come from someone else's tracker.
Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]+$")]
# Built-ins that now score some outputs otherwise than they first did. Raise a number when one changes again.
REVISIONS = {
    **dict.fromkeys(["json_schema", "max_words", "required_words", "forbidden_words", "sql_match", "sql_runs"], 2),
    **dict.fromkeys(["exact_match", "numeric_match", "token_f1", "field_match", "program_answer"], 3),
    **dict.fromkeys(["python_tests", "python_runs", "code_speed", "readability"], 3),
    "aligned_judge": 2,
}
logger = logging.getLogger(__name__)


class Result(Value):
    """A variant's scored rows. Results pair only within one `exam`: the same rows under the same metric.

    `time` is when the rows were scored, and `oldest_reply` when the model gave the oldest reply behind them.
    """

    format: Literal[1] = 1
    task: str
    variant: Hash
    model: str
    exam: Hash
    time: float
    report: Report
    # As `redraft show` gives them, so that a comparison needs no variant file.
    prompts: dict[str, Any] = {}
    revisions: dict[str, int] = {}
    oldest_reply: float | None = None

    @property
    def measured(self) -> float:
        return self.time if self.oldest_reply is None else self.oldest_reply


def result_of(
    variant: Variant, scored_by: Task, rows: Sequence[Row], report: Report, oldest_reply: float | None = None
) -> Result:
    task, code = scored_by.definition, scored_by.scoring_code
    scoring = [use.without_required() for use in task.metrics]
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
        oldest_reply=oldest_reply,
        report=report,
        prompts=describe(variant),
        revisions={use.use: REVISIONS[use.use] for use in scoring if use.use in REVISIONS},
    )


def revised_between(results: Sequence[Result]) -> str:
    """A caution, if a built-in metric was corrected after one of these results was stored and before another."""
    names = {name for result in results for name in result.revisions}
    if revised := sorted(name for name in names if len({result.revisions.get(name) for result in results}) > 1):
        return (
            f"Not all were scored by the present {', '.join(revised)}, which may account for a difference. "
            "Score the older again with `redraft eval`; its calls are reused."
        )
    return ""


def store(result: Result, text: str | None = None) -> None:
    """Keep a result for `compare` and `promote`. `text` is its JSON, if that is at hand."""
    try:
        path = home("results") / f"{result.variant}-{result.exam}-{result.report.n}.json"
        earlier = read(path) if path.exists() else None
        if earlier is None or _supersedes(result, earlier):
            write_text(path, text or result.model_dump_json())
    except (OSError, InputError) as error:
        logger.warning("The result could not be kept for `redraft compare`: %s", error)


def _supersedes(result: Result, earlier: Result) -> bool:
    """Whether `result` is scored by a corrected metric, or else is as fresh as `earlier` and failed no more often."""
    if result.revisions != earlier.revisions:
        return True
    return result.measured >= earlier.measured and _failures(result) <= _failures(earlier)


def _failures(result: Result) -> int:
    """Rows that failed, or that an unusable reply cut short."""
    rows = result.report.rows
    return sum(row.status == "error" or bool(row.trajectory and row.trajectory.bad_replies) for row in rows)


def stored(variant: str = "*") -> list[Result]:
    """Oldest first."""
    return sorted(filter(None, map(read, home("results").glob(f"{variant}-*.json"))), key=lambda result: result.time)


def read(path: Path) -> Result | None:
    try:
        return Result.model_validate(parse_with_attempts(path.read_text("utf-8")))
    except (ValueError, ValidationError):
        logger.warning("%s is damaged or from a newer redraft, and is left out.", path)
        return None
