"""Turning a train row's label into an example for the drafter, or into a critique of a draft that differs from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

from redraft.core.edits import Edit, apply_edits, edits_between, in_words
from redraft.core.errors import BudgetSpentError, InputError
from redraft.core.value import Row
from redraft.evaluation.runner import Metric
from redraft.models.meter import metering
from redraft.optimizers.cases import Case
from redraft.optimizers.trials import or_none
from redraft.tasks.labels import label_texts
from redraft.tasks.scorer import Scorer
from redraft.tasks.spec import TaskSpec

# The row of a refiner inside a pipeline keeps the pipeline's own row under this name.
SOURCE = "pipeline row"
# With more changes than this, the label is another text, and not a correction of the draft.
MOST_CHANGES = 5
# Finding which edits matter takes a few calls of the metric for each, so it is done for at most this many.
MOST_TRIED = 10


def label_column(named: str | None, metric: object) -> str | None:
    """Return the `column` for `Labels`, which is "" if no column is a label.

    A metric that reads only the inputs can give full marks to any column, such as an id, so none is guessed for it.
    """
    return "" if named is None and isinstance(metric, Scorer) and metric.reads_only_inputs else named


@dataclass(frozen=True)
class Labels:
    """Reads train rows' labels. `column` is the label's column; with none named, every column that is not an input."""

    spec: TaskSpec
    column: str | None
    grade: Metric

    def of(self, row: Row) -> Row:
        others = [name for name in row if name not in (*self.spec.inputs, SOURCE)]
        return {name: row[name] for name in others if self.column in (None, name)}

    def texts(self, row: Row) -> list[str]:
        """Return the ways to write the row's label as an output."""
        return label_texts(self.spec, self.of(row), row)

    def as_output(self, row: Row) -> str | None:
        """Return the label written as an output, if the metric gives that full marks and it passes the checks."""
        return next((text for text in self.texts(row) if self._is_right(row, text)), None)

    def as_examples(self, rows: Sequence[Row], *, may_score: bool) -> list[tuple[Row, str]]:
        """Return each labelled row's inputs and output. Without `may_score`, every label is taken as it is."""
        texts = [self.as_output(row) if may_score else next(iter(self.texts(row)), None) for row in rows]
        return [(self.spec.inputs_of(row), text) for row, text in zip(rows, texts, strict=True) if text]

    def difference(self, case: Case) -> str:
        """Say what is wrong with a draft, from its label. Needless edits are left out if the metric takes no call."""
        if not (label := self.as_output(case.row)):
            return ""
        with metering() as meter, suppress(BudgetSpentError):
            meter.closed = True
            return difference(case.draft.text, label, lambda text: self._is_right(case.row, text))
        return difference(case.draft.text, label)

    def _is_right(self, row: Row, text: str) -> bool:
        try:
            score = or_none(lambda: self.grade(row, text))
        except InputError:
            return False  # A text that is not an output at all may break the user's metric.
        return bool(score and score.passed and (not self.spec.checks or self.spec.check(row, text).passed))


def difference(draft: str, label: str, is_right: Callable[[str], bool] | None = None) -> str:
    """Say what to change in the draft to get the label, or any other text that `is_right`.

    A label also differs in ways that are not faults, such as a query's aliases. A critic would learn to object to
    those, so edits that a right answer does not need are left out.
    """
    edits = edits_between(draft, label)
    if is_right and len(edits) <= MOST_TRIED:
        edits = _needed(edits, lambda some: is_right(apply_edits(draft, some)))
    return in_words(edits) if len(edits) <= MOST_CHANGES else ""


def _needed(edits: list[Edit], suffice: Callable[[list[Edit]], bool]) -> list[Edit]:
    """Return a smallest set of edits that suffices. Single edits are tried first, as needless ones may go together."""
    if len(edits) <= 1:
        return edits
    fewer = (list(some) for size in (1, len(edits) - 1) for some in combinations(edits, size))
    return _needed(enough, suffice) if (enough := next(filter(suffice, fewer), None)) else edits
