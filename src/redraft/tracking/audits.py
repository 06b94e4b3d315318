"""An audit, logged on the run that compiled its variant."""

import logging

from redraft.evaluation.audit import Audit
from redraft.tracking.catalog import listing_of
from redraft.tracking.experiments import create_run
from redraft.tracking.metrics import key_of
from redraft.tracking.store import cause_of, client, log_values
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


def log_audit(variant: Variant, audit: Audit) -> None:
    """A variant with no run in this store gets one. A failure here never fails the audit."""
    low, high = audit.reliance.interval
    metrics = {"reliance": audit.reliance.mean, "reliance_low": low, "reliance_high": high} if audit.reliance.n else {}
    metrics |= {f"{key_of(name)}_area": curve.area for name, curve in audit.curves.items()}
    try:
        with client() as mlflow:
            run_id = listing.run_id if (listing := listing_of(mlflow, variant)) else None
            if not run_id:
                run_id = create_run(mlflow, variant.task.name, f"audit {variant.id}")
                mlflow.set_terminated(run_id)
            log_values(mlflow, run_id, {}, metrics, {"audit": audit.verdict})
            mlflow.log_text(run_id, audit.model_dump_json(indent=2), "audit.json")
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        logger.warning("The audit could not be logged to MLflow: %s", cause_of(error))
