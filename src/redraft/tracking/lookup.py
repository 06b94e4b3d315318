"""Finding a variant by `TASK/NAME`, by an id or the start of one, or by `name@alias`: here, or in the tracker."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from redraft.core.errors import InputError, RedraftError, unknown_name
from redraft.tracking.catalog import Listing, download, download_version, fetch_evaluations, fetch_results, listings
from redraft.tracking.logged_model import MODEL_TAG
from redraft.tracking.store import found, reaching, store_exists
from redraft.variants import library, results
from redraft.variants.library import NAME, Name
from redraft.variants.results import Result
from redraft.variants.variant import Variant

_ALIAS = re.compile(r"(?:models:/)?([\w.-]+)@([\w-]+)")
# A variant's id, alone or after its task's name; a run's; or a logged model's.
_ID = re.compile(r"(?:models:/)?(m-[0-9a-f]{4,32})|([0-9a-f]{4,32})|\w[\w .-]*-([0-9a-f]{12})")
_NAMED = re.compile(rf"(\w[\w .-]*)/({NAME})")
RUN_ID_LENGTH = 32
logger = logging.getLogger(__name__)


class Found(NamedTuple):
    """`bundle` is the folder of a variant that came from the tracker."""

    variant: Variant
    bundle: Path | None = None


def is_reference(text: str) -> bool:
    return any(form.fullmatch(text) for form in (_ALIAS, _ID, _NAMED))


def find(reference: str) -> Found:
    """The variant that a reference names. A result that comes with it joins the stored ones."""
    if alias := _ALIAS.fullmatch(reference):
        return _by_alias(*alias.groups())
    if given := _ID.fullmatch(reference):
        return _by_id(given[given.lastindex or 0])
    return _by_name(*reference.split("/"))


def fetch(reference: str) -> Variant:
    return find(reference).variant


def results_of_task(task: str) -> list[Result]:
    """Those stored here and those in the tracker, oldest first. A named variant's report bears its name."""
    known, listed = _stored_for(task), []
    if store_exists():
        with _warning_if_down(optional=bool(known)), reaching() as mlflow:
            listed = listings(mlflow, task)
            known += fetch_results(mlflow, listed, known)
            if fetch_evaluations(mlflow, task=task):
                known = _stored_for(task)  # An evaluation may supersede an earlier result.
    return sorted(with_names(known, listed), key=lambda result: result.time)


def results_of_variant(variant: Variant) -> list[Result]:
    """Return those stored here and those of its evaluations in the tracker, oldest first."""
    if store_exists():
        with _warning_if_down(optional=True), reaching() as mlflow:
            fetch_evaluations(mlflow, variants=[variant.id])
    return results.stored(variant.id)


def with_names(found: Sequence[Result], listed: Sequence[Listing] = ()) -> list[Result]:
    """Each report under its variant's name, if it was given one here or in one of the `listed` compiles."""
    tasks = {result.task for result in found}
    names = {given.variant: name for task in tasks for name, given in _names(task, listed).items()}

    def named(result: Result) -> Result:
        report = result.report.model_copy(update={"name": names.get(result.variant, result.report.name)})
        return result.model_copy(update={"report": report})

    return list(map(named, found))


def task_names() -> list[str]:
    """Of the tasks that have a result here, or a variant in the tracker."""
    return sorted({item.task for items in (results.stored(), _listings(optional=True)) for item in items})


def _by_alias(name: str, alias: str) -> Found:
    with reaching() as mlflow:
        version = found(lambda: mlflow.get_model_version_by_alias(name, alias))
        if version is None or (bundle := download_version(mlflow, version)) is None:
            raise InputError(
                f"MLflow has no variant at {name}@{alias}: `redraft promote` sets an alias. "
                "Check MLFLOW_TRACKING_URI and your permissions too."
            )
        return Found(*bundle)


def _by_id(start: str) -> Found:
    here = library.ids()
    if start in here:
        return Found(library.load(start))
    if len(start) == RUN_ID_LENGTH and not start.startswith("m-"):
        return _by_run(start)
    matches = {variant_id for variant_id in here if variant_id.startswith(start)}
    listed = _listings(optional=bool(matches))
    for listing in listed:
        matches |= {variant_id for variant_id in listing.variants if variant_id.startswith(start)}
        if any(other.startswith(start) for other in (listing.model_id, listing.run_id or "")):
            matches.add(listing.variant)
    if len(matches) > 1:
        raise InputError(f"{start} may mean any of the variants {', '.join(sorted(matches))}. Write more of it.")
    if not matches:
        raise InputError(
            f"no task, variant or run is known as {start}, here or in MLflow. Check it, and MLFLOW_TRACKING_URI."
        )
    return _open(matches.pop(), listed)


def _by_run(run_id: str) -> Found:
    with reaching() as mlflow:
        run = found(lambda: mlflow.get_run(run_id))
        model_id = run and run.data.tags.get(MODEL_TAG)
        if not (model := model_id and found(lambda: mlflow.get_logged_model(model_id))):
            raise InputError(
                f"MLflow has no variant at {run_id}: only a finished compile's run has one, until its logged model is "
                "deleted. Check MLFLOW_TRACKING_URI too."
            )
        listing = Listing.of(model)
    return _open(listing.variant, [listing])


def _by_name(task: str, name: str) -> Found:
    listed = _listings(task, optional=any(given.name == name for given in library.names(task)))
    names = _names(task, listed)
    if name in names:
        return _open(names[name].variant, listed)
    if names:
        raise InputError(f"{task}: {unknown_name('variant', name, names)}")
    raise InputError(
        f"{task}/{name} is no file, and no variant of {task!r} has a name, here or in MLflow. "
        "Check the path or MLFLOW_TRACKING_URI, or name one with `redraft compile --name`."
    )


def _open(variant_id: str, listed: Iterable[Listing]) -> Found:
    """The copy that was scored here knows where its rows are."""
    listing = next((listing for listing in listed if variant_id in listing.variants), None)
    if listing is None or variant_id in library.ids():
        return Found(library.load(variant_id))
    with reaching() as mlflow:
        return Found(*download(mlflow, listing, variant_id))


def _names(task: str, listed: Iterable[Listing]) -> dict[str, Name]:
    """Each name's latest holder."""
    logged = [Name(task=task, name=item.name, variant=item.variant, time=item.time) for item in listed if item.name]
    return {given.name: given for given in sorted([*library.names(task), *logged], key=lambda given: given.time)}


def _stored_for(task: str) -> list[Result]:
    return [result for result in results.stored() if result.task == task]


def _listings(task: str | None = None, *, optional: bool) -> list[Listing]:
    if store_exists():
        with _warning_if_down(optional=optional), reaching() as mlflow:
            return listings(mlflow, task)
    return []


@contextmanager
def _warning_if_down(*, optional: bool) -> Iterator[None]:
    """`optional`: what is stored here can answer, so a tracker that is down is only a warning."""
    try:
        yield
    except RedraftError as error:
        if not optional:
            raise
        logger.warning("%s Only what is stored here is used.", error)
