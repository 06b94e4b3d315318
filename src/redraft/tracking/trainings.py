"""A training as an MLflow run, with a loss curve for each stage."""

import logging
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from redraft.evaluation.trained import TrainedReport
from redraft.optimizers.training.training import Stage
from redraft.tracking.experiments import create_run
from redraft.tracking.logged_model import MODEL_TAG, NOTE_TAG, log_model
from redraft.tracking.metrics import Metrics, gains, key_of, scores
from redraft.tracking.store import VARIANT_FILE, cause_of, client, log_rows, log_values
from redraft.variants.results import Result
from redraft.variants.variant import Variant

METRICS_PER_REQUEST = 1000
logger = logging.getLogger(__name__)


def log_training(
    variant: Variant, params: dict[str, Any], stages: Sequence[Stage], held_out: TrainedReport, result: Result | None
) -> str | None:
    """Returns the run's id. A failure here never fails the training."""
    metrics: Metrics = gains(held_out.gain) if held_out.gain.n else {}
    for report in held_out.reports:
        metrics |= {f"{key_of(report.name)}_{name}": value for name, value in scores(report).items() if report.n}
    for stage in stages:
        key = key_of(stage.collected.stage)
        metrics |= {
            f"{key}_rows": len(stage.collected.rows),
            f"{key}_dev_score": stage.dev.score if stage.dev and stage.dev.n else None,
        }
    params = {**params, "variant": variant.id, "method": variant.method}
    try:
        with client() as mlflow:
            name = f"{100 * held_out.trained.score:.1f} train {params['training']} {variant.id}"
            run_id = create_run(mlflow, variant.task.name, name)
            mlflow.log_text(run_id, variant.to_text(None), VARIANT_FILE)
            log_rows(mlflow, run_id, held_out.reports)
            for stage in stages:
                _log_curve(mlflow, run_id, f"{key_of(stage.collected.stage)}_loss", stage.learned.losses)
            tags = {
                MODEL_TAG: log_model(mlflow, variant, result, run_id, params),
                NOTE_TAG: held_out.verdict,
            }
            log_values(mlflow, run_id, params, metrics, tags)
            mlflow.set_terminated(run_id)
            return run_id
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        logger.warning("MLflow failed: %s. Once it is back, the same command logs this training.", cause_of(error))
        return None


def _log_curve(mlflow: Any, run_id: str, key: str, losses: Sequence[float]) -> None:
    from mlflow.entities import Metric

    points = (Metric(key, loss, int(time.time() * 1000), step) for step, loss in enumerate(losses, 1))
    while batch := list(islice(points, METRICS_PER_REQUEST)):
        mlflow.log_batch(run_id, metrics=batch)
