"""Fitting a semi-Markov conditional random field by penalized maximum likelihood."""

from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from redraft.programs.reviewers.trained.segments import UNIT, Features, Segment, Weights, sum_taggings

PENALTY = 0.1
ITERATIONS = 30
MAX_WEIGHTS = 20_000


def fit_segments(texts: list[Features], taggings: list[list[Segment]], tags: int) -> Weights:
    """Return the weights under which the taggings of the texts are likeliest."""
    from scipy.optimize import minimize

    # A segment's features come in groups that it shares with others, so the design matrix is kept as two factors.
    groups: list[list[str]] = []
    members: list[list[int]] = []
    cells, true_rows, true_tags = [], [], []
    for number, (text, tagging) in enumerate(zip(texts, taggings, strict=True)):
        first, last, inside, own = (len(groups) + len(text.first) * part for part in range(4))
        groups += [*text.first, *text.last, *text.inside, *text.own.values()]
        rows = dict(zip(text.own, count(len(members))))
        for group, (start, end) in enumerate(text.own, own):
            members.append([first + start, last + end - 1, group, *range(inside + start, inside + end)])
            cells.append((number, start, end - start - 1))
        true_rows += [rows[segment.start, segment.end] for segment in tagging]
        true_tags += [segment.tag for segment in tagging]
    names = dict(zip(dict.fromkeys(chain.from_iterable(groups)), count()))
    features = _indicators([[names[name] for name in group] for group in groups], len(names))
    segments = _indicators(members, len(groups))
    truth = np.zeros((len(members), tags))
    truth[true_rows, true_tags] = 1

    # A feature has a weight for a tag that it was seen with, or for all if it is common. The last column is shared.
    seen, uses = features.T @ (segments.T @ truth), features.sum(axis=0)[:, None]
    free = np.hstack([((seen > 0) | (uses >= 15)) & (tags > 1), seen.any(axis=1, keepdims=True) | (uses >= 3)])
    used = np.asarray(free.any(axis=1))
    features, free, seen = features[:, used], free[used], seen[used]
    where = tuple(np.array(cells).T)
    grid = np.full([index.max() + 1 for index in where], -np.inf)
    # Common features get smaller steps, which lets the optimizer converge in far fewer iterations.
    scale = np.broadcast_to((1 + seen.sum(axis=1, keepdims=True)) ** -0.25, free.shape)[free]
    table = np.zeros(free.shape)

    def loss(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        table[free] = weights = point * scale
        scores = segments @ (features @ (table[:, :-1] + table[:, -1:]))
        odds = np.exp(scores.clip(-200, 200))
        grid[where] = np.log(any_tag := odds.sum(axis=1))
        totals, tagged = sum_taggings(grid)
        slopes = features.T @ (segments.T @ (odds * (tagged[where] / any_tag)[:, None])) - seen
        slope = np.hstack([slopes, slopes.sum(axis=1, keepdims=True)])[free] + PENALTY * weights
        return totals.sum() - scores[true_rows, true_tags].sum() + PENALTY / 2 * weights @ weights, slope * scale

    fit = minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    table[free] = fit.x * scale
    least = max(np.sort(np.abs(table[free]))[-MAX_WEIGHTS:][0], 3 * UNIT)
    kept: Weights = {}
    used_names = [name for name, index in names.items() if used[index]]
    for feature, tag in np.argwhere(np.abs(table) >= least).tolist():
        kept.setdefault(used_names[feature], {})[tag if tag < tags else -1] = round(table[feature, tag] / UNIT)
    return kept


def _indicators(rows: list[list[int]], width: int) -> Any:
    from scipy.sparse import csr_array

    columns = np.fromiter(chain.from_iterable(rows), dtype=np.int32)
    return csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, rows)])), shape=(len(rows), width))
