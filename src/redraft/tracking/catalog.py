"""The variants that the tracker has: listing them, and fetching them and their results."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from redraft.core.errors import InputError
from redraft.core.files import digest, home, write_text
from redraft.core.threads import in_order
from redraft.tracking.bundle import RESULT_FILE, files_of
from redraft.tracking.evaluations import JOB_TAG, RESULTS_FOLDER
from redraft.tracking.experiments import TASK_TAG, experiments_to_search, is_databricks
from redraft.tracking.logged_model import NAME_TAG, RESULTS_TAG, SCORES_TAG, VARIANT_TAG
from redraft.tracking.store import VARIANT_FILE, every_page, found, reaching, threads_for
from redraft.variants import results
from redraft.variants.results import IN_MLFLOW, SCORES, Result
from redraft.variants.variant import Variant

MODELS_PER_PAGE = 50  # The most that Databricks gives.
_STEM = re.compile(r"([0-9a-f]+)-[0-9a-f]+-\d+-\d+")


@dataclass(frozen=True)
class Listing:
    """A logged model of ours. `results` has the `key` of each of its results; early releases listed none."""

    model_id: str
    run_id: str | None
    location: str
    task: str
    variant: str
    name: str | None
    time: float
    results: tuple[str, ...]
    has_scores: bool

    @classmethod
    def of(cls, model: Any, experiment: str = "") -> Self:
        """A model with no task's tag is in the experiment of its task's name."""
        return cls(
            model_id=model.model_id,
            run_id=model.source_run_id,
            location=model.artifact_location,
            task=model.tags.get(TASK_TAG, experiment),
            variant=model.tags[VARIANT_TAG],
            name=model.tags.get(NAME_TAG),
            time=model.creation_timestamp / 1000,
            results=tuple(model.tags.get(RESULTS_TAG, "").split()),
            has_scores=SCORES_TAG in model.tags,
        )

    @property
    def variants(self) -> list[str]:
        """The ids of its variant and of its baselines."""
        return list(dict.fromkeys([self.variant, *(key.partition("-")[0] for key in self.results)]))


def listings(mlflow: Any, task: str | None = None) -> list[Listing]:
    """Latest first. Deleting a run in MLflow's UI takes its variant off the list."""
    experiments = experiments_to_search(mlflow)
    if not experiments:
        return []
    search = partial(
        mlflow.search_logged_models, list(experiments), f"tags.`{VARIANT_TAG}` != ''", max_results=MODELS_PER_PAGE
    )
    every = [Listing.of(m, experiments[m.experiment_id]) for m in every_page(search) if m.status == "READY"]
    deleted = _deleted_runs(mlflow, list(experiments)) if every else set()
    kept = [listing for listing in every if task in (None, listing.task) and listing.run_id not in deleted]
    return sorted(kept, key=lambda listing: -listing.time)


def listing_of(mlflow: Any, variant: Variant) -> Listing | None:
    """The variant's latest logged model."""
    return next((listing for listing in listings(mlflow) if listing.variant == variant.id), None)


def download(mlflow: Any, listing: Listing, variant_id: str | None = None) -> tuple[Variant, Path]:
    """Return the model's variant, or its baseline of that id, and its bundle's folder. The result is stored too."""
    return _open_bundle(mlflow, listing.location, *files_of(variant_id or listing.variant, listing.variant))


def download_version(mlflow: Any, version: Any) -> tuple[Variant, Path] | None:
    """Like `download`, for a version in the registry. Return `None` if its files hold no variant.

    Only the files count, since anyone may register a version, and its logged model may have been deleted.
    """
    from mlflow.artifacts import list_artifacts

    location = f"models:/{version.name}/{version.version}"
    if not is_databricks(mlflow.tracking_uri):
        location = mlflow.get_model_version_download_uri(version.name, version.version)
    files = found(lambda: list_artifacts(location, tracking_uri=mlflow.tracking_uri)) or []
    if not any(Path(file.path).name == VARIANT_FILE for file in files):
        return None
    return _open_bundle(mlflow, location, VARIANT_FILE, RESULT_FILE)


def _open_bundle(mlflow: Any, location: str, variant_file: str, result_file: str) -> tuple[Variant, Path]:
    model_id = re.search(r"\bm-[0-9a-f]{32}", location)
    folder = home("fetched") / (model_id[0] if model_id else digest(location)[:32])
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=home("fetched")) as scratch:
            bundle = _download(mlflow, location, f"{scratch}/bundle")
            with suppress(OSError):  # Another process was sooner.
                bundle.rename(folder)
    variant = Variant.load(folder / variant_file)
    result = results.read(folder / result_file) if (folder / result_file).exists() else None
    if result and result.variant == variant.id and result.key not in (own.key for own in results.stored(variant.id)):
        results.store(result)
    return variant, folder


