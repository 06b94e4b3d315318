"""Every method ranks and stops by a fitted `p_correct`, and a compile fits one for it."""

import math
import random
import re

import pytest
from dspy import lm15
from support.engine import Scripted
from support.writer import APPROVE, revise

import redraft
from redraft import Finding, InputError, Task
from redraft.models import context
from redraft.signatures.rules import with_rules
from redraft.variants.state import capture

METHODS = ["best-of-n", "self-consistency", "adaptive", "reflexion", "debate", "mctsr", "magicore"]
QUICK = {"track": False, "baselines": False, "out": "variant.json"}
BY_LIKELIHOOD = {"weights": {"likelihood": 8.0}, "stop_probability": 0.8}
SUM = Task("sum", "Add.", ["question"], label="answer", metric="numeric_match")


class Likely(str):
    def __new__(cls, text, chance):
        reply = super().__new__(cls, text)
        reply.logprobs = [lm15.TokenLogprob(text, math.log(chance))]
        return reply


def steps_of(model):
    """Make the model note the step of each request, and return the list."""
    steps, script = [], model.script
    model.script = lambda messages: steps.append(context.current().step) or script(messages)
    return steps


def sure_only_of_its_second_text():
    texts = iter([Likely("1", 0.3), Likely("2", 0.9), *[Likely("1", 0.3)] * 20])
    return Scripted(lambda messages: revise("Redo it.") if context.current().step == "critique" else next(texts))


@pytest.mark.parametrize("method", METHODS)
def test_the_attempt_with_the_highest_p_correct_is_returned_and_no_model_is_asked_for_a_reward(method):
    model = sure_only_of_its_second_text()
    steps, program = steps_of(model), redraft.load(SUM, model.lm, method=method, **BY_LIKELIHOOD)
    result = program(question="?")
    assert (result.output, result.stop_reason) == ("2", "confident")
    assert result.p_correct == pytest.approx(1 / (1 + math.exp(-8 * 0.4)))
    assert not {"score", "grade", "debate"} & set(steps)
    assert len(steps) <= program.most_calls


@pytest.mark.parametrize("method", ["best-of-n", "adaptive", "reflexion", "mctsr", "cove", "critic"])
def test_a_draft_that_is_likely_enough_takes_one_call(method):
    model = Scripted([Likely("2", 0.9)])
    assert redraft.load(SUM, model.lm, method=method, **BY_LIKELIHOOD)(question="?").stop_reason == "confident"


@pytest.mark.parametrize("method", METHODS)
def test_a_doubtful_input_stays_within_the_methods_calls(method):
    numbers = iter(range(99))
    model = Scripted(
        lambda _: revise("Redo it.") if context.current().step == "critique" else Likely(str(next(numbers)), 0.1)
    )
    program = redraft.load(SUM, model.lm, method=method, **BY_LIKELIHOOD)
    result = program(question="?")
    assert result.stop_reason in ("round_limit", "sampled")
    assert 3 < len(model.requests) <= program.most_calls <= redraft.load(SUM, model.lm, method=method).most_calls


def test_tree_search_draws_a_new_sample_in_place_of_rewriting_the_dummy():
    model = sure_only_of_its_second_text()
    result = redraft.load(SUM, model.lm, method="mctsr", **BY_LIKELIHOOD)(question="?")
    assert [(attempt.text, attempt.parent) for attempt in result.attempts] == [("1", None), ("2", None)]


@pytest.mark.parametrize("method", METHODS)
def test_a_checks_fix_is_tried_with_no_call(method):
    def is_lower(inputs, output):
        return Finding(value=float(output.islower()), message="Use lower case.", fix=output.lower())

    model = Scripted(lambda _: '{"step_1": "no", "answer": "no"}' if context.current().step == "score" else "RIVER")
    program = redraft.load("question -> answer", model.lm, method=method, checks=[is_lower], feedback="checks")
    assert program(question="?").answer == "river"


@pytest.mark.parametrize(
    ("texts", "winner"),
    [
        (['{"a": 1, "b": 3}', '{"b": 2, "a": 1}', '{"a":1,"b":2}', '{"a": 1, "b": 3, "c": 2}'], '{"b": 2, "a": 1}'),
        (["a+b", "bad", "bad", "bad", "a-b", "A-B"], "a-b"),
    ],
)
def test_a_vote_is_on_parsed_json_or_equal_texts_and_drops_the_samples_that_fail_a_check(texts, winner):
    task = Task("any", "Answer.", ["question"], checks=[{"use": "forbidden_words", "words": ["bad"]}])
    program = redraft.load(task, Scripted([]).lm, method="self-consistency", samples=len(texts))
    program.drafter.forward = lambda inputs, sample=0: texts[sample]
    assert program(question="?").output == winner


def test_a_scorer_is_not_silently_ignored():
    with pytest.raises(InputError, match="would not be asked"):
        redraft.load(SUM, Scripted([]).lm, method="best-of-n", scorer="other", **BY_LIKELIHOOD)


def doubling_task():
    rows = [{"question": f"Double {n}", "answer": 2 * n} for n in range(100)]
    return SUM.with_data({"train": rows[:10], "dev": rows[10:60], "test": rows[60:]})


def often_wrong(*, knows_it):
    """Return a model that is right in half of its drafts. If it knows it, its token probabilities say which."""
    rng = random.Random(0)

    def script(messages):
        if (step := context.current().step) not in ("draft", "refine", "debate"):
            return {"critique": APPROVE, "score": '{"step_1": "yes", "answer": "yes"}'}.get(step, '{"grade": 0}')
        number, is_right = int(re.search(r"Double (\d+)", messages[-1]["content"])[1]), rng.random() < 0.5
        return (
            Likely(str(2 * number + (not is_right) * rng.randint(1, 999)), 0.2 + 0.75 * is_right)
            if knows_it
            else (str(2 * number + number % 2))
        )

    return Scripted(script)


@pytest.mark.parametrize("method", ["best-of-n", "mctsr", "adaptive"])
def test_a_compile_fits_p_correct_for_the_method(method):
    result = redraft.compile(doubling_task(), often_wrong(knows_it=True).lm, method=method, threads=1, **QUICK)
    assert result.variant.settings.weights["likelihood"] > 2
    assert result.held_out.tuned.score >= 0.85


def test_an_estimate_that_knows_nothing_does_not_replace_the_methods_own_reward():
    result = redraft.compile(doubling_task(), often_wrong(knows_it=False).lm, method="best-of-n", **QUICK)
    assert not result.variant.settings.weights
    assert any("did not tell right from wrong" in note for note in result.search.notes)


def test_another_method_gets_a_variants_p_correct_and_rules():
    loop = redraft.SelfRefine(SUM, Scripted([]).lm, **BY_LIKELIHOOD)
    signature = loop.drafter.predict.signature
    loop.drafter.predict.signature = signature.with_instructions(with_rules(signature.instructions, ["Use digits."]))
    capture(SUM, loop).save("variant.json")
    debate = redraft.load("variant.json", Scripted([]).lm, method="debate", stop_probability=0.6)
    assert (debate.settings.weights, debate.settings.stop_probability) == (BY_LIKELIHOOD["weights"], 0.6)
    assert debate.debater.predict.signature.instructions.endswith("- Use digits.")
    assert not redraft.load("variant.json", Scripted([]).lm, method="adaptive", signal="agreement").settings.weights
