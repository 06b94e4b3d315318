"""The traces of served requests. Each is a file under `REDRAFT_HOME` until MLflow has stored it."""

import os
from collections.abc import Sequence
from pathlib import Path

from redraft.core.files import digest, home
from redraft.programs.migrations import parse_with_attempts
from redraft.tracking.experiments import TASK_TAG, experiment_id, experiment_name
from redraft.tracking.store import cause_of, reaching, tracking_uri
from redraft.tracking.traces import TraceRecord, log_traces

TRACES_PER_BATCH = 20


def folder_for(task: str) -> Path:
    """Return the folder of a task's traces. Servers that log to the same experiment share it, as does a restart."""
    uri = tracking_uri()
    destination = [uri, task, experiment_name(uri, task), os.environ.get("MLFLOW_EXPERIMENT_ID")]
    return home("pending", "traces", digest(destination)[:16])


def send_traces(files: Sequence[Path]) -> dict[Path, str]:
    """Send the files of one folder, and delete those that MLflow stores. Return why each of the others is kept.

    Raises `RedraftError` if MLflow is down, since trying the remaining files would not help.
    """
    kept: dict[Path, str] = {}
    for start in range(0, len(files), TRACES_PER_BATCH):
        batch = files[start : start + TRACES_PER_BATCH]
        if _send_batch(batch):
            kept |= {file: cause for file in batch if (cause := _send_batch([file]))}
    return kept


def _send_batch(files: Sequence[Path]) -> str | None:
    """Return the cause if the batch fails while MLflow is up."""
    try:
        records = [TraceRecord.model_validate(parse_with_attempts(file.read_bytes())) for file in files]
    except ValueError:
        return "it is damaged, or from a newer redraft"
    with reaching() as mlflow:
        experiment = experiment_id(mlflow, records[0].tags[TASK_TAG])
        try:
            log_traces(mlflow, experiment, records)
        except Exception as error:  # MLflow passes on the errors of whichever store it uses.
            return cause_of(error)
    for file in files:
        file.unlink()
    return None
