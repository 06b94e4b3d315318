"""A search's candidates inside its run: a table, and each one's dev score as a step of a chart."""

import time
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

TABLE_FILE = "candidates.json"


def log_candidates(mlflow: Any, run_id: str, candidates: Sequence[BaseModel]) -> None:
    """The table has every field of a candidate. A list, such as its examples, is counted; `search.json` has it."""
    from mlflow.entities import Metric

    rows = [{"step": step, **candidate.model_dump(mode="json")} for step, candidate in enumerate(candidates, 1)]
    if not rows:
        return
    names = dict.fromkeys(["step", "name", "score", "outcome", *(name for row in rows for name in row)])
    columns = {name: [_cell(row.get(name)) for row in rows] for name in names}
    headings = {"rows": "dev_rows", "score": "dev_score", "gain": "dev_gain"}
    mlflow.log_table(run_id, {headings.get(name, name): cells for name, cells in columns.items()}, TABLE_FILE)
    now = int(time.time() * 1000)
    points = [Metric("candidate_dev_score", row["score"], now, row["step"]) for row in rows if row["score"] is not None]
    mlflow.log_batch(run_id, metrics=points)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return len(value)
    if isinstance(value, dict):
        return ", ".join(f"{key}={_cell(item)}" for key, item in value.items())
    return round(value, 4) if isinstance(value, float) else value
