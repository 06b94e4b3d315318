"""Replaying a policy on a recording, and fitting `p_correct` to recordings. Neither makes a model call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redraft.core.finding import AGREEMENT, BIAS, CHECKS, CRITIC, ESCALATE, FIX, LIKELIHOOD
from redraft.optimizers.choose import Outcome
from redraft.optimizers.record import Recording
from redraft.programs.estimate import features
from redraft.programs.history import History
from redraft.programs.policy import Policy

# The weights that a fit is shrunk toward. They say only that each reviewer is more often right than wrong.
PRIOR_WEIGHTS = {BIAS: 0.0, FIX: -2.0, CHECKS: 2.0, LIKELIHOOD: 3.0, AGREEMENT: 4.0, CRITIC: 3.0, ESCALATE: 1.5}
OTHER_REVIEWERS_WEIGHT = 2.5
PRIOR_STANDARD_DEVIATION = 2.0
MOST_FINDINGS = 8
# A row is scored with weights that were fitted on the other folds.
FOLDS = 4
NEWTON_STEPS = 6

Array = NDArray[Any]


class State(NamedTuple):
    """A replay so far: the attempts, the metric's score of each, and what they cost."""

    history: History
    scores: list[float]
    calls: int
    cost: int


class NotRecordedError(LookupError):
    """A policy needs an attempt that the recording lacks."""


def states(policy: Policy, recording: Recording) -> Iterator[State]:
    """Make the decisions of `SelfRefine.grow` on recorded attempts, and yield the state after each model call."""
    history, scores, calls, cost = History(), list[float](), 0, 0
    for planned in ("draft", *policy.repairs):
        repair: str | None = planned
        if planned != "draft":
            if policy.stop_reason(history):
                return
            history.rounds.append(repair := policy.repair_for(history, planned))
        if repair is None:
            continue
        if (number := max(1, history.rounds.count(repair))) > len(recording.get(repair, ())):
            raise NotRecordedError(f"{repair} {number}")
        take = recording[repair][number - 1]
        history.lost_last_round, history.similarity = True, take.similarity
        for attempt, answer, score in zip(take.attempts, take.answers, take.scores, strict=True):
            if not attempt.fixed_by or (policy.repairs and not history.has(attempt.text)):
                history.append(attempt, answer)
                scores.append(score)
        calls, cost = calls + take.calls, cost + take.cost
        yield State(history, scores, calls, cost)


def replay(policy: Policy, recording: Recording) -> Outcome:
    """Return the score and the cost that a live run of the policy would have on the recorded row."""
    *_, (history, scores, calls, cost) = states(policy, recording)
    return Outcome(scores[policy.pick(history)] if scores else 0.0, calls, cost)


def observations(policy: Policy, recording: Recording) -> list[tuple[dict[str, float], float]]:
    """Return the features and the score of every attempt, as they stand after each of the policy's calls."""
    return [
        (features(history, index), scores[index])
        for history, scores, _, _ in states(policy, recording)
        for index in range(len(scores))
    ]


def fit_weights(rows: Sequence[Sequence[tuple[Mapping[str, float], float]]]) -> dict[str, float]:
    """Fit a logistic model of the metric's score to each row's observations. Each row counts once."""
    seen = [pair for row in rows for pair in row]
    found = dict.fromkeys(name for values, _ in seen for name in values)
    names = [name for name in PRIOR_WEIGHTS if name in found] + [name for name in found if name not in PRIOR_WEIGHTS]
    names = names[: MOST_FINDINGS + len((BIAS, FIX))]
    x = np.array([[values.get(name, 0.0) for name in names] for values, _ in seen]).reshape(len(seen), len(names))
    y, share = np.array([score for _, score in seen]), np.array([1 / len(row) for row in rows for _ in row])
    prior = np.array([PRIOR_WEIGHTS.get(name, OTHER_REVIEWERS_WEIGHT) for name in names])
    weights = logistic_fit(x, y, share, prior, np.full(len(names), PRIOR_STANDARD_DEVIATION))
    return dict(zip(names, weights, strict=True))


def logistic_fit(x: Array, y: Array, share: Array, prior: Array, deviation: Array, offset: Any = 0) -> list[float]:
    """Return the weights of a logistic regression with a normal prior on each. `offset` is added to the log-odds.

    scikit-learn can shrink only toward zero and takes no fractional labels, so this runs Newton's method itself.
    """
    weights, precision = np.zeros(len(prior)), np.diag(deviation**-2.0)
    for _ in range(NEWTON_STEPS):
        p = (1 + np.tanh((offset + x @ weights) / 2)) / 2
        gradient = x.T @ (share * (p - y)) + precision @ (weights - prior)
        weights -= np.linalg.solve((x.T * (share * p * (1 - p))) @ x + precision, gradient)
    return [round(float(weight), 3) for weight in weights]
