"""What a train row's label teaches: an output for the drafter, and a critique of a draft that differs from it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import combinations

from redraft.core.edits import edited, edits_between
from redraft.core.errors import BudgetSpentError, InputError
from redraft.core.value import Row
from redraft.models.meter import metering
from redraft.optimizers.trials import Case, Trials, or_none
from redraft.tasks.labels import label_texts
from redraft.tasks.spec import TaskSpec

# With more changes than this, the label is another text, and no correction of the draft.
MOST_CHANGES = 5
# Finding which edits matter takes a few calls of the metric for each.
MOST_TRIED = 10


def label_output(trials: Trials, spec: TaskSpec, row: Row) -> str | None:
    """The label written as an output, if the metric gives that full marks and it passes the checks."""
    texts = label_texts(spec, trials.labels(row, spec.inputs), row)
    return next((text for text in texts if _is_right(trials, spec, row, text)), None)


def label_difference(trials: Trials, spec: TaskSpec, case: Case) -> str:
    """What is wrong with the draft, by its label. A metric that takes model calls is not asked which edits matter."""
    if not (label := label_output(trials, spec, case.row)):
        return ""
    with metering() as meter, suppress(BudgetSpentError):
        meter.closed = True
        return difference(case.draft.text, label, lambda text: _is_right(trials, spec, case.row, text))
    return difference(case.draft.text, label)


def difference(draft: str, label: str, is_right: Callable[[str], bool] | None = None) -> str:
    """What to change in the draft to get the label, or any other text that `is_right`.

    A label also differs in ways that are no fault, such as a query's aliases. A critic would learn to object to those.
    """
    edits = edits_between(draft, label)
    if is_right and len(edits) <= MOST_TRIED:
        edits = _needed(edits, lambda some: is_right(edited(draft, " ".join(some)) or draft))
    return " ".join(edits) if len(edits) <= MOST_CHANGES else ""


def _needed(edits: list[str], suffice: Callable[[list[str]], bool]) -> list[str]:
    """One edit alone is tried first, since needless ones may depend on each other, as those of a renaming do."""
    if len(edits) <= 1:
        return edits
    fewer = (list(some) for size in (1, len(edits) - 1) for some in combinations(edits, size))
    return _needed(enough, suffice) if (enough := next(filter(suffice, fewer), None)) else edits


def _is_right(trials: Trials, spec: TaskSpec, row: Row, text: str) -> bool:
    try:
        score = or_none(lambda: trials.grade(row, text))
    except InputError:
        return False  # A text that is no output at all may break the user's metric.
    return bool(score and score.passed and (not spec.checks or spec.check(row, text).passed))
