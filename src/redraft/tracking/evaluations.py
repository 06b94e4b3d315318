"""An evaluation as an MLflow run, which also holds its results for a teammate's `compare`."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from redraft.evaluation.gate import Evaluation
from redraft.tracking.experiments import create_run
from redraft.tracking.logged_model import NOTE_TAG, RESULTS_TAG
from redraft.tracking.metrics import check_metrics, gains, key_of, scores
from redraft.tracking.store import cause_of, client, log_rows, log_values, unless_refused
from redraft.variants.results import SCORES, Result

JOB_TAG = "redraft.job"
RESULTS_FOLDER = "results"
logger = logging.getLogger(__name__)


def log_evaluation(task: str, evaluation: Evaluation, params: dict[str, Any], kept: Sequence[Result]) -> str | None:
    """Log the evaluation and the results that it `kept`, and return the run's id. A failure here is only a warning."""
    metrics = {**scores(evaluation), "test_rows": evaluation.n, **check_metrics(evaluation)}
    metrics |= {f"part_{key_of(name)}": value for name, value in evaluation.parts.items()}
    notes = evaluation.failures
    if comparison := evaluation.comparison:
        metrics |= gains(comparison.difference) | {"test_rows": evaluation.n}
        params, notes = params | {"against": comparison.baseline.name}, [comparison.verdict, *notes]
    tags = {JOB_TAG: "eval", "passed": str(evaluation.passed).lower(), NOTE_TAG: " ".join(notes)}
    try:
        with client() as mlflow:
            run_id = create_run(mlflow, task, f"eval {evaluation.name}")
            log_values(mlflow, run_id, params, metrics, tags)
            with unless_refused("its rows"):
                mlflow.log_text(run_id, json.dumps(evaluation.summary(), indent=2, default=str), "eval.json")
                log_rows(mlflow, run_id, [evaluation])
                for result in kept:
                    mlflow.log_text(run_id, result.model_dump_json(), f"{RESULTS_FOLDER}/{result.stem}.json")
                    mlflow.log_text(run_id, result.scores_json(), f"{RESULTS_FOLDER}/{result.stem}{SCORES}")
                if kept:
                    mlflow.set_tag(run_id, RESULTS_TAG, " ".join(result.stem for result in kept))
            mlflow.set_terminated(run_id)
            return run_id
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        logger.warning("The evaluation could not be logged to MLflow: %s.", cause_of(error))
        return None
