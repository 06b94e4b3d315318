"""Recording a row once, replaying policies on it, and fitting `p_correct`."""

import math
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.engine import Scripted

from redraft import Finding, Score, SelfRefine, Task
from redraft.core.finding import AGREEMENT, BIAS, LIKELIHOOD
from redraft.evaluation.runner import Grader, run_row
from redraft.models.meter import metering
from redraft.optimizers.policies import OTHER_DRAFTERS, Situation
from redraft.optimizers.record import record
from redraft.optimizers.replay import PRIOR_WEIGHTS, fit_weights, replay

SCORES = {"bad one": 0.0, "bad two": 0.25, "fair": 0.5, "good": 0.75, "best": 1.0}
ROW = {"question": "Which?"}


def is_not_bad(inputs, output):
    return Score(not output.startswith("bad"), "It is bad." * output.startswith("bad"))


def wants_better(inputs, output):
    fixes = {"fair": "good", "bad one": "bad two"}
    return Finding(value=0.3, message="It could be better.", fix=fixes[output]) if output in fixes else None


@settings(max_examples=100)
@example(61, 3, True, [], "last", ("resample",) * 2)
@given(
    st.integers(),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from([[], [wants_better]]),
    st.sampled_from(["last", "best", "likeliest"]),
    st.sampled_from([OTHER_DRAFTERS, ("resample",) * 2]),
)
def test_replaying_any_policy_gives_the_score_and_the_calls_of_a_live_run(
    seed, rounds, has_checks, reviewers, pick, second_opinions
):
    checks = {"checks": [is_not_bad], "feedback": "checks"} if has_checks else {}
    task = Task("quiz", "Answer.", ["question"], reviewers=reviewers, **checks)
    grade = Grader(lambda row, output: Score(SCORES[output]))
    situation = Situation(rounds, has_checks or bool(reviewers), second_opinions=second_opinions[:rounds])
    rng, replies = random.Random(seed), [*SCORES, "bad one", "bad two", ""]  # An empty reply is unusable.
    model = Scripted(lambda messages: rng.choice(replies))
    loop = SelfRefine(task, model.lm, rounds=rounds, ask_critic=False, pick=pick, repair=tuple(situation.lines()))
    with metering():  # Within one meter, a repeated request gets the same reply.
        recording = record(loop, ROW, grade, situation.lines())
        for option in situation.options():
            weights = {**PRIOR_WEIGHTS, BIAS: 0.5} if option.stop_probability else {}
            live = loop.with_settings(**option.settings(weights))
            result, replayed = run_row(live, ROW, grade), replay(live.policy, recording)
            assert (replayed.score, replayed.calls) == (result.score, result.usage.calls), option.name


def test_a_fit_recovers_the_weights_that_made_the_data():
    true, rng = {BIAS: 0.7, LIKELIHOOD: -2.0, AGREEMENT: 1.0}, random.Random(0)

    def observation():
        values = {BIAS: 1.0, LIKELIHOOD: rng.uniform(-0.5, 0.5), AGREEMENT: rng.uniform(-0.5, 0.5)}
        chance = 1 / (1 + math.exp(-sum(true[name] * value for name, value in values.items())))
        return values, float(rng.random() < chance)

    assert fit_weights([[observation()] for _ in range(10_000)]) == pytest.approx(true, abs=0.2)


def test_a_finding_that_never_varies_keeps_its_prior_weight():
    weights = fit_weights([[({BIAS: 1.0, AGREEMENT: 0.0}, n % 2)] for n in range(20)])
    assert weights == pytest.approx({BIAS: 0, AGREEMENT: PRIOR_WEIGHTS[AGREEMENT]}, abs=0.01)
