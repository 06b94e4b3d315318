"""Which reviewers changed a loop's results, and to what effect. This reads trajectories and calls no model."""

from redraft.core.attempt import Attempt
from redraft.core.edits import edits_between, in_words
from redraft.core.finding import COMPARISON, SHOWN_FIRST, Finding
from redraft.core.trajectory import Trajectory
from redraft.core.value import Value
from redraft.evaluation.report import Report
from redraft.evaluation.stats import ROUNDING
from redraft.programs.estimate import NEUTRAL


class Credit(Value):
    """One reviewer's part in the results. Several reviewers may share the credit for one row.

    The critic that compares is measured against the answer that led before its verdict, and not against the draft.

    Attributes:
        reviewer: The source of its findings.
        changed: The results that differ from their first draft because of it.
        better, worse: How many of those the metric scores above that draft, and below it.
    """

    reviewer: str
    changed: int
    better: int
    worse: int


def credit_reviewers(report: Report) -> list[Credit]:
    """Return every reviewer's credit, with the most changes first. It is empty if no row went past its draft."""
    rows = [(row.trajectory, row.attempt_scores) for row in report.scored if row.trajectory and row.attempt_scores]
    if all(len(trajectory.attempts) == 1 for trajectory, _ in rows):
        return []
    gains: dict[str, list[float]] = {
        finding.source: [] for trajectory, _ in rows for attempt in trajectory.attempts for finding in attempt.findings
    }
    for trajectory, scores in rows:
        for source in reasons(trajectory):
            before = compared(trajectory)[0] if source == COMPARISON else 0
            gains.setdefault(source, []).append(scores[trajectory.pick] - scores[before])
    found = [
        Credit(
            reviewer=source,
            changed=len(own),
            better=sum(gain > ROUNDING for gain in own),
            worse=sum(gain < -ROUNDING for gain in own),
        )
        for source, own in gains.items()
    ]
    return sorted(found, key=lambda credit: -credit.changed)


def compared(trajectory: Trajectory) -> list[int]:
    """Return the indexes of the two attempts that the critic compared, if it did. The first led before its verdict."""
    verdicts = {n: finding for n, attempt in enumerate(trajectory.attempts) if (finding := attempt.finding(COMPARISON))}
    return sorted(verdicts, key=lambda index: SHOWN_FIRST not in verdicts[index].parts)


def reasons(trajectory: Trajectory) -> dict[str, str]:
    """Return the reviewers that changed the result, each with its reason in words."""
    found, pair = _reasons_against_draft(trajectory), compared(trajectory)
    if trajectory.pick in pair[1:]:
        found[COMPARISON] = f"It preferred this answer to: {trajectory.attempts[pair[0]].text}"
    return found


def _reasons_against_draft(trajectory: Trajectory) -> dict[str, str]:
    """Return the reviewers that made the result differ from the first draft, each with its reason in words.

    A reviewer counts if it wrote a fix that led to the result, or objected to a text that the result replaced. If the
    model wrote a new text though nobody objected, those that rate the result above the draft count, as they chose it.
    """
    attempts, found = trajectory.attempts, dict[str, str]()
    draft, result = attempts[0], attempts[trajectory.pick]
    if result.text == draft.text:
        return found
    was_unprompted = False
    for old, new in _steps_to_result(trajectory):
        objections = [finding for finding in old.findings if finding.objects]
        if new.fixed_by:
            # An objection that the fix does not answer had no part in it.
            objections = [one for one in objections if one.source == new.fixed_by or _value(new, one) > one.value]
        was_unprompted |= not (objections or new.fixed_by)
        found |= {finding.source: finding.message for finding in objections if finding.source not in found}
        if new.fixed_by:
            found.setdefault(new.fixed_by, in_words(edits_between(old.text, new.text)) or "It proposed a fix.")
    for finding in result.findings if was_unprompted else ():
        if finding.source != COMPARISON and finding.value > _value(draft, finding, missing=NEUTRAL):
            found.setdefault(finding.source, "It rated another attempt above the draft.")
    return found


def _steps_to_result(trajectory: Trajectory) -> list[tuple[Attempt, Attempt]]:
    """Return each attempt that led to the result, paired after the one it replaced. A new draft replaces the first."""
    steps, index = [], trajectory.pick
    while index:
        parent = trajectory.attempts[index].parent or 0
        steps.append((trajectory.attempts[parent], trajectory.attempts[index]))
        index = parent
    return steps[::-1]


def _value(attempt: Attempt, like: Finding, missing: float = 1) -> float:
    """Return the value that the same reviewer gave to another attempt."""
    return next((finding.value for finding in attempt.findings if finding.source == like.source), missing)