def fetch_results(mlflow: Any, listed: Sequence[Listing], known: Collection[Result]) -> list[Result]:
    """Return the scores of the listed results that are not `known`. They are stored, so each is fetched once."""
    have, wanted = {result.key for result in known}, dict[str, Listing]()
    for listing in reversed(listed):
        wanted |= {key: listing for key in listing.results if key not in have}
    with tempfile.TemporaryDirectory() as scratch:

        def fetch(key: str) -> Result | None:
            variant_id, listing = key.partition("-")[0], wanted[key]
            file = _download_result(mlflow, listing, variant_id, scratch, SCORES if listing.has_scores else ".json")
            if listing.has_scores:
                return results.store_scores(file, variant_id, listing.model_id)
            if (result := results.read(file)) and result.variant == variant_id:
                results.store(result)
            return next((result for result in results.stored(variant_id) if result.key == key), None)

        fetched = list(filter(None, in_order(fetch, wanted, threads_for(mlflow))))
    unlisted = [result for result in _unlisted_results(mlflow, listed) if result.key not in have]
    return list({result.key: result for result in (*fetched, *unlisted)}.values())


def fetch_evaluations(mlflow: Any, *, task: str | None = None, variants: Collection[str] = ()) -> bool:
    """Store the scores that `eval` logged for the task or these variants, and return whether any were new here."""
    if not (experiments := list(experiments_to_search(mlflow))):
        return False
    wanted = {
        stem[0]: (stem[1], f"runs:/{run.info.run_id}/{RESULTS_FOLDER}/{stem[0]}")
        for run in every_page(partial(mlflow.search_runs, experiments, f"tags.`{JOB_TAG}` = 'eval'"))
        for stem in map(_STEM.fullmatch, run.data.tags.get(RESULTS_TAG, "").split())
        if stem and (stem[1] in variants or run.data.tags.get(TASK_TAG, "") == task) and not results.is_stored(stem[0])
    }
    with tempfile.TemporaryDirectory() as scratch:

        def fetch(stem: str) -> Result | None:
            variant_id, source = wanted[stem]
            file = found(lambda: _download(mlflow, source + SCORES, tempfile.mkdtemp(dir=scratch)))
            return results.store_scores(file, variant_id, f"{source}.json") if file else None

        return any(list(in_order(fetch, wanted, threads_for(mlflow))))


def with_rows(scores: Result) -> Result:
    """Return the whole result behind stored scores. If only they came from MLflow, the rest is fetched and kept."""
    if scores.path is None:
        return scores
    if not scores.path.exists():
        with reaching() as mlflow, tempfile.TemporaryDirectory() as scratch:
            source = scores.path.with_suffix(IN_MLFLOW).read_text("utf-8")
            if source.startswith("runs:/"):
                file = _download(mlflow, source, scratch)
            else:
                file = _download_result(mlflow, Listing.of(mlflow.get_logged_model(source)), scores.variant, scratch)
            write_text(scores.path, file.read_text("utf-8"))
    if (whole := results.read(scores.path)) is None:
        raise InputError(f"{scores.path} can't be read. Score the variant again: redraft eval {scores.variant}")
    return whole.model_copy(update={"report": whole.report.model_copy(update={"name": scores.report.name})})


def _download_result(mlflow: Any, listing: Listing, variant_id: str, scratch: str, suffix: str = ".json") -> Path:
    name = files_of(variant_id, listing.variant)[1].removesuffix(".json") + suffix
    return _download(mlflow, f"{listing.location}/{name}", tempfile.mkdtemp(dir=scratch))


def _unlisted_results(mlflow: Any, listed: Sequence[Listing]) -> Iterator[Result]:
    """Only its bundle tells whether a model that lists no result has one."""
    for listing in listed:
        if not listing.results:
            yield from results.stored(download(mlflow, listing)[0].id)


def _download(mlflow: Any, source: str, folder: str) -> Path:
    from mlflow.artifacts import download_artifacts

    return Path(download_artifacts(source, dst_path=folder, tracking_uri=mlflow.tracking_uri))


def _deleted_runs(mlflow: Any, experiments: list[str]) -> set[str]:
    from mlflow.entities import ViewType

    search = partial(mlflow.search_runs, experiments, "params.variant != ''", ViewType.DELETED_ONLY)
    return {run.info.run_id for run in every_page(search)}
