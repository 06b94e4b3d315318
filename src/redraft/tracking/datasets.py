"""`mlflow:NAME`, an evaluation dataset in the tracker, as a file of rows."""

import json
from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.files import digest, home, write_text
from redraft.tasks.from_mlflow import dataset_rows
from redraft.tasks.schema import SPLITS
from redraft.tasks.task import Task
from redraft.tracking.store import found, reaching, safe_name

PREFIX = "mlflow:"


def with_datasets(task: Task) -> Task:
    """The task with a file of rows in the place of each `mlflow:NAME` in its `data`."""
    names = task.definition.data_files
    if not any(name.startswith(PREFIX) for name in names):
        return task
    files = [rows_file(name) if name.startswith(PREFIX) else task.files[name] for name in names]
    return task.with_data(dict(zip(SPLITS, files, strict=True)) if len(files) > 1 else files[0])


def rows_file(source: str) -> Path:
    """A copy of the dataset's records as they are now.

    The copy is named by its content, so that a variant keeps the rows that it was split on when the dataset grows.
    """
    name = source.removeprefix(PREFIX)
    with reaching():
        from mlflow.genai.datasets import get_dataset

        if (dataset := found(lambda: get_dataset(name=name))) is None:
            raise InputError(f"MLflow has no evaluation dataset named {name!r}. Check MLFLOW_TRACKING_URI too.")
        rows = dataset_rows(dataset)
    path = home("datasets") / f"{safe_name(name)[:60]}-{digest(rows)[:12]}.jsonl"
    write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path
