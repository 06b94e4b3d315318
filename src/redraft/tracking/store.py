"""Reaching the MLflow store: the one that `MLFLOW_TRACKING_URI` names, else SQLite under `REDRAFT_HOME`."""

import logging
import os
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import home
from redraft.variants.variant import Variant

if TYPE_CHECKING:
    from mlflow import MlflowClient

VARIANT_ARTIFACT = "variant.json"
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

    added = [name for name in _IMPATIENT if name not in os.environ]
    os.environ.update({name: _IMPATIENT[name] for name in added})
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        uri = tracking_uri()
        _require_openable(uri)
        # Processes that open a new SQLite store together crash in its migration.
        with FileLock(home() / "mlflow.lock"):
            opened = MlflowClient(uri)
        yield opened
    finally:
        logger.setLevel(level)
        for name in added:
            os.environ.pop(name, None)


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


def fetch_variant(run_id: str) -> Variant:
    try:
        with client() as mlflow, tempfile.TemporaryDirectory() as folder:
            text = Path(mlflow.download_artifacts(run_id, VARIANT_ARTIFACT, folder)).read_text("utf-8")
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise InputError(
            f"MLflow has no variant in run {run_id} ({type(error).__name__}). "
            "Check the id and MLFLOW_TRACKING_URI; a variant is in a compile's run, not in its children."
        ) from error
    return Variant.from_text(text, f"run {run_id}", Path.cwd())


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
