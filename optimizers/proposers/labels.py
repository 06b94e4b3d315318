"""What a train row's label teaches: an output for the drafter, and a critique of a draft that differs from it."""

from redraft.core.edits import edits_between
from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.optimizers.trials import Trials, or_none
from redraft.tasks.labels import label_texts
from redraft.tasks.spec import TaskSpec

# With more changes than this, the label is another text, and no correction of the draft.
MOST_CHANGES = 5


def label_output(trials: Trials, spec: TaskSpec, row: Row) -> str | None:
    """The label written as an output, if the metric gives that full marks and it passes the checks."""
    for text in label_texts(spec, trials.labels(row, spec.inputs), row):
        try:
            score = or_none(lambda text=text: trials.grade(row, text))  # type: ignore[misc]
        except InputError:
            continue  # A column that is no output at all may break the user's metric.
        if score and score.passed and (not spec.checks or spec.check(row, text).passed):
            return text
    return None


def difference(draft: str, label: str) -> str:
    """What to change in the draft to get the label."""
    edits = edits_between(draft, label)
    return " ".join(edits) if len(edits) <= MOST_CHANGES else ""
