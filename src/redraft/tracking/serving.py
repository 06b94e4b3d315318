"""What `mlflow models serve` and `mlflow.pyfunc.load_model` load.

A model holds no address or consent, so these come from REDRAFT_MODEL, REDRAFT_API_BASE and REDRAFT_TRUST_CODE.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from redraft.core.errors import InputError, RedraftError
from redraft.core.threads import DEFAULT_THREADS, in_order
from redraft.core.value import Row
from redraft.evaluation.runner import run_row
from redraft.models.meter import metering
from redraft.tracking.bundle import require_complete
from redraft.variants.model_options import ModelOptions
from redraft.variants.provenance import require_harmless
from redraft.variants.state import restore, task_of
from redraft.variants.variant import Variant


class Served:
    def __init__(self, path: str) -> None:
        variant, trust_code = Variant.load(path), os.environ.get("REDRAFT_TRUST_CODE", "").lower() in ("1", "true")
        # No journal: a service would fill the disk with it.
        options = ModelOptions(os.environ.get("REDRAFT_MODEL"), os.environ.get("REDRAFT_API_BASE"), cache=False)
        try:
            if not trust_code:
                require_harmless(variant)
            self._task = task_of(variant, trust_code=trust_code)
            self._program = restore(variant, self._task, options)
            if self._program.settings.feedback == "checks":
                require_complete(variant, self._task, Path(path).parent)
            for model in self._program.models:
                model.source()
        except InputError as error:
            advice = str(error).replace("pass --trust-code", "set REDRAFT_TRUST_CODE=1")
            raise InputError(advice.replace("Pass --api-base", "Set REDRAFT_API_BASE")) from None

    def predict(self, model_input: Any, params: Any = None) -> list[Row]:
        """A row that fails has an `error` and no output, and the others are still answered."""
        from mlflow.exceptions import MlflowException

        given = model_input.to_dict("records") if hasattr(model_input, "to_dict") else model_input
        plain = [
            {name: _plain(v) for name, v in row.items()} for row in ([given] if isinstance(given, Mapping) else given)
        ]
        try:
            rows = self._task.read(plain, labelled=False)
        except RedraftError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        with metering(threads=DEFAULT_THREADS):
            results = list(in_order(lambda row: run_row(self._program, row, None), rows, DEFAULT_THREADS))
        return [
            {
                "output": result.trajectory and pydantic_core.to_jsonable_python(result.trajectory.value),
                "stop_reason": result.trajectory and result.trajectory.stop_reason,
                "error": result.error,
                **({"failed_required": list(result.failed_required)} if self._task.parts.required_checks else {}),
            }
            for result in results
        ]


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this by name."""
    return Served(path)


def _plain(value: Any) -> Any:
    """A data frame has arrays for lists, and NaN for what is missing."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if value != value else value
