"""People's comments on rated outputs, as critiques to try. They are stored with the task's aligned judge."""

from typing import NamedTuple

from redraft.core.value import Row
from redraft.tasks.judge_file import judge_of
from redraft.tasks.splits import input_key
from redraft.tasks.task import Task


class Comment(NamedTuple):
    """What a person found wrong with a `draft` for the `row`."""

    row: Row
    draft: str
    text: str


def comments_on(task: Task) -> list[Comment]:
    """Return the comments that a compile may learn from. Comments on the inputs of dev and test rows are left out.

    A comment on an input outside the task's rows, such as one from production, is used if the judge is the only metric.
    """
    judge, inputs = judge_of(task.definition), task.definition.inputs
    if judge is None:
        return []
    train = {input_key(row, inputs): row for row in task.splits.train}
    held_out = {input_key(row, inputs) for row in (*task.splits.dev, *task.splits.test)}
    comments = []
    for rating in judge.comments:
        key = input_key(rating.inputs, inputs)
        if key in train or (key not in held_out and len(task.definition.metrics) == 1):
            comments.append(Comment(train.get(key, rating.inputs), rating.output, rating.comment))
    return comments
