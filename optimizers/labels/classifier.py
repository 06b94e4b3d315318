"""Training the text classifier, by ridge regression, whose leave-one-out predictions need no refitting."""

import json
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from redraft.optimizers.labels.precision import sure_from
from redraft.optimizers.labels.shape import Labels
from redraft.programs.reviewers.trained.classifier import (
    CHOSEN,
    UNIT,
    Classifier,
    count_features,
    probabilities,
    tf_idf,
)
from redraft.programs.reviewers.trained.fields import Path, written

RIDGE = 0.5
MAX_FEATURES = 30_000
MAX_WEIGHTS = 25_000


def train_classifier(labels: Labels) -> Classifier | None:
    """Return a classifier for the field where it gains most over guessing, or None if it clearly gains on none."""
    paths = [path for path in labels.values if _is_classified(labels, path)]
    if not paths:
        return None
    # Imported late, because scikit-learn takes a second to load.
    from sklearn.feature_extraction import DictVectorizer

    rows, counts = len(labels.texts), [count_features(text) for text in labels.texts]
    common = Counter(name for row in counts for name in row).most_common(MAX_FEATURES)
    rows_with, known = {name: count for name, count in common if count > 1}, dict(common)
    vectorizer = DictVectorizer()
    vectors = (tf_idf(row, rows_with, rows).items() for row in counts)
    matrix = vectorizer.fit_transform({name: value for name, value in row if name in known} for row in vectors)
    inverse = np.linalg.inv((matrix @ matrix.T).toarray() + RIDGE * np.eye(rows))

    useful = []
    for path in paths:
        keys, many = sorted(labels.counts(path)), labels.is_list(path)
        truth = np.array(
            [[key in row for key in keys] for row in (set(map(json.dumps, r)) for r in labels.values[path])]
        )
        duals = inverse @ truth
        held_out = truth - duals / inverse.diagonal()[:, None]
        # A class with one row can't be predicted when that row is held out, so the row says nothing about the fit.
        fair = many | truth[:, truth.sum(axis=0) > 1].any(axis=1)
        held_out, truth = held_out[fair], truth[fair]
        slope, offset = _calibrate(held_out, truth, many)
        chances = probabilities(held_out * slope + offset, many)
        chosen = chances >= CHOSEN if many else np.eye(len(keys), dtype=bool)[chances.argmax(axis=1)]
        score = _f1(chosen, truth)
        guess = max(_f1(np.broadcast_to(truth.sum(axis=0) >= least, truth.shape), truth) for least in truth.sum(axis=0))
        if score < guess + max(0.1, 2 * np.sqrt(guess * (1 - guess) / len(truth))):
            continue
        classifier = Classifier(
            columns=labels.columns,
            path=path,
            many=many,
            whole=labels.fields == [path],
            classes=[json.loads(key) for key in keys],
            rows=rows,
            rows_with=rows_with,
            weights=_pruned(matrix.T @ duals, vectorizer.feature_names_),
            slope=slope,
            offset=offset,
            sure=sure_from(zip(chances[chosen].tolist(), truth[chosen].tolist(), strict=True)),
            score=round(score * len(truth) / rows, 3),
        )
        useful.append((score - guess, classifier))
    return max(useful, key=lambda pair: pair[0])[1] if useful else None


def _is_classified(labels: Labels, path: Path) -> bool:
    """Whether the field is a list of classes, or one class in nearly every row. Many distinct numbers are neither."""
    rows = labels.values[path]
    names = any(character.isalpha() for row in rows for item in row for character in written(item))
    filled = labels.is_list(path) or sum(map(bool, rows)) >= 0.95 * len(rows)
    return filled and labels.could_be_classes(path) and (names or len(labels.counts(path)) <= len(rows) / 5)


def _calibrate(scores: NDArray[Any], truth: NDArray[Any], many: bool) -> tuple[float, float]:
    """Return the slope and offset that turn held-out scores into the best log odds."""
    from scipy.optimize import minimize

    def loss(line: NDArray[Any]) -> float:
        chances = probabilities(scores * line[0] + line[1], many)
        right = np.where(truth, chances, 1 - chances) if many else chances[truth]
        return float(-np.log(right + 1e-9).sum() + 0.01 * line @ line)

    slope, offset = minimize(loss, [5, 0], bounds=[(0, 50), (-20, 20)]).x
    return round(float(slope), 2), round(float(offset), 2)


def _f1(chosen: NDArray[Any], truth: NDArray[Any]) -> float:
    return float(2 * (chosen & truth).sum() / (chosen.sum() + truth.sum()))


def _pruned(weights: NDArray[Any], names: list[str]) -> dict[str, dict[int, int]]:
    sizes = np.abs(weights)
    least = max(np.quantile(sizes, max(1 - MAX_WEIGHTS / sizes.size, 0)), 3 * UNIT)
    kept: dict[str, dict[int, int]] = {}
    for feature, index in np.argwhere(sizes >= least).tolist():
        kept.setdefault(names[feature], {})[index] = round(weights[feature, index] / UNIT)
    return kept
