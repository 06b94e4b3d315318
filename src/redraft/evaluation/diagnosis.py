"""Why a loop scored as it did: how well its critic judged, and what each round and each reviewer changed."""

from collections import defaultdict
from statistics import fmean

from redraft.core.value import Value
from redraft.evaluation.credit import Credit, credit_reviewers
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference, paired


class Diagnosis(Value):
    """A text is faulty when the metric gives it less than a full score.

    `precision` is the share of the critic's objections that were to faulty texts, and `recall` the share of
    faulty texts that it objected to. `rounds` pairs each of the model's rewrites with the text before it.
    `oracle_ceiling` picks each row's best attempt by the metric, which no program can do.
    """

    critiques: int
    precision: float | None
    recall: float | None
    rounds: tuple[Difference, ...]
    oracle_ceiling: float
    reviewers: tuple[Credit, ...]


def diagnose(report: Report) -> Diagnosis:
    rows = [row for row in report.scored if row.attempt_scores]
    verdicts = [
        (not attempt.critique.approves, score < 1)
        for row in rows
        if row.trajectory
        for attempt, score in zip(row.trajectory.attempts, row.attempt_scores, strict=True)
        if attempt.critique
    ]
    objections = [faulty for objected, faulty in verdicts if objected]
    faults = [objected for objected, faulty in verdicts if faulty]
    chains = [row.attempt_scores or (row.score or 0.0,) for row in report.scored]
    rewrites: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for row in rows:
        for index, attempt in enumerate(row.trajectory.attempts if row.trajectory else ()):
            if row.trajectory and attempt.parent is not None and not attempt.fixed_by:
                change = row.attempt_scores[index], row.attempt_scores[attempt.parent]
                rewrites[row.trajectory.depth(index)].append(change)
    rounds = [paired([a for a, _ in pairs], [b for _, b in pairs]) for _, pairs in sorted(rewrites.items())]
    return Diagnosis(
        critiques=len(verdicts),
        precision=fmean(objections) if objections else None,
        recall=fmean(faults) if faults else None,
        rounds=tuple(rounds),
        oracle_ceiling=fmean(map(max, chains)) if chains else 0.0,
        reviewers=tuple(credit_reviewers(report)),
    )
