"""Where things go in the page's two charts. The template draws them."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from redraft.evaluation.report import Report

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 290, 48, 28, 14, 46
DOT = 18


class Axis(NamedTuple):
    ticks: list[float]
    start: float
    end: float

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def across(values: Sequence[float], smallest_step: float = 1) -> Axis:
    return Axis(ticks(0, max(values), smallest_step), LEFT, WIDTH - RIGHT)


def upward(values: Sequence[float]) -> Axis:
    """For scores out of 100."""
    return Axis(ticks(min(*values, 99), max(values)), HEIGHT - BOTTOM, TOP)


def apart(places: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Where to put numbered dots, so that none hides another. A line leads from each to its true place."""
    placed: list[tuple[float, float]] = []
    for x, y in places:
        step = -DOT if x > WIDTH / 2 else DOT
        while any(math.dist((x, y), other) < DOT for other in placed):
            x += step
        placed.append((x, y))
    return placed


def ticks(low: float, high: float, smallest_step: float = 1) -> list[float]:
    """Round numbers that enclose the range in at most six steps."""
    rough = max(smallest_step, (high - low) / 5)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [round(step * n, 6) for n in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def score_by_round(report: Report) -> list[float]:
    """The mean score out of 100 of each row's text after each round; none for a method that is not one chain."""
    for row in report.scored:
        parents = [attempt.parent for attempt in row.trajectory.attempts] if row.trajectory else [None]
        if parents != [None, *range(len(parents) - 1)]:
            return []
    chains = [row.attempt_scores or (0.0,) for row in report.scored]
    return [100 * fmean(chain[min(n, len(chain) - 1)] for chain in chains) for n in range(max(map(len, chains)))]
