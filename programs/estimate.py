"""`p_correct`: the estimated probability that an attempt is right, from a logistic model on its findings.

A compile fits the weights (see `optimizers/replay.py`). The one estimate both stops the loop and picks its result.
"""

import math
from collections.abc import Mapping

from redraft.core.finding import AGREEMENT, BIAS, CHECKS, COMPARISON, ESCALATE, FIX, SHOWN_FIRST
from redraft.programs.history import History

# The value of a finding that is no evidence either way. A reviewer that did not run counts as this.
NEUTRAL = 0.5
# The critic's probabilities are cut off this far from 0 and 1.
SUREST = 0.002


def agreement(history: History, index: int) -> float:
    """Return the share of the model's other attempts that give the same answer, smoothed toward a half."""
    others = [n for n, attempt in enumerate(history.attempts) if n != index and not attempt.fixed_by]
    return (1 + sum(history.answers[n] == history.answers[index] for n in others)) / (2 + len(others))


def features(history: History, index: int) -> dict[str, float]:
    """Return the model's inputs for one attempt: one for all the checks, and one for each other reviewer.

    Once a stronger model has been asked, one more says whether the attempt has that model's answer.
    """
    attempt = history[index]
    values = {finding.source: finding.value - NEUTRAL for finding in attempt.findings if not finding.weight}
    values[AGREEMENT] = agreement(history, index) - NEUTRAL
    values[CHECKS] = -1.0 * attempt.failed
    values[FIX] = 1.0 * bool(attempt.fixed_by)
    if strong := [history.answers[n] for n in history.escalated]:
        values[ESCALATE] = 1.0 if history.answers[index] in strong else -1.0
    # The verdict is about two answers, whichever attempts give them. It raises one as much as it lowers the other.
    for compared, side in zip(history.compared, (0.5, -0.5), strict=False):
        if history.answers[compared] == history.answers[index] and (finding := history[compared].finding(COMPARISON)):
            values |= {COMPARISON: verdict_log_odds(finding.value) / 2, SHOWN_FIRST: side}
    values[BIAS] = 1.0
    return values


def verdict_log_odds(chance: float) -> float:
    chance = min(max(chance, SUREST), 1 - SUREST)
    return math.log(chance / (1 - chance))


def log_odds(weights: Mapping[str, float], history: History, index: int) -> float:
    return sum(weights.get(name, 0.0) * value for name, value in features(history, index).items())


def p_correct(weights: Mapping[str, float], history: History, index: int) -> float:
    return (1 + math.tanh(log_odds(weights, history, index) / 2)) / 2
