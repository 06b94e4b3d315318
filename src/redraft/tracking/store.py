"""Reaching the MLflow store: the one that `MLFLOW_TRACKING_URI` names, else SQLite under `REDRAFT_HOME`."""

import logging
import os
import re
import socket
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from redraft.core.errors import InputError, RedraftError
from redraft.core.files import home
from redraft.evaluation.report import Report
from redraft.tracking.metrics import key_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

Found = TypeVar("Found")
VARIANT_FILE = "variant.json"
# MLflow's own defaults block for four minutes when its server is down.
_IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{(home() / 'mlflow.db').as_posix()}"


@contextmanager
def client() -> Iterator["MlflowClient"]:
    """Explicit run ids on a client of our own leave a caller's active run alone."""
    from mlflow import MlflowClient

    uri = tracking_uri()
    # The registries look a run up in the default store, whatever store their client was given.
    wanted = {**_IMPATIENT, "MLFLOW_TRACKING_URI": uri}
    added = [name for name in wanted if not os.environ.get(name)]
    os.environ.update({name: wanted[name] for name in added})
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        _require_openable(uri)
        # Processes that open a new SQLite store together crash in its migration.
        with FileLock(home() / "mlflow.lock"):
            opened = MlflowClient(uri)
        yield opened
    finally:
        logger.setLevel(level)
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def reaching() -> Iterator["MlflowClient"]:
    """For a command that is nothing without the tracker."""
    try:
        with client() as mlflow:
            yield mlflow
    except RedraftError:
        raise
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise RedraftError(f"MLflow failed: {cause_of(error)}. Check MLFLOW_TRACKING_URI and the server.") from error


def found(look_up: Callable[[], Found]) -> Found | None:
    """`None` where MLflow says that there is no such thing, and not where it fails."""
    from mlflow.exceptions import MlflowException

    try:
        return look_up()
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST" or "not found" in error.message:
            return None
        raise


def experiment_id(mlflow: "MlflowClient", name: str) -> str:
    with FileLock(home() / "mlflow.lock"):
        experiment = mlflow.get_experiment_by_name(name)
        if experiment is None:
            # Beside a SQLite store, where MLflow would put them under the working directory.
            database = _database(tracking_uri())
            artifacts = (database.resolve().parent / "mlflow-artifacts").as_uri() if database else None
            return mlflow.create_experiment(name, artifacts)
        if experiment.lifecycle_stage == "deleted":
            mlflow.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)


def log_values(
    mlflow: Any,
    run_id: str,
    params: dict[str, Any],
    metrics: dict[str, Any] | None = None,
    tags: dict[str, str] | None = None,
    of_model: tuple[str, ...] = (),
) -> None:
    """`of_model` is a logged model's id, and the name and hash of the rows that the metrics are of."""
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    known = {key: float(value) for key, value in (metrics or {}).items() if value is not None}
    mlflow.log_batch(
        run_id,
        metrics=[Metric(key, value, now, 0, *of_model) for key, value in known.items()],
        params=[Param(key, str(value)) for key, value in params.items()],
        tags=[RunTag(key, value) for key, value in (tags or {}).items()],
    )


def log_rows(mlflow: Any, run_id: str, reports: Sequence[Report]) -> None:
    for report in reports:
        rows = "".join(row.model_dump_json() + "\n" for row in report.rows)
        mlflow.log_text(run_id, rows, f"test_rows/{key_of(report.name)}.jsonl")


def cause_of(error: Exception) -> str:
    """Less any password in the store's address."""
    cause = re.sub(r"//[^/@\s]*@", "//", str(error).partition("\n")[0])
    if found := re.search(r"Connection refused|timed out|Name or service not known", cause):
        return f"its server can't be reached ({found[0]})"
    return cause[:200]


def safe_name(name: str) -> str:
    """For the registries, which take fewer characters than a task's name may have."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)


def ui_command(port: int) -> list[str]:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise InputError(f"port {port} is in use. Pass another with --port.")
    # One worker and no job queue start in a fraction of the time and memory.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    server = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--no-access-log"]
    return [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", tracking_uri(), *server]


def ui_pages(port: int) -> dict[str, str]:
    """The page of each task's runs."""
    with client() as mlflow:
        return {
            experiment.name: f"http://127.0.0.1:{port}/#/experiments/{experiment.experiment_id}/runs"
            for experiment in mlflow.search_experiments()
            if experiment.name != "Default"
        }


def _database(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def _require_openable(uri: str) -> None:
    """MLflow retries a SQLite file that it can't open for nearly two minutes."""
    if database := _database(uri):
        database.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA user_version")
