"""Functions of the first release that redraft itself no longer calls. `aliases` serves them by their old names."""

from typing import Any

from redraft.evaluation.report import Report
from redraft.tracking import catalog
from redraft.tracking.traces import log_test_rows
from redraft.variants.variant import Variant

PREVIEW_CHARACTERS = 1000


def model_of(mlflow: Any, variant: Variant) -> Any:
    """The variant's latest logged model, or `None`."""
    listing = catalog.listing_of(mlflow, variant)
    return mlflow.get_logged_model(listing.model_id) if listing else None


def download(mlflow: Any, model_id: str) -> Variant:
    return catalog.download(mlflow, catalog.Listing.of(mlflow.get_logged_model(model_id)))[0]


def log_traces(mlflow: Any, experiment: str, run_id: str, model_id: str, variant: Variant, report: Report) -> None:
    """The traces go to the run's experiment."""
    log_test_rows(mlflow, run_id, model_id, variant, report, {})
