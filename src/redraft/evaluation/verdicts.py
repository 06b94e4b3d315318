"""Every decision that is drawn from scores, and the words for it: for `compile`, `eval`, `compare` and `promote`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from redraft.core.text import counted
from redraft.evaluation.report import Report
from redraft.evaluation.row_result import units
from redraft.evaluation.stats import ALPHA, ROUNDING, Difference, Sensitivity, monotone_interval

Outcome = Literal["better", "worse", "not clear"]


class Gate(NamedTuple):
    """Whether a variant may take another's place, and what the rows leave open."""

    passed: bool
    caution: str


def outcome(difference: Difference) -> Outcome:
    if not difference.clear:
        return "not clear"
    return "better" if difference.mean > 0 else "worse"


def beats(one: Report, other: Report) -> bool:
    return one.sound and other.sound and outcome(one.against(other)) == "better"


def gate_difference(new: Report, current: Report) -> Difference:
    """Return `new` less `current`, with an interval that is never lower for a variant that scores higher."""
    scores = {row.key: row.score or 0.0 for row in new.scored}
    rows = sorted((row for row in current.scored if row.key in scores), key=lambda row: row.key)
    # One of the two may have been scored before the task named its groups.
    groups = {row.key: row.group for row in new.scored if row.group}
    related = units([row.model_copy(update={"group": groups.get(row.key, row.group)}) for row in rows])
    interval = monotone_interval([scores[row.key] for row in rows], [row.score or 0.0 for row in rows], related)
    return new.against(current).but(interval=interval)


def gate(difference: Difference, margin: float, *, proof: bool, doubt: str = "") -> Gate:
    """Pass a variant that is at most `margin` worse: on average, or with `proof`, across the whole interval.

    `doubt` is a caution that the two may not have been scored alike. With one, nothing counts as proven.
    """
    low = difference.interval[0]
    if difference.mean < -margin - ROUNDING:
        return Gate(False, doubt)
    # To pass with no margin is to claim a gain, which also needs the permutation test.
    if low > -margin and (margin > 0 or difference.clear):
        return Gate(not (proof and doubt), doubt)
    open_case = f"{-100 * low:.1f} points worse" if low < 0 else "no better"
    advice = detectable(difference.sensitivity) if proof else "To refuse in such a case, pass --require-proof."
    return Gate(not proof, f"These rows can't rule out that it is {open_case}. {advice} {doubt}".strip())


def no_verdict(*reports: Report) -> str | None:
    """Why nothing can be concluded from these reports, if that is so."""
    lost_first = sorted(reports, key=lambda report: not report.lost)
    return next((report.no_verdict for report in lost_first if report.no_verdict), None)


def not_clear(difference: Difference) -> str:
    """What follows the size of a difference that is not clear: why, and what it would take."""
    low, high = difference.interval
    why = "but too few rows changed to rule out chance" if low * high > 0 else "which may be noise"
    return f"{why}. {detectable(difference.sensitivity)}".strip()


def detectable(sensitivity: Sensitivity | None) -> str:
    if sensitivity is None:
        return ""
    rows, more = counted(sensitivity.rows, "row"), max(1, sensitivity.rows_needed - sensitivity.rows)
    reach = (
        f"With {rows}, no difference can be detected"
        if sensitivity.detectable is None
        else f"{rows} can detect a difference of about {100 * sensitivity.detectable:.1f} points (four times in five)"
    )
    return f"{reach}; one of {100 * sensitivity.target:.1f} points would take about {more:,} more."


def repeated_looks(looks: int, after: Report, before: Report) -> str | None:
    """What it costs to have tested `looks` variants on one test split."""
    if looks < 2:
        return None
    allowed = after.against(before, looks)
    return (
        f"This is look {looks} at these test rows. If you keep the best of {looks} variants, its score flatters it, "
        f"and the chance of a false gain grows from {ALPHA / 2:.1%} to as much as {min(1, looks * ALPHA / 2):.1%}. "
        f"Allowing for that, the gain is {points(allowed)}, which is {'clear' if allowed.clear else 'not clear'}. "
        "Confirm your choice on new rows: redraft eval VARIANT --data FILE"
    )


def ranking(leader: str, others: Sequence[tuple[str, Difference]]) -> str:
    """`others` are the rest, best first, each with its difference from the leader."""
    level = [(label, difference) for label, difference in others if not difference.clear]
    if not others:
        return "There is only one result on these rows. Compile or evaluate another variant to compare."
    if not level:
        return f"{leader} is clearly the best."
    labels = ", ".join(label for label, _ in level)
    return f"No clear difference between {leader} and {labels}. {detectable(level[0][1].sensitivity)}".strip()


def held_out_rows(difference: Difference) -> str:
    rows = counted(difference.n, "held-out row")
    return rows if difference.units in (None, difference.n) else f"{rows} ({difference.units} independent)"


def score(report: Report) -> str:
    return report.score_text


def points(difference: Difference) -> str:
    low, high = difference.interval
    return f"{100 * difference.mean:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"
