"""Reviewers that were trained on a task's labels. They call no model, and are stored as JSON.

Each has a `name`, and three methods: `review(inputs, output)` returns a finding, `answer(inputs)` returns the
reviewer's own output if it can write a whole one, and `describe()` says what it learned.
`redraft.optimizers.labels` trains them. Stored weights refer to features by name, so never change what a name means.
"""

from typing import Annotated

from pydantic import Field

from redraft.programs.reviewers.trained.classifier import Classifier
from redraft.programs.reviewers.trained.edit_tagger import EditTagger
from redraft.programs.reviewers.trained.invariants import Invariants
from redraft.programs.reviewers.trained.span_tagger import SpanTagger

TrainedReviewer = Annotated[Invariants | Classifier | SpanTagger | EditTagger, Field(discriminator="kind")]

__all__ = ["Classifier", "EditTagger", "Invariants", "SpanTagger", "TrainedReviewer"]
