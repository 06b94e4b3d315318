"""The forms that a user's own metric may take, and what it may return."""

import asyncio
import sys

import dspy
import numpy as np
import pytest
from dspy.evaluate import answer_exact_match
from support.engine import Scripted

import redraft
from redraft import InputError, Score, Task

ROW = {"question": "Capital of France?", "answer": "Paris"}


def metric_of(function):
    return Task("t", "Answer.", ["question"], label="answer", metric=function).metric


@pytest.mark.parametrize(
    ("result", "score"),
    [
        (dspy.Prediction(score=0.5, feedback="Name the city."), Score(0.5, "Name the city.")),
        (dspy.Prediction(score=True), Score(1)),
        ({"score": 0, "feedback": "No."}, Score(0, "No.")),
        (1.0000000000000002, Score(1)),
        (0.7 + 0.1 + 0.1 + 0.1, Score(1)),
        (np.float32(1.0000001), Score(1)),
        (-1e-17, Score(0)),
        (Score(1.0000000000000002, parts={"a": 1.0000000000000002}), Score(1, parts={"a": 1})),
        (np.bool_(True), Score(1)),
        (np.array(0.5), Score(0.5)),
    ],
)
def test_a_result_is_read(result, score):
    assert metric_of(lambda row, output: result)(ROW, "Paris") == score


@pytest.mark.parametrize(
    "result", [None, float("nan"), np.array([0.5]), np.array([0.5, 1]), "0.5", 1.01, 10**400, dspy.Prediction(a=1), 1j]
)
def test_any_other_result_is_refused_with_its_row(result):
    with pytest.raises(InputError, match=r"returned .* in the row where question is 'Capital of France\?'. Return a"):
        metric_of(lambda row, output: result)(ROW, "Paris")


def test_a_metric_that_raises_is_told_with_its_row():
    with pytest.raises(InputError, match=r"ZeroDivisionError.*where question is 'Capital of France\?'"):
        metric_of(lambda row, output: 1 / 0)(ROW, "Paris")


def for_gepa(gold, pred, trace, pred_name, pred_trace):
    assert (dict(gold.inputs()), pred.output) == ({"question": ROW["question"]}, pred.answer)
    return dspy.Prediction(score=gold.answer == pred.answer, feedback="Checked.")


class AsModule(dspy.Module):
    def forward(self, example, pred, trace=None):
        return example.answer == pred.answer


async def awaited(row, output):
    await asyncio.sleep(0)
    return row["answer"] == output


async def awaited_for_dspy(example, pred, trace=None):
    return example.answer == pred.answer


FORMS = [
    answer_exact_match,
    for_gepa,
    AsModule(),
    lambda example, pred: example.answer == pred.answer,
    lambda example, pred, trace=None: example["answer"] == pred["answer"],
    lambda example, prediction: example["answer"] == prediction,
    lambda row, output, trace=None: row["answer"] == output,
    awaited,
    awaited_for_dspy,
    lambda row, output: asyncio.run(awaited(row, output)),
]


@pytest.mark.parametrize("function", FORMS)
def test_each_form_of_metric_scores_also_where_a_loop_is_running(function):
    def scores():
        return [metric_of(function)(ROW, output).value for output in ("Paris", "Rome")]

    async def in_a_notebook():
        return scores()

    assert scores() == asyncio.run(in_a_notebook()) == [1, 0]


def test_a_dspy_metric_is_told_of_the_field_that_it_lacks():
    with pytest.raises(InputError, match="'Prediction' object has no attribute 'city'"):
        metric_of(lambda example, pred: example.answer == pred.city)(ROW, "Paris")


def test_an_async_metric_may_share_a_semaphore_between_rows_and_an_exit_ends_only_its_job():
    one_at_a_time = asyncio.Semaphore(1)

    async def limited(row, output):
        async with one_at_a_time:
            await asyncio.sleep(0.005)
            return True

    async def exits(row, output):
        sys.exit(3)

    with pytest.raises(InputError, match="SystemExit"):
        metric_of(exits)(ROW, "Paris")
    task, rows = Task("t", "Answer.", ["question"], metric=limited), [{"question": f"{n}?"} for n in range(8)]
    assert redraft.evaluate(task, Scripted(lambda messages: "Paris").lm, data=rows, rounds=0).score == 1
