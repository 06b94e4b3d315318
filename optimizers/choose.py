"""Choosing among candidates from noisy validation scores. Pure functions.

On a few dozen rows, one row is worth as much as the gain that a search looks for, so the highest score is mostly
luck. `choose` starts from a default that is usually good, and leaves it only for a paired gain that is still there
after the noise has been subtracted and the extra cost has been paid for.
"""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple, Protocol, TypeVar

# Doubling the cost for a row is worth it if that removes this share of the default's errors.
PRICE_OF_DOUBLING = 0.03
# A short draft's cost is easily multiplied many times over, and that must not outweigh a large gain.
MOST_DOUBLINGS = 3
# The priors, as the number of standard errors by which a candidate must be ahead.
NO_EVIDENCE = 0.0
SOME_EVIDENCE = 1.0
# For the model critic, which is expensive, seldom helps a small model, and is the best of several that were tried.
STRONG_EVIDENCE = 1.75


class Outcome(NamedTuple):
    """A candidate's score on one row, and its calls and cost. See `record.cost_of` for the unit."""

    score: float
    calls: float
    cost: float


class HasPrior(Protocol):
    @property
    def evidence(self) -> float: ...


# A candidate's outcomes, by the row's position.
Results = Mapping[int, Outcome]
Choice = TypeVar("Choice", bound=HasPrior)


def choose(table: Mapping[Choice, Results], default: Choice) -> Choice:
    """Return the candidate with the largest advantage over the default. Of equals, the cheapest wins."""
    scores = [outcome.score for results in table.values() for outcome in results.values()]
    spread = max(scores, default=0) - min(scores, default=0)

    def merit(candidate: Choice) -> tuple[float, float, bool]:
        own, base = paired(table[candidate], table[default])
        if candidate is default or len(own) < 2:
            return (0.0 if candidate is default else -math.inf), 0.0, True
        # Sums of floats differ by their order, and that is no lead.
        return round(advantage(own, base, candidate.evidence, spread), 9), -doublings(own, base), False

    return max(table, key=merit)


def advantage(own: list[Outcome], base: list[Outcome], evidence: float, spread: float) -> float:
    """Return the mean gain over `base`, less `evidence` standard errors, less the price of the extra cost.

    The standard error is that of a sign-flip test. It counts one more row that differs by half of the scores'
    `spread`, because two candidates that agree on a few rows are not yet known to be the same.
    """
    gains = [mine.score - theirs.score for mine, theirs in zip(own, base, strict=True)]
    noise = math.sqrt(sum(gain**2 for gain in gains) + (spread / 2) ** 2) / len(gains)
    errors = 1 - fmean(outcome.score for outcome in base)
    price = PRICE_OF_DOUBLING * errors * max(-MOST_DOUBLINGS, min(doublings(own, base), MOST_DOUBLINGS))
    return fmean(gains) - evidence * noise - price


def doublings(own: list[Outcome], base: list[Outcome]) -> float:
    """Return how many times the cost of `base` is doubled to reach that of `own`."""
    return math.log2((1 + sum(outcome.cost for outcome in own)) / (1 + sum(outcome.cost for outcome in base)))


def paired(one: Results, other: Results) -> tuple[list[Outcome], list[Outcome]]:
    """Return both candidates' outcomes on the rows that both have run on."""
    rows = [row for row in one if row in other]
    return [one[row] for row in rows], [other[row] for row in rows]


def mean_gain(one: Results, other: Results) -> float:
    own, base = paired(one, other)
    return fmean([mine.score - theirs.score for mine, theirs in zip(own, base, strict=True)] or [0.0])


def mean(results: Results) -> Outcome:
    return Outcome(*map(fmean, zip(*results.values(), strict=True)))
