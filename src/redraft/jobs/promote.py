"""Moving an alias to a variant that is not worse than the one it points to, and moving it back."""

import re

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import home
from redraft.core.text import counted
from redraft.core.value import Value
from redraft.evaluation.heldout import points, score
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference
from redraft.jobs.targets import Target, open_target
from redraft.tracking.logged_model import VARIANT_TAG
from redraft.tracking.registry import Alias
from redraft.tracking.store import reaching, safe_name
from redraft.variants.results import Result, stored

DEFAULT_ALIAS = "production"
ROUNDING = 1e-9


class Promotion(Value):
    """`version` is the variant's in the registry. `difference` is over the variant that the alias pointed to."""

    reference: str
    variant: str
    version: int
    promoted: bool
    verdict: str
    difference: Difference | None = None


def promote(target: Target, to: str | None = None, *, margin: float = 0.0) -> Promotion:
    """`to` is `name@alias`; by default the task's name at "production".

    The variant is registered either way. The alias moves unless its mean score on the same rows is lower by more
    than `margin`, which is on the scale of 0 to 1. Stored results decide, and no model is called.
    """
    variant = open_target(target).variant
    if variant is None:
        raise InputError("only a variant can be promoted. Compile the task first.")
    if not 0 <= margin <= 1:
        raise InputError("margin must be from 0 to 1.")
    name, alias_name = _parts(to or f"{safe_name(variant.task.name)}@{DEFAULT_ALIAS}")
    reference, ours = f"{name}@{alias_name}", stored(variant.id)
    if not ours:
        raise InputError(f"{variant.name} has no stored result here. Score it first with `redraft eval`.")
    with FileLock(home() / "promote.lock"), reaching() as mlflow:
        alias, difference = Alias(mlflow, name, alias_name), None
        current, fullest = alias.current(), max(ours, key=lambda result: result.report.n)
        already = current is not None and current.tags.get(VARIANT_TAG) == variant.id
        if current and not already:
            if (theirs := alias.variant_of(current)) is None:
                raise InputError(f"{reference} is a model that redraft did not register. Name another.")
            difference = _difference(ours, stored(theirs.id), reference)
        promoted = difference is None or difference.mean >= -margin - ROUNDING
        version = alias.register(
            variant, fullest, f"Scores {score(fullest.report)} on {counted(fullest.report.n, 'row')}."
        )
        if promoted and not already:
            alias.move_to(version)
    against = (
        f" It scores {points(difference)} points against version {current.version}, on {counted(difference.n, 'row')}."
        if difference
        else ""
    )
    outcome = "was already" if already else "is now" if promoted else f"stays at version {current.version}, and is not"
    return Promotion(
        reference=reference,
        variant=variant.id,
        version=version.version,
        promoted=promoted,
        verdict=f"{reference} {outcome} {variant.name} (version {version.version}).{against}",
        difference=difference,
    )


def roll_back(reference: str) -> Promotion:
    """Points `name@alias` to what it did before its last promotion."""
    with FileLock(home() / "promote.lock"), reaching() as mlflow:
        version = Alias(mlflow, *_parts(reference)).move_back()
    if version is None:
        raise InputError(f"{reference} has no earlier version to go back to.")
    verdict = f"{reference} is back at version {version.version}."
    variant = version.tags.get(VARIANT_TAG, "")
    return Promotion(reference=reference, variant=variant, version=version.version, promoted=True, verdict=verdict)


def _difference(ours: list[Result], theirs: list[Result], reference: str) -> Difference:
    """On all the rows that the current variant was scored on: a few lucky ones must not open the gate."""
    fullest = {result.exam: result for result in sorted(theirs, key=lambda result: result.report.n)}
    pairs = [
        (max(mine.time, other.time), mine.report.against(_answered(other.report)))
        for mine in ours
        if (other := fullest.get(mine.exam)) and mine.report.against(other.report).n >= other.report.n
    ]
    if not pairs:
        raise InputError(
            f"this variant was not scored on all the rows that {reference} was, by the same metric. "
            "Score both alike, with no cap: redraft eval TARGET --task TASK.toml"
        )
    return max(pairs, key=lambda pair: (pair[1].n, pair[0]))[1]


def _answered(report: Report) -> Report:
    """Less the rows where the model gave no reply, so that a bad day of the current variant lowers no bar."""
    return report.but(rows=[row for row in report.scored if row.trajectory] or report.rows)


def _parts(reference: str) -> tuple[str, str]:
    parts = re.fullmatch(r"([\w-]+)@([\w-]+)", reference, re.ASCII)
    if not parts or re.fullmatch(r"latest|v\d+", parts[2], re.I):
        raise InputError(
            f"{reference!r}: write NAME@ALIAS in letters, digits and hyphens. `latest` and `v1` are MLflow's own."
        )
    return parts[1], parts[2]
