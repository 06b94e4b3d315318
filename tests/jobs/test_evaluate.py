"""`redraft.evaluate` on a DSPy module."""

import dspy
import pytest
from support.engine import Scripted
from support.writer import concepts_task, rows

import redraft
from redraft import InputError, SelfRefine

WORDS = [{"word": word, "loud": word.upper()} for word in ("ash", "elm", "oak")]


def shouts(messages):
    return "OAK"


def is_right(example, prediction, trace=None):
    return example.loud == prediction.loud


class Twice(dspy.Module):
    def __init__(self):
        self.shout = SelfRefine("word -> loud", rounds=0)

    def forward(self, word):
        return dspy.Prediction(loud=self.shout(word=word).loud * 2)


def test_a_program_scores_as_its_task_does_and_is_left_unchanged():
    task, model = concepts_task(test=4), Scripted()
    program = SelfRefine(task, model.lm, feedback="checks")
    report = redraft.evaluate(program, data=task.splits.test)
    assert redraft.compare() == []
    assert report.scores == redraft.evaluate(task, model.lm, feedback="checks").scores == [1] * 4
    assert redraft.evaluate(program, task=task, rounds=0).score < 1
    assert redraft.evaluate(program, task=task).score == 1


def test_a_program_with_a_rule_of_the_users_own_is_scored_by_another_metric():
    program = SelfRefine(concepts_task(), Scripted().lm, stop_when=lambda *_: True)
    assert redraft.evaluate(program, data=rows(2), metric=lambda row, output: 0.25).scores == [0.25, 0.25]


def test_a_pipeline_is_scored_on_its_end_result():
    data = [{**row, "loud": row["loud"] * 2} for row in WORDS]
    assert redraft.evaluate(Twice(), Scripted(shouts).lm, data=data, metric=is_right).scores == [0, 0, 1]


def test_a_pipeline_may_take_an_input_named_schema_with_no_warning(recwarn):
    class Shout(Twice):
        def forward(self, schema):
            return super().forward(schema)

    data = [{"schema": row["word"], "loud": row["loud"] * 2} for row in WORDS]
    assert redraft.evaluate(Shout(), Scripted(shouts).lm, data=data, metric=is_right).scores == [0, 0, 1]
    assert not [warning for warning in recwarn if "shadows" in str(warning.message)]


def test_a_plain_module_is_not_refined():
    model = Scripted(lambda messages: "<loud>OAK</loud>")
    report = redraft.evaluate(dspy.Predict("word -> loud"), model.lm, data=WORDS, metric=is_right)
    assert (report.name, report.scores, len(model.requests)) == ("Predict", [0, 0, 1], 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass data"),
        ({"data": rows(2), "method": "debate"}, "For another method"),
        ({"data": rows(2), "model": dspy.utils.DummyLM([])}, "a model of its own"),
    ],
)
def test_what_a_program_cannot_be_scored_under_is_refused(options, message):
    model = Scripted()
    with pytest.raises(InputError, match=message):
        redraft.evaluate(SelfRefine(concepts_task(), model.lm), **options)
    assert model.requests == []
