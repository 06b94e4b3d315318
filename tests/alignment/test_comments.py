"""People's comments are candidate critiques, credited like any other."""

import json

from support.engine import Scripted
from support.raters import BAD, COMMENT, message, model, thumbs, write_support_task

import redraft
from redraft import Task
from redraft.optimizers.proposers.comments import comments_on

IDLE = "I did not like it."


def test_a_comment_that_helps_teaches_the_critic_and_one_that_does_not_is_dropped():
    ratings = [row | {"comment": IDLE} if n % 4 == 0 else row for n, row in enumerate(thumbs(36, start=100))]
    scripted = Scripted(model)
    aligned = redraft.align(write_support_task(), ratings, scripted.lm)
    compiled = redraft.compile(aligned.task, scripted.lm, tune=["critique"], baselines=False, track=False)
    gains = {COMMENT: set(), IDLE: set()}
    for example in compiled.search.pool:
        if example.origin == "comment":
            gains[COMMENT if COMMENT in json.dumps(example.fields) else IDLE].add(example.gain > 0)
    assert gains == {COMMENT: {True}, IDLE: {False}}
    stored = json.dumps(compiled.variant.steps["critique"].model_dump(mode="json"))
    assert (COMMENT in stored, IDLE in stored) == (True, False)
    assert (compiled.held_out.untuned.score < 0.1, compiled.held_out.tuned.score) == (True, 1)
    assert "longer text alone" in " ".join(compiled.held_out.notes), "the apology is all that was added"


def test_no_comment_on_a_dev_or_test_input_is_offered():
    task, outside = Task.load(write_support_task(count=12)), message(99)
    ratings = [
        row | {"output": BAD, "rating": "down", "comment": COMMENT} for row in [*map(message, range(12)), outside]
    ]
    praised = [row | {"comment": "Lovely."} for row in thumbs(24, start=100) if row["rating"] == "up"]
    judge = redraft.align(task, [*ratings, *praised], Scripted(model).lm).judge

    def offered(task):
        return sorted(comment.row["message"] for comment in comments_on(task.with_judge(judge)))

    train = [row["message"] for row in task.splits.train]
    assert offered(task) == sorted([*train, outside["message"]])
    mixed = write_support_task('metric = ["judge", {use = "max_words", limit = 9}]\nrubric = {kind = "Kind."}', 12)
    assert offered(Task.load(mixed)) == sorted(train)
