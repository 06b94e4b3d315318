"""Variants in MLflow's model registry. An alias's earlier versions are kept in a tag, for rolling back."""

import json
from typing import Any

from redraft.tracking.logged_model import MODEL_TAG, VARIANT_TAG, download, log_model, model_of
from redraft.tracking.store import found
from redraft.variants.results import Result
from redraft.variants.variant import Variant

HISTORY_LENGTH = 100


class Alias:
    def __init__(self, mlflow: Any, name: str, alias: str) -> None:
        self._mlflow, self._name, self._alias = mlflow, name, alias
        self._history_tag = f"redraft.before.{alias}"

    def current(self) -> Any:
        """The model version that it points to, or `None`."""
        return found(lambda: self._mlflow.get_model_version_by_alias(self._name, self._alias))

    def variant_of(self, version: Any) -> Variant | None:
        return download(self._mlflow, version.tags[MODEL_TAG]) if MODEL_TAG in version.tags else None

    def register(self, variant: Variant, result: Result, description: str) -> Any:
        """A variant has one version, however often it is promoted."""
        mlflow = self._mlflow
        if found(lambda: mlflow.get_registered_model(self._name)) is None:
            mlflow.create_registered_model(self._name, description=variant.task.brief)
        if known := mlflow.search_model_versions(f"name = '{self._name}' AND tags.`{VARIANT_TAG}` = '{variant.id}'"):
            return known[0]
        model = model_of(mlflow, variant) or mlflow.get_logged_model(log_model(mlflow, variant, result))
        return mlflow.create_model_version(
            self._name,
            model.artifact_location,
            run_id=model.source_run_id,
            tags={VARIANT_TAG: variant.id, MODEL_TAG: model.model_id},
            description=description,
            model_id=model.model_id,
        )

    def move_to(self, version: Any) -> None:
        if current := self.current():
            self._set_history([*self._history(), str(current.version)])
        self._mlflow.set_registered_model_alias(self._name, self._alias, version.version)

    def move_back(self) -> Any:
        """The version that it then points to, or `None` if it has never moved."""
        *earlier, previous = self._history() or [None]
        if previous is None:
            return None
        self._mlflow.set_registered_model_alias(self._name, self._alias, previous)
        self._set_history(earlier)
        return self.current()

    def _history(self) -> list[Any]:
        model = found(lambda: self._mlflow.get_registered_model(self._name))
        return list(json.loads(model.tags.get(self._history_tag, "[]"))) if model else []

    def _set_history(self, versions: list[Any]) -> None:
        self._mlflow.set_registered_model_tag(self._name, self._history_tag, json.dumps(versions[-HISTORY_LENGTH:]))
