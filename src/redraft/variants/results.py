"""Scored rows, kept under `REDRAFT_HOME` so that `compare` needs no model call."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, ValidationError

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
# The suffixes of the files beside a result: its scores, and the logged model or the run that has a result not yet here.
SCORES, IN_MLFLOW = ".scores", ".mlflow"
logger = logging.getLogger(__name__)


class Result(Value):
    """A variant's scored rows. Results pair only within one `exam`: the same rows under the same metric.

    `time` is when the rows were scored, and `oldest_reply` when the model gave the oldest reply behind them.
    `path` is where the whole result is kept, if this one holds only its scores.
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
    path: Path | None = Field(default=None, exclude=True)

    @property
    def key(self) -> str:
        """The same for all results of one variant on the same rows under the same metric."""
        return f"{self.variant}-{self.exam}-{self.report.n}"

    @property
    def stem(self) -> str:
        """The name of its files, without a suffix."""
        return f"{self.key}-{round(1000 * self.time)}"

    @property
    def date(self) -> str:
        return iso_date(self.time)

    def scores_json(self) -> str:
        """Return the result as JSON without its rows' texts and attempts, which are most of its size."""
        return self.model_copy(update={"report": self.report.scores_only()}).model_dump_json(exclude_defaults=True)

    @property
    def measured(self) -> float:
        return self.time if self.oldest_reply is None else self.oldest_reply


def result_of(
    variant: Variant, scored_by: Task, rows: Sequence[Row], report: Report, oldest_reply: float | None = None
) -> Result:
    return Result(
        task=scored_by.definition.name,
        variant=variant.id,
        model=" + ".join(dict.fromkeys(state.model for state in variant.steps.values())),
        exam=exam_of(variant, scored_by, rows),
        time=time.time(),
        oldest_reply=oldest_reply,
        report=report,
        prompts=describe(variant),
        revisions=revisions_of(scored_by),
    )


def exam_of(variant: Variant, scored_by: Task, rows: Sequence[Row]) -> str:
    """Return a hash of the rows and the metric, which two results must share to be paired."""
    task, code = scored_by.definition, scored_by.scoring_code
    scoring = scored_by.parts.scoring_uses
    # A model that judges its own work gives marks that say nothing about another model's.
    judges = [
        [getattr(use, "model", variant.steps["draft"].model), task.rubric] for use in scoring if use.use in MODEL_CALLS
    ]
    return digest([sorted(map(digest, rows)), [use.model_dump() for use in scoring], code, *judges])[:12]


def revisions_of(task: Task) -> dict[str, int]:
    return {use.use: REVISIONS[use.use] for use in task.definition.metrics if use.use in REVISIONS}


def iso_date(seconds: float) -> str:
    """Return a Unix time in ISO 8601, in the local time zone."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def revised_between(results: Sequence[Result]) -> str:
    """A caution, if a built-in metric was corrected after one of these results was stored and before another."""
    names = {name for result in results for name in result.revisions}
    if revised := sorted(name for name in names if len({result.revisions.get(name) for result in results}) > 1):
        return (
            f"Not all were scored by the present {', '.join(revised)}, which may account for a difference. "
            "Score the older again with `redraft eval`; its calls are reused."
        )
    return ""


def store(result: Result) -> None:
    """Add a result to those that are kept. Its scores also go in a small file of their own, which `compare` reads."""
    try:
        path = home("results") / f"{result.stem}.json"
        write_text(path, result.model_dump_json())
        write_text(path.with_suffix(SCORES), result.scores_json())
    except (OSError, InputError) as error:
        logger.warning("The result could not be kept for `redraft compare`: %s", error)


def store_scores(file: Path, variant: str, source: str) -> Result | None:
    """Keep a file of scores that came from MLflow, with a note of the `source` that has its rows, and return it."""
    if (scores := _read_scores(file)) is None or scores.variant != variant:
        return None
    path = home("results") / f"{scores.stem}.json"
    write_text(path.with_suffix(IN_MLFLOW), source)
    write_text(path.with_suffix(SCORES), file.read_text("utf-8"))
    return scores.model_copy(update={"path": path})


def is_stored(stem: str) -> bool:
    return any((home("results") / f"{stem}{suffix}").exists() for suffix in (".json", IN_MLFLOW))


def all_stored(variant: str = "*") -> list[Result]:
    """Return the scores of every result that was kept, oldest first. `catalog.with_rows` adds texts and attempts."""
    files = [file for suffix in (".json", IN_MLFLOW) for file in home("results").glob(f"{variant}-*{suffix}")]
    found = filter(None, map(_scores_of, sorted({file.with_suffix(".json") for file in files})))
    return sorted({(result.key, result.time): result for result in found}.values(), key=lambda result: result.time)


def stored(variant: str = "*") -> list[Result]:
    """Like `all_stored`, but with only the result that counts for each variant, set of rows and metric."""
    best: dict[str, Result] = {}
    for result in all_stored(variant):
        if result.key not in best or _supersedes(result, best[result.key]):
            best[result.key] = result
    return sorted(best.values(), key=lambda result: result.time)


def _supersedes(result: Result, earlier: Result) -> bool:
    """Whether `result` is scored by a corrected metric, or else is as fresh as `earlier` and failed no more often."""
    if result.revisions != earlier.revisions:
        return True
    return result.measured >= earlier.measured and _failures(result) <= _failures(earlier)


def _failures(result: Result) -> int:
    """Count the rows that failed, or that an unusable reply cut short."""
    return sum(row.status == "error" or bool(row.bad_replies) for row in result.report.rows)


def _scores_of(path: Path) -> Result | None:
    """Return the scores of the result at `path`. Their file is written again if it is missing, damaged or older."""
    file = path.with_suffix(SCORES)
    is_current = file.exists() and not (path.exists() and path.stat().st_mtime > file.stat().st_mtime)
    scores = _read_scores(file) if is_current else None
    if scores is None and path.exists() and (whole := read(path)):
        scores = Result.model_validate_json(text := whole.scores_json())
        with suppress(OSError, InputError):  # A home that is read-only can still be compared.
            write_text(file, text)
    return scores and scores.model_copy(update={"path": path})


def _read_scores(file: Path) -> Result | None:
    try:
        return Result.model_validate_json(file.read_bytes())
    except ValidationError:
        logger.warning("%s is damaged or from a newer redraft, and is left out.", file)
        return None


def read(path: Path) -> Result | None:
    try:
        return Result.model_validate(parse_with_attempts(path.read_text("utf-8")))
    except (ValueError, ValidationError):
        logger.warning("%s is damaged or from a newer redraft, and is left out.", path)
        return None
