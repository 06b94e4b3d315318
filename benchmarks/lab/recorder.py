"""Recording a model's attempts on one fold of a set, with the search's own `record`."""

from lab.folds import Fold
from lab.recordings import RecordedRow
from redraft import SelfRefine, Task
from redraft.core.text import as_text
from redraft.core.threads import in_order
from redraft.evaluation.runner import Grader
from redraft.models.context import using
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.optimizers.labels import train_reviewers
from redraft.optimizers.policies import OTHER_DRAFTERS
from redraft.optimizers.record import Line, record, with_reviewers

# Other drafts and three samples on every row, and each repair that reads feedback on the rows that fail a check.
LINES = {
    "resample": Line(3, always=3),
    "hint": Line(1),
    "rewrite": Line(3),
    **dict.fromkeys(OTHER_DRAFTERS, Line(0, always=1)),
}


def record_fold(task: Task, model: MeteredLM, fold: Fold, threads: int) -> list[RecordedRow]:
    loop, label = SelfRefine(task, model, repair=list(LINES), ask_critic=False), task.definition.label
    for name, rows in zip(("draft", *OTHER_DRAFTERS), fold.example_sets, strict=True):
        loop.steps[name].predict.demos = [loop.drafter.example(row, as_text(row[label])) for row in rows]
    reviewers = train_reviewers([(loop.spec.inputs_of(row), as_text(row[label])) for row in fold.labelled])
    grade = Grader(task.metric)

    def record_row(row: dict) -> RecordedRow:
        plain = record(loop, row, grade, LINES)
        return RecordedRow(fold.name, plain, with_reviewers(plain, loop, reviewers, row, grade) if reviewers else {})

    with metering(), using(logprobs=True):
        return list(in_order(record_row, fold.rows, threads))
