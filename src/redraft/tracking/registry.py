"""Variants in MLflow's model registry. An alias's earlier versions are kept in a tag, for rolling back."""

import json
import re
from functools import partial
from typing import Any

from redraft.core.errors import InputError
from redraft.tracking.bundle import review_files
from redraft.tracking.catalog import download_version, listing_of
from redraft.tracking.experiments import is_databricks
from redraft.tracking.logged_model import MODEL_TAG, VARIANT_TAG, log_model
from redraft.tracking.store import every_page, found, safe_name
from redraft.variants import library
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
        """Return the model version that the alias points to, or `None`."""
        if (model := self._model()) is None or self._alias not in model.aliases:
            return None
        return self._mlflow.get_model_version_by_alias(self._name, self._alias)

    def variant_of(self, version: Any) -> Variant | None:
        """Return the version's variant. If `mlflow gc` has removed its files, a copy on this machine will do."""
        if bundle := download_version(self._mlflow, version):
            return bundle[0]
        variant_id = self._tagged_variant(version)
        return library.load(variant_id) if variant_id and variant_id in library.ids() else None

    def task(self) -> str | None:
        """The name of the task whose variant it points to."""
        variant = self.variant_of(current) if (current := self.current()) else None
        return variant.task.name if variant else None

    def register(self, variant: Variant, result: Result, description: str) -> Any:
        """A variant has one version, however often it is promoted."""
        mlflow = self._mlflow
        review_files(variant, sending=True)
        if self._model() is None:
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
        if (current := self.current()) and str(current.version) != str(version.version):
            self._set_history([*self._history(), str(current.version)])
        self._mlflow.set_registered_model_alias(self._name, self._alias, version.version)

    def move_back(self) -> Any:
        """Point the alias to its last earlier version that still exists. Return that version, or `None`."""
        earlier = self._history()
        while earlier:
            if previous := found(partial(self._mlflow.get_model_version, self._name, earlier.pop())):
                self._mlflow.set_registered_model_alias(self._name, self._alias, previous.version)
                self._set_history(earlier)
                return previous
        return None

    def _model(self) -> Any:
        return found(lambda: self._mlflow.get_registered_model(self._name))

    def _version_of(self, variant: Variant) -> Any:
        """Return a version whose files hold the variant: the current one, or one that `register` made."""
        versions = every_page(partial(self._mlflow.search_model_versions, f"name = '{self._name}'"))
        if self._in_catalog:  # Unity Catalog leaves tags out of its search results.
            versions = (self._mlflow.get_model_version(self._name, version.version) for version in versions)
        for version in [self.current(), *(one for one in versions if self._tagged_variant(one) == variant.id)]:
            if version and (bundle := download_version(self._mlflow, version)) and bundle[0].id == variant.id:
                return version
        return None

    def _tagged_variant(self, version: Any) -> str | None:
        variant_id: str | None = version.tags.get(self._tag(VARIANT_TAG))
        return variant_id

    def _history(self) -> list[Any]:
        model = self._model()
        return list(json.loads(model.tags.get(self._history_tag, "[]"))) if model else []

    def _set_history(self, versions: list[Any]) -> None:
        self._mlflow.set_registered_model_tag(self._name, self._history_tag, json.dumps(versions[-HISTORY_LENGTH:]))

    def _tag(self, key: str) -> str:
        """A tag's key in Unity Catalog holds no dot."""
        return re.sub(r"\W", "_", key) if self._in_catalog else key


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
