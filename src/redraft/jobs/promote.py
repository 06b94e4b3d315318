"""Moving an alias to a variant that is not worse than the one it points to, and moving it back."""

import logging
from collections.abc import Sequence

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import home
from redraft.core.text import counted
from redraft.core.value import Value
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference
from redraft.evaluation.verdicts import Gate, gate, gate_difference, points, score
from redraft.jobs.targets import Target, open_target
from redraft.tasks.schema import IN_PYTHON
from redraft.tracking.bundle import review_files
from redraft.tracking.catalog import fetch_evaluations, with_rows
from redraft.tracking.lookup import results_of_variant
from redraft.tracking.registry import DEFAULT_ALIAS as DEFAULT_ALIAS
from redraft.tracking.registry import open_alias
from redraft.tracking.store import reaching
from redraft.variants.results import Result, revised_between, stored
from redraft.variants.tuned_on import left_out_note, was_tuned_on
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class Promotion(Value):
    """`version` is the variant's in the registry. `difference` is over the variant that the alias pointed to.

    After a `dry_run`, `promoted` says whether the alias would point to the variant, and `version` is `None`.
    """

    reference: str
    variant: str
    version: int | None
    promoted: bool
    verdict: str
    difference: Difference | None = None
    dry_run: bool = False


def promote(
    target: Target, to: str | None = None, *, margin: float = 0.0, require_proof: bool = False, dry_run: bool = False
) -> Promotion:
    """`to` is `name@alias`; by default the task's name at "production".

    The variant is registered either way. The alias moves unless its mean score on the same rows is lower by more
    than `margin`, which is on the scale of 0 to 1. With `require_proof`, it moves only if the rows rule that out.
    Stored results decide, and no model is called. With `dry_run`, nothing is registered or moved.
    """
    variant = open_target(target).variant
    if variant is None:
        raise InputError("only a variant can be promoted. Compile the task first.")
    if not 0 <= margin <= 1:
        raise InputError("margin must be from 0 to 1.")
    ours = [with_rows(result) for result in results_of_variant(variant)]
    if not ours:
        raise InputError(f"{variant.name} has no stored result here. Score it first with `redraft eval`.")
    if str(variant.task.draft.module).startswith(IN_PYTHON):
        logger.warning(
            "This variant's module was given in Python, so only redraft.load(..., task=module) can run it. "
            'To serve it from its alias, compile a task file that names it, as in program = "app.py:build".'
        )
    with FileLock(home() / "promote.lock"), reaching() as mlflow:
        alias = open_alias(mlflow, to, variant.task.name)
        reference, difference, (promoted, caution) = alias.reference, None, Gate(True, "")
        current, fullest = alias.current(), max(ours, key=lambda result: result.report.n)
        theirs = alias.variant_of(current) if current else None
        if current and theirs is None:
            raise InputError(f"{reference} holds no variant. Name another alias, or delete this one in MLflow.")
        already = theirs is not None and theirs.id == variant.id
        if theirs and not already:
            fetch_evaluations(mlflow, variants=[theirs.id])
            mine, other = _pair(ours, [with_rows(result) for result in stored(theirs.id)], reference, (variant, theirs))
            held_out = _held_out(other.report, (variant, theirs))
            difference = gate_difference(mine.report, _answered(held_out))
            promoted, caution = gate(difference, margin, proof=require_proof, doubt=revised_between([mine, other]))
            if left_out := len(other.report.rows) - len(held_out.rows) + other.report.tuned_on:
                caution = f"{left_out_note(left_out)} {caution}"
        if dry_run:
            review_files(variant, sending=True)
            version = None
        else:
            description = f"Scores {score(fullest.report)} on {counted(fullest.report.n, 'row')}."
            version = alias.register(variant, fullest, description)
            if promoted and not already:
                alias.move_to(version)
    against = (
        f" It scores {points(difference)} points against version {current.version}, on {counted(difference.n, 'row')}."
        if difference
        else ""
    )
    if version is None:
        move = (
            "is already"
            if already
            else "would become"
            if promoted
            else f"would stay at version {current.version}, and not become"
        )
        outcome = f"Dry run: {reference} {move} {variant.name}."
    else:
        move = "was already" if already else "is now" if promoted else f"stays at version {current.version}, and is not"
        outcome = f"{reference} {move} {variant.name} (version {version.version})."
    return Promotion(
        reference=reference,
        variant=variant.id,
        version=version and version.version,
        promoted=promoted,
        dry_run=dry_run,
        verdict=f"{outcome}{against} {caution}".strip(),
        difference=difference,
    )


def roll_back(reference: str) -> Promotion:
    """Points `name@alias` to what it did before its last promotion."""
    with FileLock(home() / "promote.lock"), reaching() as mlflow:
        alias = open_alias(mlflow, reference)
        if (version := alias.move_back()) is None:
            raise InputError(f"{reference} has no earlier version to go back to.")
        variant = restored.id if (restored := alias.variant_of(version)) else ""
    verdict = f"{reference} is back at version {version.version}."
    return Promotion(reference=reference, variant=variant, version=version.version, promoted=True, verdict=verdict)


def _pair(ours: list[Result], theirs: list[Result], reference: str, both: Sequence[Variant]) -> tuple[Result, Result]:
    """Return the two results that decide. Ours must cover all of theirs, so that a few lucky rows can't pass."""
    fullest = {result.exam: result for result in sorted(theirs, key=lambda result: (result.report.n, result.time))}
    pairs = [
        (mine, other)
        for mine in ours
        if (other := fullest.get(mine.exam)) and _covers(mine.report, _held_out(other.report, both))
    ]
    if not pairs:
        raise InputError(
            f"this variant was not scored on all the rows that {reference} was, by the same metric. "
            "Score both alike, with no cap, on rows that neither was tuned on: redraft eval TARGET --task TASK.toml"
        )
    return max(pairs, key=lambda pair: (len(pair[1].report.rows), max(result.time for result in pair)))


def _held_out(report: Report, variants: Sequence[Variant]) -> Report:
    """Return the report without the rows that any of the variants was tuned on."""
    tests = [was_tuned_on(variant) for variant in variants]
    return report.but(rows=[row for row in report.rows if not any(test(row.inputs) for test in tests)])


def _covers(ours: Report, theirs: Report) -> bool:
    """Whether we tried every row that they scored. Rows that we lost to the provider are left out of both sides."""
    tried = {row.key for row in ours.rows if row.status != "skipped"}
    return ours.sound and theirs.n > 0 and all(row.key in tried for row in theirs.scored)


def _answered(report: Report) -> Report:
    """Return the report without the rows that got no reply, which would make the current variant easier to beat."""
    return report.but(rows=[row for row in report.scored if row.trajectory] or report.rows)
