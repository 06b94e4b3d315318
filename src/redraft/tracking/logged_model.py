"""A variant as an MLflow logged model. Its tags let `catalog` find it by task, name or id."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from redraft.evaluation.heldout import HeldOut
from redraft.tracking.bundle import Scored, write_bundle
from redraft.tracking.experiments import TASK_TAG, experiment_id
from redraft.tracking.metrics import scores
from redraft.tracking.store import LONGEST_TAG, as_params, log_values, safe_name, store_lock
from redraft.variants.results import Result
from redraft.variants.variant import Variant

VARIANT_TAG, MODEL_TAG, NAME_TAG, RESULTS_TAG = "redraft.variant", "redraft.model", "redraft.name", "redraft.results"
NOTE_TAG = "mlflow.note.content"
# Set on a model that has a file of scores beside each result. Earlier releases wrote none.
SCORES_TAG = "redraft.scores"


def log_model(
    mlflow: Any,
    variant: Variant,
    result: Result | None,
    run_id: str | None = None,
    params: dict[str, Any] | None = None,
    held_out: HeldOut | None = None,
    *,
    tags: dict[str, str] | None = None,
    baselines: Sequence[Scored] = (),
) -> str:
    """Returns the model's id. `baselines` are the other variants that its compile scored."""
    baselines = list({other.variant.id: other for other in baselines if other.variant.id != variant.id}.values())
    keys = [scored.key for scored in (result, *(other.result for other in baselines)) if scored]
    tags = {**(tags or {}), TASK_TAG: variant.task.name, VARIANT_TAG: variant.id}
    tags |= {NOTE_TAG: held_out.verdict} if held_out else {}
    tags |= {RESULTS_TAG: " ".join(keys), SCORES_TAG: "true"} if keys else {}
    model = mlflow.create_logged_model(
        mlflow.get_run(run_id).info.experiment_id if run_id else experiment_id(mlflow, variant.task.name),
        name=safe_name(tags.get(NAME_TAG) or variant.name),
        source_run_id=run_id,
        tags={key: value[:LONGEST_TAG] for key, value in tags.items()},
        params=as_params(params or {"method": variant.method}),
        model_type="redraft",
    )
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(Path(folder).resolve(), model.model_id, variant, result, baselines)
        mlflow.log_model_artifacts(model.model_id, folder)
    mlflow.finalize_logged_model(model.model_id, "READY")
    if run_id and held_out:
        # The run list shows the name alone, and runs on other rows must not look alike.
        digest = (params or {})["test_hash"]
        _log_test_scores(mlflow, run_id, model.model_id, (f"test rows {digest[:6]}", digest), held_out)
    return str(model.model_id)


def _log_test_scores(mlflow: Any, run_id: str, model_id: str, rows: tuple[str, str], held_out: HeldOut) -> None:
    """Ties the model to its run and to its test rows, whose name and hash are `rows`."""
    from mlflow.entities import Dataset, DatasetInput, LoggedModelInput

    # As the run's output, the model would keep the run off the page where runs are compared row by row.
    with store_lock():  # Two runs that add the same rows at once collide in the store.
        mlflow.log_inputs(run_id, [DatasetInput(Dataset(*rows, "code", '{"tags": {}}'))], [LoggedModelInput(model_id)])
    gain = held_out.gain
    figures = {**scores(held_out.tuned), "gain_over_draft": gain.mean, "rows": gain.n} if gain.n else {}
    metrics = {f"test_{name}": value for name, value in figures.items()}
    log_values(mlflow, run_id, {}, metrics, {MODEL_TAG: model_id}, (model_id, *rows))
