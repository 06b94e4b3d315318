"""A compile as an MLflow run, with a child run for each candidate. A failure here never fails the compile."""

import json
import logging
import re
import time
from collections.abc import Callable
from importlib.metadata import version
from types import TracebackType
from typing import Any, Self

from redraft.core.usage import Spend
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report
from redraft.optimizers.record import Candidate, Search
from redraft.tracking.store import VARIANT_ARTIFACT, client, experiment_id
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class CompileRun:
    """A context manager: an exception marks the run FAILED, and Ctrl-C KILLED."""

    def __init__(self, task: str, params: dict[str, Any], *, enabled: bool = True) -> None:
        self.run_id: str | None = None
        self._task, self._params, self._working = task, params, enabled
        self._experiment = ""

    def __enter__(self) -> Self:
        def start(mlflow: Any) -> None:
            self._experiment = experiment_id(mlflow, self._task)
            versions = {f"{name}_version": version(name) for name in ("redraft", "dspy")}
            self.run_id = mlflow.create_run(self._experiment, run_name=self._task, tags=versions).info.run_id
            _log(mlflow, self.run_id, self._params, {})

        self._try(start)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        status = "FINISHED" if kind is None else "KILLED" if kind is KeyboardInterrupt else "FAILED"
        self._try(lambda mlflow: mlflow.set_terminated(self.run_id, status))

    def log(self, variant: Variant, search: Search, held_out: HeldOut) -> None:
        def everything(mlflow: Any) -> None:
            mlflow.log_text(self.run_id, variant.to_text(None), VARIANT_ARTIFACT)
            mlflow.log_text(self.run_id, search.model_dump_json(indent=2), "search.json")
            for report in held_out.reports:
                rows = "".join(row.model_dump_json() + "\n" for row in report.rows)
                mlflow.log_text(self.run_id, rows, f"test_rows/{_key(report.name)}.jsonl")
            params = {
                "variant": variant.id,
                "method": variant.method,
                **variant.settings.model_dump(),
                **{f"{step}_model": state.model for step, state in variant.steps.items()},
                **{f"{step}_examples": len(state.examples) for step, state in variant.steps.items()},
            }
            tags = {"mlflow.runName": variant.name, "mlflow.note.content": held_out.verdict}
            _log(mlflow, self.run_id, params, _metrics(search, held_out), tags)
            for candidate in search.candidates:
                self._log_candidate(mlflow, candidate)

        self._try(everything)

    def _log_candidate(self, mlflow: Any, candidate: Candidate) -> None:
        tags = {"mlflow.parentRunId": self.run_id}
        child = mlflow.create_run(
            self._experiment, run_name=f"{candidate.stage}: {candidate.name}", tags=tags
        ).info.run_id
        params = {"stage": candidate.stage, "outcome": candidate.outcome, "examples": len(candidate.examples)}
        metrics = {
            "dev_score": candidate.score,
            "dev_rows": candidate.rows,
            "dev_gain": candidate.gain,
            "dev_tokens_per_row": candidate.tokens_per_row,
        }
        _log(mlflow, child, params, metrics)
        mlflow.log_text(child, json.dumps(candidate.model_dump(mode="json"), indent=2), "candidate.json")
        mlflow.set_terminated(child)

    def _try(self, action: Callable[[Any], object]) -> None:
        if not self._working:
            return
        try:
            with client() as mlflow:
                action(mlflow)
        except Exception as error:  # MLflow passes on the errors of whichever store it uses.
            self._working, self.run_id = False, None
            cause = re.sub(r"//[^/@\s]*@", "//", str(error).partition("\n")[0])[:200]
            logger.warning("MLflow tracking failed, and the compile goes on without it: %s", cause)


def _metrics(search: Search, held_out: HeldOut) -> dict[str, float | None]:
    metrics = {**_spend("search", search.spent), **_spend("report", held_out.spent)}
    metrics["paid_calls"] = search.usage.paid.calls + held_out.usage.paid.calls
    if search.funnel:
        metrics |= {f"critiques_{name}": getattr(search.funnel, name) for name in ("proposed", "helped", "kept")}
    if held_out.tuned.n == 0:
        return metrics
    gain, diagnosis = held_out.gain, held_out.diagnosis
    metrics |= {"test_rows": gain.n, "gain": gain.mean, "gain_low": gain.interval[0], "gain_high": gain.interval[1]}
    metrics |= {"rows_fixed": gain.fixed, "rows_broken": gain.broken, "oracle_ceiling": diagnosis.oracle_ceiling}
    metrics |= {"critic_precision": diagnosis.precision, "critic_recall": diagnosis.recall}
    for report in held_out.reports:
        metrics |= _scores(report)
    return metrics | {f"tuned_part_{_key(name)}": value for name, value in held_out.tuned.parts.items()}


def _scores(report: Report) -> dict[str, float | None]:
    values = {
        "score": report.score,
        "score_low": report.interval[0],
        "score_high": report.interval[1],
        "errors": report.errors,
        "calls_per_row": report.calls_per_row,
        "tokens_per_row": report.tokens_per_row,
    }
    return {f"{_key(report.name)}_{name}": value for name, value in values.items()}


def _spend(stage: str, spend: Spend) -> dict[str, float | None]:
    return {f"{stage}_calls": spend.calls, f"{stage}_tokens": spend.tokens, f"{stage}_cost": spend.cost}


def _key(name: str) -> str:
    """MLflow refuses a key such as `pass@1`."""
    return re.sub(r"\W+", "_", name)[:100]


def _log(
    mlflow: Any, run_id: str | None, params: dict[str, Any], metrics: dict[str, Any], tags: dict[str, str] | None = None
) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    mlflow.log_batch(
        run_id,
        metrics=[Metric(key, float(value), now, 0) for key, value in metrics.items() if value is not None],
        params=[Param(key, str(value)) for key, value in params.items()],
        tags=[RunTag(key, value) for key, value in (tags or {}).items()],
    )
