"""Moving an alias to a variant that is not worse than the one it points to, and moving it back."""

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import home
from redraft.core.text import counted
from redraft.core.value import Value
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference
from redraft.evaluation.verdicts import Gate, gate, points, score
from redraft.jobs.targets import Target, open_target
from redraft.tracking.registry import DEFAULT_ALIAS as DEFAULT_ALIAS
from redraft.tracking.registry import open_alias
from redraft.tracking.store import reaching
from redraft.variants.results import Result, revised_between, stored


class Promotion(Value):
    """`version` is the variant's in the registry. `difference` is over the variant that the alias pointed to."""

    reference: str
    variant: str
    version: int
    promoted: bool
    verdict: str
    difference: Difference | None = None


def promote(target: Target, to: str | None = None, *, margin: float = 0.0, require_proof: bool = False) -> Promotion:
    """`to` is `name@alias`; by default the task's name at "production".

    The variant is registered either way. The alias moves unless its mean score on the same rows is lower by more
    than `margin`, which is on the scale of 0 to 1. With `require_proof`, it moves only if the rows rule that out.
    Stored results decide, and no model is called.
    """
    variant = open_target(target).variant
    if variant is None:
        raise InputError("only a variant can be promoted. Compile the task first.")
    if not 0 <= margin <= 1:
        raise InputError("margin must be from 0 to 1.")
    ours = stored(variant.id)
    if not ours:
        raise InputError(f"{variant.name} has no stored result here. Score it first with `redraft eval`.")
    with FileLock(home() / "promote.lock"), reaching() as mlflow:
        alias = open_alias(mlflow, to, variant.task.name)
        reference, difference, (promoted, caution) = alias.reference, None, Gate(True, "")
        current, fullest = alias.current(), max(ours, key=lambda result: result.report.n)
        theirs = alias.variant_of(current) if current else None
        if current and theirs is None:
            raise InputError(f"{reference} holds no variant. Name another alias, or delete this one in MLflow.")
        already = theirs is not None and theirs.id == variant.id
        if theirs and not already:
            mine, other = _pair(ours, stored(theirs.id), reference)
            difference = mine.report.against(_answered(other.report))
            promoted, caution = gate(difference, margin, proof=require_proof, doubt=revised_between([mine, other]))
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
        verdict=f"{reference} {outcome} {variant.name} (version {version.version}).{against} {caution}".strip(),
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


def _pair(ours: list[Result], theirs: list[Result], reference: str) -> tuple[Result, Result]:
    """The results that decide, on all the current variant's rows: a few lucky ones must not open the gate."""
    fullest = {result.exam: result for result in sorted(theirs, key=lambda result: (result.report.n, result.time))}
    pairs = [(mine, other) for mine in ours if (other := fullest.get(mine.exam)) and _covers(mine.report, other.report)]
    if not pairs:
        raise InputError(
            f"this variant was not scored on all the rows that {reference} was, by the same metric. "
            "Score both alike, with no cap: redraft eval TARGET --task TASK.toml"
        )
    return max(pairs, key=lambda pair: (len(pair[1].report.rows), max(result.time for result in pair)))


def _covers(ours: Report, theirs: Report) -> bool:
    """The few rows that a sound report lost to its provider leave both sides."""
    tried = {row.key for row in ours.rows if row.status != "skipped"}
    return ours.sound and all(row.key in tried for row in theirs.scored)


def _answered(report: Report) -> Report:
    """Less the rows where the model gave no reply, so that a bad day of the current variant lowers no bar."""
    return report.but(rows=[row for row in report.scored if row.trajectory] or report.rows)
