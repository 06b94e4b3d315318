"""Comparing candidates on dev rows, when calls fail or the budget ends."""

import itertools
import random

import pytest
from dspy import lm15
from support.engine import Scripted

from redraft import Budget, Score, SelfRefine, Task
from redraft.core.errors import ModelError
from redraft.core.usage import Amount
from redraft.evaluation.runner import Grader
from redraft.models.meter import metering
from redraft.models.sender import TRIES
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.compare import race
from redraft.optimizers.plan import Plan
from redraft.optimizers.trials import Trials


def number(messages):
    return int(messages[-1]["content"].split()[-1])


def compare(rows=4, calls=1000, **scripts):
    """Race a model that is always wrong against these. Return each one's score, outcome and number of rows."""
    task, scripts = Task("quiz", "Answer.", ["question"]), {"wrong": lambda _: "no", **scripts}
    programs = {name: SelfRefine(task, Scripted(script).lm, rounds=0) for name, script in scripts.items()}
    dev, plan = [{"question": f"Question {n}"} for n in range(rows)], Plan(dev_rows=rows, calls={"drafts": calls})
    grade = Grader(lambda row, output: Score(output.startswith("right")))
    with metering(Budget(max_calls=calls)) as meter:
        trials = Trials(programs, [], dev, grade, plan, meter, Amount(1), 1, random.Random(0), print)
        default, *others = (Candidate(name, base=name) for name in programs)
        race(trials, "draft", default, others)
    return {tried.name: (tried.score, tried.outcome, tried.rows) for tried in trials.tried}


def test_a_candidate_that_the_provider_turns_down_spoils_no_other():
    found = compare(right=lambda _: "right", refused=lambda _: lm15.InvalidRequestError("against our policy"))
    assert (found["right"], found["refused"]) == ((1, "chosen", 4), (0, "scored lower", 4))


def test_a_candidate_that_met_a_brief_outage_is_tried_again():
    calls = itertools.count()
    found = compare(
        wordy=lambda _: "right it is", short=lambda _: lm15.ServerError("down") if next(calls) < 4 * TRIES else "right"
    )
    assert (found["short"], found["wordy"]) == ((1, "chosen", 4), (1, "no better", 4))


def test_a_row_that_an_outage_took_costs_the_candidate_only_that_row():
    found = compare(12, right=lambda messages: "right" if number(messages) else lm15.ServerError("down"))
    assert found["right"] == (1, "chosen", 11)


def test_with_no_row_left_to_compare_on_nothing_is_chosen():
    with pytest.raises(ModelError, match="too many dev rows failed"):
        compare(down=lambda _: lm15.ServerError("down"))


def test_the_two_best_on_the_first_rows_go_on_to_all_rows():
    def right_on(rows):
        return lambda messages: "right" if number(messages) in rows else "no"

    found = compare(30, never=right_on(()), quick=right_on(range(5)), slow=right_on(range(6, 30)))
    assert (found["never"], found["quick"][2], found["slow"]) == ((0, "dropped early", 10), 30, (0.8, "chosen", 30))


def test_a_candidate_that_the_budget_stopped_is_not_said_to_have_fallen_behind():
    found = compare(calls=8, right=lambda _: "right", unpaid=lambda _: "right")
    assert found == {"wrong": (0, "scored lower", 4), "right": (1, "chosen", 4)}
