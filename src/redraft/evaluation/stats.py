"""95% intervals, the paired test, and how large a gain some rows can detect. Pure functions of scores.

Rows with the same `unit` are not independent, so each unit counts as one observation, weighted by its rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

from redraft.core.score import ROUNDING as ROUNDING
from redraft.core.value import Value

ALPHA = 0.05
# A detectable gain is promised four times in five. The aim is higher, as the noise is itself an estimate.
# In benchmarks/verdicts.py, 0.9 only just keeps that promise on 20 rows.
POWER = 0.92
# With fewer changed units, even all going one way is likelier than ALPHA under a coin toss.
FEWEST_CHANGES = 6
# The gain that rows are counted for when the scores suggest none.
USEFUL_GAIN = 0.05
# Assumed before there are scores: they are pass or fail, and this share of them flips by chance.
ASSUMED_FLIPS = 0.1
RESAMPLES = 9999
# From this many changes of like size, the permutation distribution is as good as normal.
MANY_CHANGES = 60

Units = Sequence[Hashable] | None
Array = NDArray[np.float64]


class Sensitivity(Value):
    """`rows` find a true gain of `detectable` four times in five, and `rows_needed` one of `target`.

    `detectable` is `None` when the rows are too few to find any gain.
    """

    rows: int
    detectable: float | None
    target: float
    rows_needed: int


class Difference(Value):
    """Row by row, one program's score less another's. `fixed` and `broken` cross the line to a full score.

    The `n` rows are `units` independent observations. `p_value` allows for the number of comparisons.
    """

    n: int
    mean: float
    interval: tuple[float, float]
    better: int
    worse: int
    fixed: int
    broken: int
    units: int | None = None
    p_value: float | None = None
    sensitivity: Sensitivity | None = None

    @property
    def clear(self) -> bool:
        """Whether the test rejects "no difference" and the interval leaves it out."""
        low, high = self.interval
        rejected = self.better + self.worse >= FEWEST_CHANGES if self.p_value is None else self.p_value <= ALPHA
        return rejected and (low > 0 or high < 0)


def mean_interval(scores: Sequence[float], units: Units = None) -> tuple[float, float]:
    """Student's t; Wilson's for scores that are pass or fail or all alike, where t claims too much."""
    if not scores:
        return 0.0, 1.0
    mean, (means, sizes) = fmean(scores), _by_unit(scores, units)
    if set(means) <= {0, 1} or np.ptp(means) < ROUNDING:
        n, z = _effective_count(sizes), float(ndtri(1 - ALPHA / 2))
        centre = (mean + z * z / (2 * n)) / (1 + z * z / n)
        half = z * math.sqrt(mean * (1 - mean) / n + z * z / (4 * n * n)) / (1 + z * z / n)
        low, high = centre - half, centre + half
    else:
        low, high = _t_interval(means, sizes, ALPHA)
    return max(0.0, min(mean, low)), min(1.0, max(mean, high))


def paired(after: Sequence[float], before: Sequence[float], comparisons: int = 1, units: Units = None) -> Difference:
    """The mean difference, with its test and interval. Both are stricter (Bonferroni) among several `comparisons`.

    The interval is Student's t after adding one unit that gained and one that lost. Without them, a sample in which
    few rows changed would claim that few rows can. For pass or fail, that is Bonett and Price's adjustment.
    """
    pairs = list(zip(after, before, strict=True))
    if not pairs:
        return Difference(n=0, mean=0, interval=(-1, 1), better=0, worse=0, fixed=0, broken=0, units=0, p_value=1)
    gaps = [a - b if abs(a - b) >= ROUNDING else 0.0 for a, b in pairs]
    mean, (means, sizes), alpha = fmean(gaps), _by_unit(gaps, units), ALPHA / comparisons
    # The typical size of a change. It starts from the largest possible, and moves to what the rows show.
    step = math.sqrt((1 + np.sum(means**2)) / (1 + np.count_nonzero(means)))
    padded, padded_sizes = np.append(means, [step, -step]), np.append(sizes, [sizes.mean()] * 2)
    low, high = _t_interval(padded, padded_sizes, alpha)
    noise = max(0.0, float(np.var(padded, ddof=1)) - _variance_from(abs(mean), step))
    return Difference(
        n=len(gaps),
        mean=mean,
        interval=(max(-1.0, min(mean, low)), min(1.0, max(mean, high))),
        better=sum(gap > 0 for gap in gaps),
        worse=sum(gap < 0 for gap in gaps),
        fixed=sum(gap > 0 and a > 1 - ROUNDING for gap, (a, _) in zip(gaps, pairs, strict=True)),
        broken=sum(gap < 0 and b > 1 - ROUNDING for gap, (_, b) in zip(gaps, pairs, strict=True)),
        units=len(means),
        p_value=min(1.0, comparisons * _p_value(tuple(sorted(np.round(means * sizes, 9))), alpha)),
        sensitivity=_sensitivity(sizes, noise, step, alpha, seen=abs(mean)),
    )


def monotone_interval(after: Sequence[float], before: Sequence[float], units: Units = None) -> tuple[float, float]:
    """Return an interval for the mean difference whose ends never fall when a score of `after` rises.

    Student's interval lacks that property, since a large gain on one row widens it. This is the Bayesian bootstrap
    with one unseen unit added, which loses for the lower end and gains for the upper (Gaffke's bound). That unit
    changes by the typical distance between two different scores of `before`, which is 1 for pass or fail.
    """
    if not before:
        return -1.0, 1.0
    gaps, sizes = _by_unit(np.subtract(after, before).tolist(), units)
    _, counts = np.unique(np.round(np.divide(before, ROUNDING)), return_counts=True)
    unequal_pairs = 1 - np.sum((counts / len(before)) ** 2)
    step = math.sqrt(2 * np.var(before) / unequal_pairs) if unequal_pairs else 1.0
    rng = np.random.default_rng(0)  # The same scores always get the same verdict.
    unseen = sizes.mean() * rng.standard_exponential(RESAMPLES)
    total, weight = np.zeros(RESAMPLES), unseen.copy()
    for gap, size in zip(gaps, sizes, strict=True):
        drawn = size * rng.standard_exponential(RESAMPLES)
        total += gap * drawn
        weight += drawn
    lows, highs = (total - step * unseen) / weight, (total + step * unseen) / weight
    return float(np.quantile(lows, ALPHA / 2)), float(np.quantile(highs, 1 - ALPHA / 2))


def expected_sensitivity(units: Sequence[Hashable]) -> Sensitivity:
    """What rows with these units could detect, before any is scored. With graded scores they find smaller gains."""
    _, sizes = _by_unit([0.0] * len(units), units)
    return _sensitivity(sizes, ASSUMED_FLIPS, 1.0, ALPHA, seen=0.0)


@lru_cache(maxsize=256)
def _p_value(totals: tuple[float, ...], alpha: float) -> float:
    """The two-sided sign-flip permutation test. When all changes are of one size, that is the exact binomial test."""
    from scipy import stats  # It takes a second to import.

    changes = np.array([total for total in totals if total])
    if changes.size == 0:
        return 1.0
    if np.ptp(np.abs(changes)) < ROUNDING:
        return float(stats.binomtest(int(np.sum(changes > 0)), changes.size).pvalue)
    if _effective_count(changes**2) >= MANY_CHANGES:
        return float(2 * ndtr(-abs(changes.sum()) / np.linalg.norm(changes)))
    rng = np.random.default_rng(0)  # The same scores always get the same verdict.

    def flipped(size: tuple[int, ...]) -> Array:
        return np.where(rng.integers(2, size=size, dtype=bool), changes, -changes)

    def distance(sample: Array, axis: int) -> Array:
        return np.abs(sample.sum(axis=axis)).round(9)  # type: ignore[no-any-return]

    resamples = max(RESAMPLES, round(5 / alpha))  # Enough for a p-value to fall below `alpha`.
    options = {"n_resamples": resamples, "batch": 1000, "alternative": "greater", "vectorized": True}
    return float(stats.monte_carlo_test(changes, flipped, distance, **options).pvalue)


def _sensitivity(sizes: Array, noise: float, step: float, alpha: float, *, seen: float) -> Sensitivity:
    """`noise` is a unit's variance with no gain. A gain comes on top of it, as units that improve by `step`."""
    rows, count = int(sizes.sum()), _effective_count(sizes)

    def found(gain: float, n: float) -> bool:
        variance = noise + _variance_from(gain, step)
        threshold = stdtrit(n + 1, 1 - alpha / 2) * math.sqrt(n * variance + 2 * step**2 + 2 * gain**2)
        return 2 ** (1 - n) <= alpha and bool(n * gain >= threshold + ndtri(POWER) * math.sqrt(n * variance))

    detectable = _least(lambda gain: found(gain, count), 0, 1) if found(1, count) else None
    target = seen if 0.01 <= seen < (detectable or 1) else min(USEFUL_GAIN, (detectable or 1) / 2)
    needed = _least(lambda n: found(target, n), count, 1e9)
    return Sensitivity(rows=rows, detectable=detectable, target=target, rows_needed=math.ceil(needed * rows / count))


def _variance_from(gain: float, step: float) -> float:
    """The variance of a mean `gain` that is made of units which improve by `step` and units which don't change."""
    return max(0.0, gain * (step - gain))


def _least(enough: Callable[[float], bool], low: float, high: float) -> float:
    """The smallest value that is `enough`, by bisection."""
    while high - low > 1e-4 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _by_unit(values: Sequence[float], units: Units) -> tuple[Array, Array]:
    """Each unit's mean, and its number of rows."""
    if units is None or len(set(units)) == len(values):
        return np.array(values, dtype=float), np.ones(len(values))
    grouped: dict[Hashable, list[float]] = defaultdict(list)
    for unit, value in zip(units, values, strict=True):
        grouped[unit].append(value)
    return np.array(list(map(fmean, grouped.values()))), np.array(list(map(len, grouped.values())), dtype=float)


def _effective_count(sizes: Array) -> float:
    """Kish's: how many units of equal size would say as much."""
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


def _t_interval(means: Array, sizes: Array, alpha: float) -> tuple[float, float]:
    """The standard error is the jackknife's over units. For units of one size, it is the usual one."""
    shares = sizes / sizes.sum()
    centre = float(shares @ means)
    influence = shares * (means - centre) / (1 - shares)
    error = math.sqrt((1 - 1 / len(means)) * np.sum(influence**2))
    half = float(stdtrit(max(1.0, _effective_count(sizes) - 1), 1 - alpha / 2)) * error
    return centre - half, centre + half
