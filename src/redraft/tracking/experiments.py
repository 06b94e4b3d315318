"""Which experiment a task's runs go to, and which ones may hold its variants."""

import getpass
import json
import logging
import os
import time
from contextlib import suppress
from functools import partial
from typing import Any

from redraft.tracking.metrics import HEADLINE
from redraft.tracking.store import VIEW_TAG, database_of, every_page, store_lock, unless_refused

TASK_TAG = "redraft.task"
# Set on each experiment that is logged to, so that a Databricks workspace need not be searched whole.
USED_TAG = "redraft"
logger = logging.getLogger(__name__)


def is_databricks(uri: str) -> bool:
    return uri.partition(":")[0] in ("databricks", "databricks-uc")


def experiment_name(uri: str, task: str) -> str:
    """On Databricks, an experiment's name is an absolute path in the workspace."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or (f"/Shared/redraft-{task}" if is_databricks(uri) else task)


def callers_run() -> Any:
    """The `RunInfo` of the run that the caller has open, or `None`."""
    from mlflow import active_run

    return run.info if (run := active_run()) else None


def experiment_id(mlflow: Any, name: str) -> str:
    """The caller's experiment if they have chosen one, else that of the task `name`, made if need be."""
    # `mlflow.set_experiment` sets this variable.
    chosen = run.experiment_id if (run := callers_run()) else os.environ.get("MLFLOW_EXPERIMENT_ID")
    name = experiment_name(mlflow.tracking_uri, name)
    with store_lock():
        experiment = mlflow.get_experiment(chosen) if chosen else mlflow.get_experiment_by_name(name)
        experiment = experiment or _create(mlflow, name)
        if experiment.lifecycle_stage == "deleted":
            mlflow.restore_experiment(experiment.experiment_id)
            logger.warning(
                "The MLflow experiment %r had been deleted. MLflow won't reuse its name, so it is restored, with its "
                "old runs. To start afresh, rename it or set MLFLOW_EXPERIMENT_NAME.",
                experiment.name,
            )
        if is_databricks(mlflow.tracking_uri) and USED_TAG not in experiment.tags:
            mlflow.set_experiment_tag(experiment.experiment_id, USED_TAG, "true")
    return str(experiment.experiment_id)


def create_run(
    mlflow: Any, task: str, name: str, started: int | None = None, tags: dict[str, str] | None = None
) -> str:
    """Returns the id of a new run, which is a child of the caller's if they have one open."""
    tags = {**(tags or {}), TASK_TAG: task}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        tags["mlflow.user"] = os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    if parent := callers_run():
        tags["mlflow.parentRunId"] = parent.run_id
    return str(mlflow.create_run(experiment_id(mlflow, task), started, tags, name).info.run_id)


def save_view(mlflow: Any, experiment: str) -> None:
    """Saves a view of the runs with the columns that matter. One that the team has edited stays."""
    metrics = (*HEADLINE, "tokens_per_row", "dollars_per_1000_rows", "seconds_p50", "seconds_p95")
    columns = [*(f"metrics.`{name}`" for name in metrics), "params.`model`", "params.`tuned`"]
    view = {"name": "Compiles", "createdAt": int(time.time() * 1000), "state": json.dumps({"selectedColumns": columns})}
    with unless_refused("its saved view"), store_lock():
        if VIEW_TAG not in mlflow.get_experiment(experiment).tags:
            mlflow.set_experiment_tag(experiment, VIEW_TAG, json.dumps(view))


def experiments_to_search(mlflow: Any) -> dict[str, str]:
    """Names by id. A task's runs may be in any experiment, as each teammate may have chosen another."""
    wanted = f"tags.{USED_TAG} = 'true'" if is_databricks(mlflow.tracking_uri) else None
    experiments = every_page(partial(mlflow.search_experiments, filter_string=wanted))
    return {experiment.experiment_id: experiment.name for experiment in experiments}


def _create(mlflow: Any, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    # Beside a SQLite store, where MLflow would put them under the working directory.
    database = database_of(mlflow.tracking_uri)
    try:
        mlflow.create_experiment(name, (database.resolve().parent / "mlflow-artifacts").as_uri() if database else None)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # A teammate was a moment sooner.
            raise
    return mlflow.get_experiment_by_name(name)
