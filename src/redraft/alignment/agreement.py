"""How far a judge agrees with people. A reading of `None` is a text on which it gave no verdict."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from statistics import fmean, median_low

import numpy as np
from scipy.optimize import minimize

from redraft.alignment.ratings import Kind, Verdict
from redraft.metrics.aligned import Calibration, Rating
from redraft.tasks.splits import input_key

# For each verdict, the judge's reading of each of its texts.
Readings = Sequence[Sequence[float | None]]
# Keeps the curve from becoming a step where a few ratings happen to separate, and from lying flat or falling.
RIDGE = 0.1
LEAST_SLOPE = 0.05


def concordance(kind: Kind, verdicts: Sequence[Verdict], readings: Readings) -> float:
    """The share of pairs of texts that the judge puts in people's order. It needs no threshold, so it ranks prompts."""
    if kind == "pairs":
        return fmean(_win(*pair) for pair in readings)
    rated = [(verdict[0].value, reading[0]) for verdict, reading in zip(verdicts, readings, strict=True)]
    return fmean(_win(one, other) for (high, one), (low, other) in permutations(rated, 2) if high > low)


def calibrate(verdicts: Sequence[Verdict], readings: Readings) -> Calibration:
    """Fit the logistic curve that best takes the readings to the ratings (Platt scaling).

    Full marks begin at the lowest reading from which all texts have the top rating, or else at the highest reading.
    """
    known = [(reading, rating.value) for rating, reading in each_text(verdicts, readings) if reading is not None]
    if not known:
        return Calibration()
    given, wanted = np.array(known).T
    centre, spread = given.mean(), given.std() or 1.0

    def loss(curve: np.ndarray) -> float:
        log_odds = curve[0] * (given - centre) / spread + curve[1]
        return float(np.sum(np.logaddexp(0, log_odds) - wanted * log_odds) + RIDGE * np.sum(curve**2))

    slope, intercept = minimize(loss, [1.0, 0.0], bounds=[(LEAST_SLOPE, None), (None, None)]).x
    highest_of_flawed = given[wanted < wanted.max()].max(initial=-np.inf)
    top = given[given > highest_of_flawed].min(initial=given.max())
    return Calibration(slope=slope / spread, intercept=intercept - slope * centre / spread, top=top)


def constant_guess(verdicts: Sequence[Verdict]) -> float:
    """The one rating that agrees most with these."""
    return median_low(rating.value for verdict in verdicts for rating in verdict)


def agreements(kind: Kind, verdicts: Sequence[Verdict], scores: Readings, guess: float) -> list[float]:
    """One value for each distinct input, as ratings of the same input are not independent.

    A pair counts 1 if the better text scores higher, and a half for a tie. A thumb counts 1 if the score is on its
    side of a half. A mark counts 1 less its distance from the score. With no score, the judge makes the `guess`.
    """
    by_input = defaultdict(list)
    for verdict, scored in zip(verdicts, scores, strict=True):
        rating, score = verdict[0], guess if scored[0] is None else scored[0]
        if kind == "pairs":
            agreed = _win(*scored)
        elif kind == "thumbs":
            agreed = _win(score, 0.5) if rating.value else _win(0.5, score)
        else:
            agreed = 1 - abs(score - rating.value)
        by_input[input_key(rating.inputs, list(rating.inputs))].append(agreed)
    return [fmean(values) for values in by_input.values()]


def each_text(verdicts: Sequence[Verdict], readings: Readings) -> list[tuple[Rating, float | None]]:
    return [pair for verdict, read in zip(verdicts, readings, strict=True) for pair in zip(verdict, read, strict=True)]


def _win(one: float | None, other: float | None) -> float:
    return 0.5 if one is None or other is None or one == other else float(one > other)
