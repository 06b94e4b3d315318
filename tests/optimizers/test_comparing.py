"""Comparing candidates on dev, when calls fail, names repeat or the budget ends."""

import itertools
import math
import random
from dataclasses import replace

import pytest
from dspy import lm15
from redraft.optimizers.halving import successive_halving
from support.engine import Scripted

from redraft import Budget, Score, SelfRefine, Task
from redraft.core.errors import ModelError
from redraft.core.usage import Amount
from redraft.evaluation.runner import Grader
from redraft.models.meter import metering
from redraft.models.sender import TRIES
from redraft.optimizers.final import FinalChoice, choose_final
from redraft.optimizers.trials import Contender, Trials

ROWS = 4


@pytest.fixture
def trials():
    dev = [{"question": f"Question {n}"} for n in range(ROWS)]
    grade = Grader(lambda row, output: Score(output.startswith("right")))
    with metering() as meter:
        yield Trials([], dev, None, grade, meter, Amount(1), 1, random.Random(0), print, focus=list(range(ROWS)))


def saying(name, script):
    task = Task("quiz", "Answer.", ["question"])
    return Contender(name, SelfRefine(task, Scripted(script).lm, rounds=0))


def race(trials, third):
    wrong, right = saying("wrong", lambda _: "no"), saying("right", lambda _: "right it is")
    successive_halving(trials, "draft", wrong, [right, saying("third", third)], 100, 1)
    return {candidate.name: (candidate.score, candidate.outcome) for candidate in trials.candidates}


def test_a_candidate_that_the_provider_turns_down_spoils_no_other(trials):
    found = race(trials, lambda _: lm15.InvalidRequestError("against our policy"))
    assert (found["right"], found["third"]) == ((1, "chosen"), (0, "scored lower"))


def test_a_candidate_that_met_a_brief_outage_is_tried_again(trials):
    calls = itertools.count()
    found = race(trials, lambda _: lm15.ServerError("down") if next(calls) < ROWS * TRIES else "right")
    assert (found["third"], found["right"]) == ((1, "chosen"), (1, "no better"))


def test_with_no_row_left_to_compare_on_nothing_is_chosen(trials):
    with pytest.raises(ModelError, match="too many dev rows failed"):
        race(trials, lambda _: lm15.ServerError("down"))


@pytest.mark.parametrize(
    ("favourite", "right_from", "expected"),
    [(True, 6, ("chosen", 40)), (False, 6, ("dropped early", 10)), (True, 40, ("dropped early", 10))],
)
def test_a_favourite_outlasts_a_slow_start_but_not_a_hopeless_one(trials, favourite, right_from, expected):
    def right_on(name, rows):
        return saying(name, lambda messages: "right" if int(messages[-1]["content"].split()[-1]) in rows else "no")

    trials.dev, trials.focus = [{"question": f"Question {n}"} for n in range(40)], list(range(40))
    slow = replace(right_on("slow", range(right_from, 40)), favourite=favourite)
    successive_halving(trials, "draft", right_on("first", ()), [slow, right_on("quick", range(5))], 200, 1)
    assert {c.name: (c.outcome, c.rows) for c in trials.candidates}["slow"] == expected


def test_a_baseline_that_the_budget_stopped_is_not_said_to_have_fallen_behind(trials):
    wrong, right = saying("wrong", lambda _: "no"), saying("right", lambda _: "right")
    trials.score([wrong], trials.focus, math.inf)
    with metering(Budget(max_calls=ROWS - 1)) as trials.meter:
        choose_final(trials, wrong.program, [wrong], [right], FinalChoice())
    assert {c.name: c.outcome for c in trials.candidates} == {"wrong": "chosen", "right": "out of calls"}


def test_the_best_finalist_wins_though_a_cheaper_one_has_its_name(trials):
    best = saying("best of label", lambda _: "right it is")
    cheaper = saying("best of label", lambda messages: "right" if "0" in messages[-1]["content"] else "no")
    trials.score([best, cheaper], trials.focus, math.inf)
    ending = FinalChoice()
    chosen = choose_final(trials, best.program, [best, cheaper], [], ending)
    assert chosen(question="Question 1").output == "right it is"
    assert (list(ending.front), ending.cut_short) == (["best of label", "best of label (2)"], True)
