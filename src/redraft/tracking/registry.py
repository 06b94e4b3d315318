"""Variants in MLflow's model registry. An alias's earlier versions are kept in a tag, for rolling back."""

import json
import re
from functools import partial
from typing import Any

from redraft.core.errors import InputError
from redraft.tracking.catalog import Listing, download, listing_of
from redraft.tracking.experiments import is_databricks
from redraft.tracking.logged_model import MODEL_TAG, VARIANT_TAG, log_model
from redraft.tracking.store import every_page, found, safe_name
from redraft.variants.results import Result
from redraft.variants.variant import Variant

DEFAULT_ALIAS = "production"
HISTORY_LENGTH = 100
LONGEST_DESCRIPTION = 5000


class Alias:
    """`name@alias` in the registry."""

    def __init__(self, mlflow: Any, name: str, alias: str) -> None:
        self._mlflow, self._name, self._alias = mlflow, name, alias
        self._in_catalog = is_databricks(mlflow.tracking_uri)
        self._history_tag = self._tag(f"redraft.before.{alias}")
        self.reference = f"{name}@{alias}"

    def current(self) -> Any:
        """The model version that it points to, or `None`."""
        return found(lambda: self._mlflow.get_model_version_by_alias(self._name, self._alias))

    def variant_of(self, version: Any) -> Variant | None:
        model_id = model_id_of(version)
        return download(self._mlflow, Listing.of(self._mlflow.get_logged_model(model_id)))[0] if model_id else None

    def task(self) -> str | None:
        """The name of the task whose variant it points to."""
        variant = self.variant_of(current) if (current := self.current()) else None
        return variant.task.name if variant else None

    def register(self, variant: Variant, result: Result, description: str) -> Any:
        """A variant has one version, however often it is promoted."""
        mlflow = self._mlflow
        if found(lambda: mlflow.get_registered_model(self._name)) is None:
            mlflow.create_registered_model(self._name, description=variant.task.brief[:LONGEST_DESCRIPTION])
        if known := self._version_of(variant):
            return known
        listing = listing_of(mlflow, variant)
        model = mlflow.get_logged_model(listing.model_id if listing else log_model(mlflow, variant, result))
        return mlflow.create_model_version(
            self._name,
            model.artifact_location,
            run_id=model.source_run_id,
            tags={self._tag(VARIANT_TAG): variant.id, self._tag(MODEL_TAG): model.model_id},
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

    def _version_of(self, variant: Variant) -> Any:
        """Unity Catalog searches by name alone, and leaves tags out of what it finds."""
        versions = every_page(partial(self._mlflow.search_model_versions, f"name = '{self._name}'"))
        if self._in_catalog:
            versions = (self._mlflow.get_model_version(self._name, version.version) for version in versions)
        return next((version for version in versions if variant_id_of(version) == variant.id), None)

    def _history(self) -> list[Any]:
        model = found(lambda: self._mlflow.get_registered_model(self._name))
        return list(json.loads(model.tags.get(self._history_tag, "[]"))) if model else []

    def _set_history(self, versions: list[Any]) -> None:
        self._mlflow.set_registered_model_tag(self._name, self._history_tag, json.dumps(versions[-HISTORY_LENGTH:]))

    def _tag(self, key: str) -> str:
        return _catalog_tag(key) if self._in_catalog else key


def open_alias(mlflow: Any, reference: str | None, task: str = "") -> Alias:
    """The alias `name@alias`, or by default the task's at production, which must not be another task's."""
    if reference is not None:
        return Alias(mlflow, *split_reference(reference, mlflow.tracking_uri))
    if is_databricks(mlflow.tracking_uri):
        raise InputError(f"Unity Catalog needs a full name. Pass --to CATALOG.SCHEMA.NAME@{DEFAULT_ALIAS}")
    # Early releases kept only a name's ASCII, and such an alias may still be served.
    early = Alias(mlflow, re.sub(r"[^A-Za-z0-9_-]+", "-", task), DEFAULT_ALIAS)
    if not task.isascii() and early.task() == task:
        return early
    alias = Alias(mlflow, safe_name(task), DEFAULT_ALIAS)
    if (holder := alias.task()) not in (None, task):
        raise InputError(
            f"{alias.reference} serves the task {holder!r}, not {task!r}. Name an alias with --to NAME@ALIAS."
        )
    return alias


def split_reference(reference: str, uri: str) -> tuple[str, str]:
    """The model's name and the alias. In Databricks' Unity Catalog, a name has three levels."""
    name, form = (r"[\w-]+\.[\w-]+\.[\w-]+", "CATALOG.SCHEMA.NAME") if is_databricks(uri) else (r"[\w-]+", "NAME")
    parts = re.fullmatch(rf"({name})@([\w-]+)", reference)
    if not parts or re.fullmatch(r"latest|v\d+", parts[2], re.I):
        raise InputError(
            f"{reference!r}: write {form}@ALIAS in letters, digits and hyphens. `latest` and `v1` are MLflow's own."
        )
    return parts[1], parts[2]


def variant_id_of(version: Any) -> str | None:
    return _tagged(version, VARIANT_TAG)


def model_id_of(version: Any) -> str | None:
    return _tagged(version, MODEL_TAG)


def _tagged(version: Any, key: str) -> str | None:
    value: str | None = version.tags.get(key) or version.tags.get(_catalog_tag(key))
    return value


def _catalog_tag(key: str) -> str:
    """A tag's key in Unity Catalog holds no dot."""
    return re.sub(r"\W", "_", key)
