"""Training reviewers on a task's labels, with no model call. The labels' shape decides what is trained."""

from collections.abc import Sequence

from redraft.core.value import Row
from redraft.optimizers.labels.classifier import train_classifier
from redraft.optimizers.labels.invariants import mine_invariants
from redraft.optimizers.labels.shape import Labels
from redraft.optimizers.labels.taggers import train_edit_tagger, train_span_tagger
from redraft.programs.reviewers.trained import TrainedReviewer

MIN_ROWS = 15
MAX_ROWS = 2500
MAX_LABEL_CHARACTERS = 2000


def train_reviewers(examples: Sequence[tuple[Row, str]]) -> list[TrainedReviewer]:
    """Return up to three reviewers that proved useful in cross-validation: invariants, a classifier and a tagger.

    Args:
        examples: Each row's inputs, and its label as the text of an output.
    """
    short = [(inputs, label) for inputs, label in examples if 0 < len(label.strip()) <= MAX_LABEL_CHARACTERS]
    if len(short) < max(MIN_ROWS, 0.9 * len(examples)):
        return []
    labels = Labels(short, MAX_ROWS)
    if len(labels.data) < MIN_ROWS:
        return []
    classifier = train_classifier(labels)
    tagger = train_span_tagger(labels) if labels.structured else train_edit_tagger(labels)
    invariants = mine_invariants(labels, classifier.path if classifier else None)
    return [reviewer for reviewer in (invariants, classifier, tagger) if reviewer]
