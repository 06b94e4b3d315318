"""An audit, logged on the run that compiled its variant."""

import logging

from redraft.evaluation.audit import Audit
from redraft.tracking.logged_model import model_of
from redraft.tracking.metrics import key_of
from redraft.tracking.store import cause_of, client, experiment_id, log_values
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


def log_audit(variant: Variant, audit: Audit) -> None:
    """A variant with no run in this store gets one. A failure here never fails the audit."""
    low, high = audit.reliance.interval
    metrics = {"reliance": audit.reliance.mean, "reliance_low": low, "reliance_high": high} if audit.reliance.n else {}
    metrics |= {f"{key_of(name)}_area": curve.area for name, curve in audit.curves.items()}
    try:
        with client() as mlflow:
            run_id = getattr(model_of(mlflow, variant), "source_run_id", None)
            if not run_id:
                experiment = experiment_id(mlflow, variant.task.name)
                run_id = mlflow.create_run(experiment, run_name=f"audit {variant.id}").info.run_id
                mlflow.set_terminated(run_id)
            log_values(mlflow, run_id, {}, metrics, {"audit": audit.verdict})
            mlflow.log_text(run_id, audit.model_dump_json(indent=2), "audit.json")
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        logger.warning("The audit could not be logged to MLflow: %s", cause_of(error))
