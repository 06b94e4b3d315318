"""95% intervals for a mean score and for a paired difference."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import ndtri, stdtrit

from redraft.core.value import Value

ALPHA = 0.05
# With fewer changed rows, even all going one way is likelier than ALPHA under a coin toss.
FEWEST_CHANGES = 6


class Difference(Value):
    """Row by row, one program's score less another's. `fixed` and `broken` cross the line to a full score."""

    n: int
    mean: float
    interval: tuple[float, float]
    better: int
    worse: int
    fixed: int
    broken: int

    @property
    def clear(self) -> bool:
        low, high = self.interval
        return (low > 0 or high < 0) and self.better + self.worse >= FEWEST_CHANGES


def standard_error(values: Sequence[float]) -> float:
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.inf


def mean_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Student's t; Wilson's for scores that are pass or fail or all alike, where t claims too much."""
    n = len(scores)
    if n == 0:
        return 0.0, 1.0
    mean = fmean(scores)
    if set(scores) <= {0, 1} or len(set(scores)) == 1:
        z = float(ndtri(1 - ALPHA / 2))
        centre = (mean + z * z / (2 * n)) / (1 + z * z / n)
        half = z * math.sqrt(mean * (1 - mean) / n + z * z / (4 * n * n)) / (1 + z * z / n)
        return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))
    half = _half_width(scores, ALPHA)
    return max(0.0, mean - half), min(1.0, mean + half)


def paired(after: Sequence[float], before: Sequence[float], comparisons: int = 1) -> Difference:
    """A paired t interval, widened (Bonferroni) when it is one of several `comparisons`."""
    pairs = list(zip(after, before, strict=True))
    gaps = [a - b for a, b in pairs]
    mean = fmean(gaps) if gaps else 0.0
    half = _half_width(gaps, ALPHA / comparisons)
    return Difference(
        n=len(gaps),
        mean=mean,
        interval=(max(-1.0, mean - half), min(1.0, mean + half)),
        better=sum(gap > 0 for gap in gaps),
        worse=sum(gap < 0 for gap in gaps),
        fixed=sum(b < a == 1 for a, b in pairs),
        broken=sum(a < b == 1 for a, b in pairs),
    )


def _half_width(values: Sequence[float], alpha: float) -> float:
    if len(values) < 2:
        return math.inf
    return float(stdtrit(len(values) - 1, 1 - alpha / 2)) * standard_error(values)
