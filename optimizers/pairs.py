"""Close pairs of recorded attempts, and what a critic's verdicts on them are worth. Pure functions."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from redraft.core.finding import COMPARISON, SHOWN_FIRST
from redraft.optimizers.record import Recording
from redraft.optimizers.replay import FOLDS, Array, logistic_fit, states
from redraft.programs.estimate import log_odds, verdict_log_odds
from redraft.programs.policy import Policy

# The mean and the standard deviation of each weight's prior. A small model's probabilities are too sure of themselves.
PRIORS = {SHOWN_FIRST: (0.0, 1.0), COMPARISON: (0.5, 0.5)}
# With fewer pairs than this whose answers score differently, no critic can be told from chance.
FEWEST_PAIRS = 4
# A critic that guesses has this much evidence in about one search of twelve.
LEAST_EVIDENCE = 1.4

Critic = TypeVar("Critic")
# The probability that a critic gave to each pair's first answer, by the row's position.
Verdicts = Mapping[int, float]


class Pair(NamedTuple):
    """A row's best two answers, the metric's scores of them, and the first one's `lead` in `p_correct`, as log-odds."""

    texts: tuple[str, str]
    scores: tuple[float, float]
    lead: float

    @property
    def gain(self) -> float:
        """What returning the second answer would gain. If it is 0, the critic's verdict does not matter."""
        return self.scores[1] - self.scores[0]

    def lead_after(self, weights: Mapping[str, float], chance: float) -> float:
        return self.lead + weights[SHOWN_FIRST] + weights[COMPARISON] * verdict_log_odds(chance)


def close_pair(policy: Policy, recording: Recording) -> Pair | None:
    """Return the pair that a live run of the policy would show to the critic, if there is one."""
    *_, (history, scores, _, _) = states(policy, recording)
    if not (pair := policy.close_pair(history)):
        return None
    first, second = pair
    lead = log_odds(policy.weights, history, first) - log_odds(policy.weights, history, second)
    return Pair((history[first].text, history[second].text), (scores[first], scores[second]), lead)


def fit_verdicts(pairs: Mapping[int, Pair], verdicts: Verdicts) -> dict[str, float]:
    """Fit how much a verdict counts, and the critic's bias toward a position. A pair counts by its gain."""
    x = np.array([[1, verdict_log_odds(chance)] for chance in verdicts.values()]).reshape(-1, 2)
    leads, gains = (np.array([getattr(pairs[row], name) for row in verdicts]) for name in ("lead", "gain"))
    shares = abs(gains) / fmean(abs(gains)) if any(gains) else gains
    prior, deviation = np.array(list(PRIORS.values())).T
    weights = logistic_fit(x, gains < 0, shares, prior, deviation, offset=leads)
    return dict(zip(PRIORS, weights, strict=True))


def leads_after(pairs: Mapping[int, Pair], verdicts: Verdicts) -> dict[int, float]:
    """Return each pair's lead after its verdict, with weights that were fitted on the other folds."""
    folds = [{row: chance for row, chance in verdicts.items() if row % FOLDS != fold} for fold in range(FOLDS)]
    weights = [fit_verdicts(pairs, others) for others in folds]
    return {row: pairs[row].lead_after(weights[row % FOLDS], chance) for row, chance in verdicts.items()}


def gains(pairs: Mapping[int, Pair], verdicts: Verdicts) -> dict[int, float]:
    """Return what the critic changes in each row's score."""
    return {row: pairs[row].gain * (lead < 0) for row, lead in leads_after(pairs, verdicts).items()}


def choose_critic(pairs: Mapping[int, Pair], critics: Mapping[Critic, Verdicts]) -> Critic | None:
    """Return the critic whose verdicts best tell the better answer, or `None` if they may all be guesses.

    The critics are one model under different prompts, so their verdicts are added up and tested once. Testing each
    by itself would take a higher threshold, which a dozen pairs seldom reach.
    """
    if not critics or len(rows := list(next(iter(critics.values())))) < FEWEST_PAIRS:
        return None
    odds = {critic: np.array([verdict_log_odds(own[row]) for row in rows]) for critic, own in critics.items()}
    if _evidence([pairs[row] for row in rows], np.sum([*odds.values()], axis=0)) < LEAST_EVIDENCE:
        return None
    return max(critics, key=lambda critic: _evidence([pairs[row] for row in rows], odds[critic]))


def _evidence(pairs: Sequence[Pair], odds: Array) -> float:
    """Return the correlation of the verdicts' log-odds with the errors of `p_correct`, in standard errors."""
    errors = np.array([abs(pair.gain) * ((pair.gain < 0) - 1 / (1 + math.exp(-pair.lead))) for pair in pairs])
    return float(np.corrcoef(odds, errors)[0, 1]) * math.sqrt(len(pairs) - 1) if np.ptp(odds) and np.ptp(errors) else 0
