"""Reaching the MLflow store: the caller's if they have chosen one, else SQLite under `REDRAFT_HOME`."""

import logging
import os
import re
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from redraft.core.errors import InputError, RedraftError
from redraft.core.files import home
from redraft.core.threads import DEFAULT_THREADS
from redraft.evaluation.report import Report
from redraft.tracking.metrics import key_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

Found = TypeVar("Found")
VARIANT_FILE = "variant.json"
# The saved view of an experiment's compiles, and the tag in which MLflow's UI keeps it.
VIEW, VIEW_TAG = "redraft", "mlflow.sharedViewState.redraft"
URI_VARIABLE = "MLFLOW_TRACKING_URI"
# MLflow's limits on a parameter's value and on a tag's.
LONGEST_PARAM, LONGEST_TAG = 6000, 8000
# These ride out six seconds of errors, or a slow reply. MLflow's own defaults block for four minutes when it is down.
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_UNREACHABLE = re.compile(r"Connection refused|timed out|Name or service not known")
logger = logging.getLogger(__name__)


class _Defaults:
    """Sets `_SETTINGS` while any thread has a client open. MLflow reads them only from the environment."""

    def __init__(self) -> None:
        self._added: list[str] = []
        self._lock, self._users, self._level = threading.Lock(), 0, logging.NOTSET

    @contextmanager
    def applied(self, uri: str) -> Iterator[None]:
        # The registries look a run up in the default store, whatever store their client was given.
        wanted, theirs = {**_SETTINGS, URI_VARIABLE: uri}, logging.getLogger("mlflow")
        with self._lock:
            if not self._users:
                self._added, self._level = [name for name in wanted if not os.environ.get(name)], theirs.level
                os.environ.update({name: wanted[name] for name in self._added})
                theirs.setLevel(logging.ERROR)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    theirs.setLevel(self._level)
                    for name in self._added:
                        os.environ.pop(name, None)


_defaults = _Defaults()


def tracking_uri() -> str:
    """A caller who has opened a run or a span, or chosen an experiment, has thereby chosen MLflow's default store."""
    if uri := os.environ.get(URI_VARIABLE):
        return uri
    mlflow = sys.modules.get("mlflow")
    if mlflow and (mlflow.active_run() or mlflow.get_current_active_span() or os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return str(mlflow.get_tracking_uri())
    return f"sqlite:///{(home() / 'mlflow.db').as_posix()}"


def store_exists() -> bool:
    """Making a SQLite store takes seconds, which a command that only reads need not spend."""
    database = database_of(tracking_uri())
    return database is None or database.exists()


@contextmanager
def client() -> Iterator["MlflowClient"]:
    """A client of our own. With explicit run ids, it never opens or ends a run of the caller's."""
    from mlflow import MlflowClient

    uri = tracking_uri()
    with _defaults.applied(uri):
        _require_openable(uri)
        # Processes that open a new SQLite store together crash in its migration.
        with store_lock():
            opened = MlflowClient(uri)
        yield opened


@contextmanager
def reaching() -> Iterator["MlflowClient"]:
    """A client for a command that can't do without the tracker. Any failure is a `RedraftError`."""
    try:
        with client() as mlflow:
            yield mlflow
    except RedraftError:
        raise
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise RedraftError(f"MLflow failed: {cause_of(error)}. Check MLFLOW_TRACKING_URI and the server.") from error


@contextmanager
def unless_refused(what: str) -> Iterator[None]:
    """Leaves out a part that MLflow refuses, say for its size, since trying again would not help. An outage raises."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        # MLflow has no error code for a proxy's 413, and reports it only in the message.
        if error.get_http_status_code() not in (400, 403, 404) and "error code 413" not in error.message:  # type: ignore[no-untyped-call]
            raise
        logger.warning("MLflow refused %s, so the run is logged without: %s", what, cause_of(error))


def store_lock() -> FileLock:
    return FileLock(home() / "mlflow.lock")


def found(look_up: Callable[[], Found]) -> Found | None:
    """Return `None` if MLflow has no such thing for this user. Under basic auth, it says so with a 403."""
    from mlflow.exceptions import MlflowException

    try:
        return look_up()
    except MlflowException as error:
        if error.get_http_status_code() in (403, 404) or "not found" in error.message:  # type: ignore[no-untyped-call]
            return None
        raise


def every_page(search: Callable[..., Any]) -> Iterator[Any]:
    """All the results of one of MLflow's searches, which takes a `page_token`."""
    page = search(page_token=None)
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def threads_for(mlflow: Any) -> int:
    """Requests to a server overlap. Those to a SQLite file would only wait for its lock."""
    return 1 if database_of(mlflow.tracking_uri) else DEFAULT_THREADS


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
        params=[Param(key, value) for key, value in as_params(params).items()],
        tags=[RunTag(key, value[:LONGEST_TAG]) for key, value in (tags or {}).items()],
    )


def as_params(values: dict[str, Any]) -> dict[str, str]:
    return {key_of(key): str(value)[:LONGEST_PARAM] for key, value in values.items()}


def log_rows(mlflow: Any, run_id: str, reports: Sequence[Report]) -> None:
    for report in reports:
        rows = "".join(row.model_dump_json() + "\n" for row in report.rows)
        mlflow.log_text(run_id, rows, f"test_rows/{key_of(report.name)}.jsonl")


def cause_of(error: BaseException) -> str:
    """The error's first line, without any password in the store's address."""
    cause = re.sub(r"//[^/@\s]*@", "//", str(error).partition("\n")[0])
    if fault := _UNREACHABLE.search(cause):
        return f"its server can't be reached ({fault[0]})"
    return cause[:200].removesuffix(".")


def ui_command(port: int) -> list[str]:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise InputError(f"port {port} is in use. Pass another with --port.")
    # One worker and no job queue start in a fraction of the time and memory.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    server = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--no-access-log"]
    return [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", tracking_uri(), *server]


def ui_pages(port: int) -> dict[str, str]:
    """The page of each task's runs, in the view of its compiles if it has that."""

    def page(experiment: Any) -> str:
        view = f"?viewStateShareKey={VIEW}" if VIEW_TAG in experiment.tags else ""
        return f"http://127.0.0.1:{port}/#/experiments/{experiment.experiment_id}/runs{view}"

    with client() as mlflow:
        return {one.name: page(one) for one in mlflow.search_experiments() if one.name != "Default"}


def safe_name(name: str) -> str:
    """The name of a logged or registered model, which may be in any script, and has no spaces or dots."""
    return re.sub(r"[^\w-]+", "-", name)


def database_of(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def _require_openable(uri: str) -> None:
    """MLflow retries a SQLite file that it can't open for nearly two minutes."""
    if database := database_of(uri):
        database.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA user_version")
