"""Close pairs of recorded attempts, and what a critic's verdicts on them are worth. Pure functions."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from redraft.core.finding import COMPARISON, SHOWN_FIRST
from redraft.optimizers.choose import STRONG_EVIDENCE
from redraft.optimizers.record import Recording
from redraft.optimizers.replay import FOLDS, logistic_fit, states
from redraft.programs.estimate import log_odds, verdict_log_odds
from redraft.programs.policy import Policy

# The mean and the standard deviation of each weight's prior. A small model's probabilities are too sure of themselves.
PRIORS = {SHOWN_FIRST: (0.0, 1.0), COMPARISON: (0.5, 0.5)}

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
    weights = logistic_fit(x, gains < 0, shares, *np.array(list(PRIORS.values())).T, offset=leads)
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
    """Return the critic whose verdicts best predict the better answer, or `None` if none beats having no verdict.

    A few dozen rows have too few pairs to count the results that a critic changes. Its log loss uses every pair.
    """

    def losses(verdicts: Verdicts) -> list[float]:
        leads = leads_after(pairs, verdicts).items()
        return [abs(pairs[row].gain) * np.logaddexp(0, lead if pairs[row].gain > 0 else -lead) for row, lead in leads]

    def merit(critic: Critic) -> float:
        undecided = dict.fromkeys(critics[critic], 0.5)
        return _lower_bound([old - new for old, new in zip(losses(undecided), losses(critics[critic]), strict=True)])

    best = max(critics, key=merit, default=None)
    return best if best is not None and merit(best) > 0 else None


def _lower_bound(differences: Sequence[float]) -> float:
    return sum(differences) - STRONG_EVIDENCE * math.hypot(*differences)
