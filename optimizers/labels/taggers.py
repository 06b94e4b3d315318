"""Training the span tagger and the edit tagger."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TypeVar

from redraft.optimizers.labels.precision import sure_from
from redraft.optimizers.labels.segments import fit_segments
from redraft.optimizers.labels.shape import Labels
from redraft.programs.reviewers.trained.edit_tagger import MAX_WORDS, EditTagger, deletions, edit_features
from redraft.programs.reviewers.trained.fields import Path, get, items
from redraft.programs.reviewers.trained.segments import MAX_TOKENS, Lattice, Segment
from redraft.programs.reviewers.trained.span_tagger import Slot, SpanTagger, locate, span_features
from redraft.programs.reviewers.trained.tokens import Token, text_of, tokenize, words_of

Tagged = tuple[list[Token], list[Segment]]
Tagger = TypeVar("Tagger", SpanTagger, EditTagger)

MIN_ROWS = 15
FOLDS = 3
# Cross-validation stops after this many held-out rows, and training reads at most this many tokens.
ENOUGH_HELD_OUT = 100
MAX_TRAINING_TOKENS = 15_000


def train_span_tagger(labels: Labels) -> SpanTagger | None:
    """Return a tagger for the fields that are copied from the input, or None if it finds too few of their values."""
    slots = [_slot(labels, path) for path in labels.copied]
    if not slots:
        return None
    texts = [tokenize(text[:20_000], marks=True) for text in labels.texts]
    found = [locate(data, slots, tokens, lambda _: 0) for data, tokens in zip(labels.data, texts, strict=True)]
    rows = [(tokens, list(filter(None, spans))) for tokens, spans in zip(texts, found, strict=True) if all(spans)]
    rows = _affordable(rows, MAX_TOKENS, 16)
    spans = [span for _, tagging in rows for span in tagging]
    if min(len(rows), len(spans)) < MIN_ROWS:
        return None
    longest = max(span.end - span.start for span in spans) + 1
    values = sum(len(items(get(data, path))) for data in labels.data for path in labels.fields)
    whole = sum(map(len, found)) >= 0.95 * values

    def fit(rows: list[Tagged]) -> SpanTagger:
        features = [span_features(tokens, longest) for tokens, _ in rows]
        weights = fit_segments(features, [tagging for _, tagging in rows], len(slots))
        return SpanTagger(columns=labels.columns, slots=slots, whole=whole, longest=longest, weights=weights)

    predictions, wanted = [], 0
    for tagger, lattice, (_, tagging) in _held_out(fit, rows):
        predictions += [(lattice.marginal(span), span in tagging) for span in tagger.choose(lattice)]
        wanted += len(tagging)
    score = 2 * sum(right for _, right in predictions) / max(len(predictions) + wanted, 1)
    return fit(rows).but(sure=sure_from(predictions), score=round(score, 3)) if score >= 0.3 else None


def train_edit_tagger(labels: Labels) -> EditTagger | None:
    """Return a tagger if most labels are one input with words deleted, and it does better than deleting none."""
    columns, rows = max(
        (((column,), _deleted_from(labels, column)) for column in labels.columns),
        key=lambda pair: len(pair[1]),
        default=((), []),
    )
    if len(rows) < max(MIN_ROWS, 0.6 * len(labels.data)):
        return None
    explained, rows = len(rows) / len(labels.data), _affordable(rows, MAX_WORDS, 30)
    runs = [run for _, tagging in rows for run in tagging]
    if len(rows) < MIN_ROWS or not runs:
        return None
    longest = max(run.end - run.start for run in runs) + 2
    capital = sum(label[0].islower() for label in labels.data) <= 0.1 * len(labels.data)

    def fit(rows: list[Tagged]) -> EditTagger:
        uses = Counter(token.word for tokens, _ in rows for token in tokens)
        cut = Counter(token.word for tokens, runs in rows for run in runs for token in tokens[run.start : run.end])
        cues = [word for word, count in cut.most_common() if count >= max(2, 0.02 * len(rows), 0.85 * uses[word])]
        features = [edit_features(tokens, longest, cues) for tokens, _ in rows]
        weights = fit_segments(features, [tagging for _, tagging in rows], 1)
        return EditTagger(columns=columns, cues=cues, capital=capital, longest=longest, weights=weights)

    predictions, unchanged = [], 0
    for _, lattice, (tokens, tagging) in _held_out(fit, rows):
        best = lattice.best()
        predictions.append((lattice.probability(best), _kept(tokens, best) == _kept(tokens, tagging)))
        unchanged += not tagging
    right = sum(right for _, right in predictions)
    if right - unchanged < max(2, 0.05 * len(predictions)):
        return None
    # Labels that no deletion explains count as errors, and too many of them rule out any message.
    sure = sure_from(predictions) if explained >= 0.9 else None
    return fit(rows).but(sure=sure, score=round(explained * right / len(predictions), 3))


def _slot(labels: Labels, path: Path) -> Slot:
    parents = [get(data, path[:-1]) for data in labels.data if not items(get(data, path))]
    blanks = Counter(json.dumps(get(p, path[-1:])) if not path or path[-1] in items(p) else None for p in parents)
    number = all(type(item) in (int, float) for row in labels.values[path] for item in row)
    many = labels.is_list(path)
    blank = blanks.most_common(1)[0][0] if blanks else "[]" if many else None
    return Slot(path=path, many=many, number=number, blank=blank)


def _deleted_from(labels: Labels, column: str) -> list[Tagged]:
    rows = []
    for inputs, label in zip(labels.inputs, labels.data, strict=True):
        tokens = tokenize(text_of(inputs, (column,))[:2000])
        if (runs := deletions([token.word for token in tokens], words_of(label))) is not None:
            rows.append((tokens, runs))
    return rows


def _kept(tokens: list[Token], runs: list[Segment]) -> list[str]:
    return [token.word for at, token in enumerate(tokens) if not any(run.start <= at < run.end for run in runs)]


def _affordable(rows: list[Tagged], most_tokens: int, longest: int) -> list[Tagged]:
    """Return the rows whose text and segments are short enough, up to the limit on training tokens."""
    rows = [row for row in rows if 0 < len(row[0]) <= most_tokens and all(s.end - s.start <= longest for s in row[1])]
    return rows[: sum(total <= MAX_TRAINING_TOKENS for total in accumulate(len(tokens) for tokens, _ in rows))]


def _held_out(fit: Callable[[list[Tagged]], Tagger], rows: list[Tagged]) -> Iterator[tuple[Tagger, Lattice, Tagged]]:
    """Yield rows, each with a tagger that was not trained on it and that tagger's lattice for it."""
    for fold in range(FOLDS):
        if fold * len(rows) / FOLDS < ENOUGH_HELD_OUT:
            tagger = fit([row for at, row in enumerate(rows) if at % FOLDS != fold])
            yield from ((tagger, tagger.lattice(row[0]), row) for row in rows[fold::FOLDS])
