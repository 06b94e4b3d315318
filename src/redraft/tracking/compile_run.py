"""A compile as an MLflow run, with a child run for each candidate. A failure here never fails the compile."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from types import TracebackType
from typing import Any, Self

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import home
from redraft.evaluation.heldout import HeldOut
from redraft.optimizers.record import Candidate, Search
from redraft.tracking.logged_model import log_model
from redraft.tracking.metrics import compile_metrics
from redraft.tracking.prompts import register_prompts
from redraft.tracking.record import Record, pending
from redraft.tracking.store import VARIANT_FILE, cause_of, client, experiment_id, log_rows, log_values, reaching
from redraft.tracking.traces import log_traces
from redraft.variants.results import Result
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class CompileRun:
    """A context manager: an exception marks the run FAILED, and Ctrl-C KILLED."""

    def __init__(self, task: str, params: dict[str, Any], *, enabled: bool = True) -> None:
        self.run_id: str | None = None
        self._task, self._params, self._enabled, self._working = task, params, enabled, enabled
        self._started = int(time.time() * 1000)
        self._versions = {f"{name}_version": version(name) for name in ("redraft", "dspy")}
        self._begun: str | None = None

    def __enter__(self) -> Self:
        def start(mlflow: Any) -> None:
            self.run_id = self._begun = _begin(mlflow, self._task, self._started, self._params, self._versions)

        self._try(start)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind is not None:
            status = "KILLED" if kind is KeyboardInterrupt else "FAILED"
            self._try(lambda mlflow: mlflow.set_terminated(self.run_id, status))

    def log(self, variant: Variant, search: Search, held_out: HeldOut, result: Result | None) -> None:
        if not self._enabled:
            return
        known = {"started": self._started, "run_id": self._begun, "params": self._params, "versions": self._versions}
        record = Record.checked(**known, variant=variant, search=search, held_out=held_out, result=result)
        with suppress(OSError, InputError):
            record.save(record.path)
        self._try(lambda mlflow: _finish(mlflow, str(self.run_id), record))
        with suppress(OSError, InputError):
            if self._working:
                record.path.unlink()
            elif record.path.exists():
                logger.warning("The run is kept here. Once MLflow is back, send it with: redraft upload")

    def _try(self, action: Callable[[Any], object]) -> None:
        if not self._working:
            return
        try:
            with client() as mlflow:
                action(mlflow)
        except Exception as error:  # MLflow passes on the errors of whichever store it uses.
            self._working, self.run_id = False, None
            logger.warning("MLflow tracking failed, and the compile goes on without it: %s", cause_of(error))


def upload() -> list[str]:
    """Sends the compiles that MLflow missed, and returns their run ids."""
    run_ids = []
    with FileLock(home() / "upload.lock"):
        for path, record in pending().items():
            with reaching() as mlflow:
                if record.run_id:
                    _discard(mlflow, record.run_id)
                run_id = _begin(mlflow, record.variant.task.name, record.started, record.params, record.versions)
                record.but(run_id=run_id).save(path)
                _finish(mlflow, run_id, record)
            path.unlink()
            run_ids.append(run_id)
    return run_ids


def _begin(mlflow: Any, task: str, started: int, params: dict[str, Any], versions: dict[str, str]) -> str:
    run_id: str = mlflow.create_run(experiment_id(mlflow, task), started, versions, task).info.run_id
    log_values(mlflow, run_id, params)
    return run_id


def _finish(mlflow: Any, run_id: str, record: Record) -> None:
    variant, search, held_out = record.variant, record.search, record.held_out
    experiment = mlflow.get_run(run_id).info.experiment_id
    mlflow.log_text(run_id, variant.to_text(None), VARIANT_FILE)
    mlflow.log_text(run_id, search.model_dump_json(indent=2), "search.json")
    log_rows(mlflow, run_id, held_out.reports)
    params = {
        "variant": variant.id,
        "method": variant.method,
        **variant.settings.model_dump(),
        **{f"{step}_model": state.model for step, state in variant.steps.items()},
        **{f"{step}_examples": len(state.examples) for step, state in variant.steps.items()},
    }
    # The list of runs shows little but their names.
    method = variant.method if variant.settings.rounds else "draft"
    name = f"{100 * held_out.tuned.score:.1f} {method} {variant.id}" if held_out.tuned.n else f"{method} {variant.id}"
    tags = {"mlflow.runName": name, "mlflow.note.content": held_out.verdict}
    log_values(mlflow, run_id, params, compile_metrics(search, held_out), tags)
    model_id = log_model(mlflow, variant, record.result, run_id, record.params | params, held_out)
    register_prompts(mlflow, variant, experiment, run_id, model_id)
    log_traces(mlflow, experiment, run_id, model_id, variant, held_out.tuned)
    for candidate in search.candidates:
        _log_candidate(mlflow, experiment, run_id, candidate)
    mlflow.set_terminated(run_id)


def _log_candidate(mlflow: Any, experiment: str, parent: str, candidate: Candidate) -> None:
    name, tags = f"{candidate.stage}: {candidate.name}", {"mlflow.parentRunId": parent}
    child = mlflow.create_run(experiment, run_name=name, tags=tags).info.run_id
    params = {"stage": candidate.stage, "outcome": candidate.outcome, "examples": len(candidate.examples)}
    metrics = {
        "dev_score": candidate.score,
        "dev_rows": candidate.rows,
        "dev_gain": candidate.gain,
        "dev_calls_per_row": candidate.calls_per_row,
        "dev_tokens_per_row": candidate.tokens_per_row,
    }
    log_values(mlflow, child, params, metrics)
    mlflow.log_text(child, json.dumps(candidate.model_dump(mode="json"), indent=2), "candidate.json")
    mlflow.set_terminated(child)


def _discard(mlflow: Any, run_id: str) -> None:
    """What an outage left half logged. It is not there if the tracker is now another."""
    from mlflow.exceptions import MlflowException

    with suppress(MlflowException):
        experiment = mlflow.get_run(run_id).info.experiment_id
        for child in mlflow.search_runs([experiment], f"tags.mlflow.parentRunId = '{run_id}'"):
            mlflow.delete_run(child.info.run_id)
        mlflow.delete_run(run_id)
