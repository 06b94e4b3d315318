"""The critic that compares the best two answers: how its verdict is read, when it is asked, and how it is tuned."""

import logging
import math
import random
import re
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from support.engine import CutOff, Scripted
from support.writer import APPROVE

import redraft
from redraft import Score, SelfRefine, Task
from redraft.cli import compile_report
from redraft.core.finding import COMPARISON, SHOWN_FIRST
from redraft.models import context
from redraft.optimizers.pairs import Pair, choose_critic, fit_verdicts

WEIGHTS = {"agreement": 4.0, COMPARISON: 1.0}


class Letter(CutOff):
    """A verdict with token probabilities. The model goes on until its token limit."""

    def __new__(cls, chance_of_a):
        chances = {"A": chance_of_a, " B": 1 - chance_of_a}
        letter = max(chances, key=chances.get)
        reply = super().__new__(cls, f"**{letter.strip()}** is")
        top = [lm15.TopLogprob(text, math.log(chance)) for text, chance in chances.items()]
        stars = lm15.TokenLogprob("**", -0.1, top=[lm15.TopLogprob("**", -0.1), lm15.TopLogprob("B", -3)])
        reply.logprobs = [stars, lm15.TokenLogprob(letter, math.log(chances[letter]), top=top)]
        return reply


def run(replies, **settings):
    """Run a loop that samples twice more. Of equal attempts, the latest leads."""
    model = Scripted(replies)
    settings = {"repair": "resample", "rounds": 1, "ask_critic": False, "weights": WEIGHTS} | settings
    loop = SelfRefine("question -> answer", model.lm, **settings)
    result = loop(question="Which?")
    assert len(model.requests) <= loop.most_calls
    return result, model


def test_token_probabilities_take_one_call_and_move_p_correct(caplog):
    with caplog.at_level(logging.WARNING, "dspy"):
        result, model = run(["one", "two", Letter(0.1)])
    assert model.requests[-1][-1]["content"] == "Question: Which?\nA: two\nB: one\nWhich is right, A or B?"
    first, second = result.attempts
    assert (result.answer, first.finding(COMPARISON).value) == ("one", pytest.approx(0.9))
    assert math.log(first.p_correct / (1 - first.p_correct) * (1 - second.p_correct) / second.p_correct) == (
        pytest.approx(math.log(9))
    )
    assert not caplog.records


@pytest.mark.parametrize(
    ("verdicts", "answer", "value"),
    [
        (["B", "Answer: A."], "one", 0.9),
        (["A", "B"], "two", 0.1),
        (["B", "B"], "two", 0.5),
        (["Both are fine"], "two", None),
        (["B", ""], "two", None),
    ],
)
def test_plain_verdicts_must_agree_in_both_orders(verdicts, answer, value):
    result, _ = run(["one", "two", *verdicts])
    finding = result.attempts[0].finding(COMPARISON)
    assert (result.answer, finding and pytest.approx(finding.value)) == (answer, value)


def test_the_verdict_is_read_under_any_adapter_of_dspys():
    with dspy.context(adapter=dspy.JSONAdapter()):
        result, _ = run(['{"answer": "one"}', '{"answer": "two"}', Letter(0.1)])
    assert result.answer == "one"


def test_the_verdict_counts_for_every_attempt_with_that_answer():
    result, _ = run(["one", "two", "two", Letter(0.01)], rounds=2)
    assert result.answer == "one"


def is_short(inputs, output):
    return Score(len(output) < 4, "Too long.")


@pytest.mark.parametrize(
    ("replies", "settings"),
    [
        (["one", "One"], {}),
        (["three", "two"], {"checks": [is_short]}),
        (["one", "two", "two"], {"rounds": 2, "weights": WEIGHTS | {"agreement": 20.0}}),
        (["one", "two"], {"weights": {"agreement": 4.0}}),
        (["one"], {"rounds": 0}),
    ],
)
def test_the_critic_is_asked_only_about_two_close_answers_that_pass_the_checks(replies, settings):
    assert len(run(replies, **settings)[1].requests) == len(replies)


def test_the_fit_finds_a_critics_bias_and_how_much_to_trust_it():
    rng, pairs, verdicts = random.Random(0), {}, {}
    for row in range(3000):
        lead, evidence = rng.uniform(0, 2), rng.gauss(0, 2)
        is_first = rng.random() < 1 / (1 + math.exp(-lead - evidence))
        pairs[row] = Pair(("a", "b"), (1.0, 0.0) if is_first else (0.0, 1.0), lead)
        verdicts[row] = 1 / (1 + math.exp(-(evidence / 2 + 1)))
    assert fit_verdicts(pairs, verdicts) == pytest.approx({SHOWN_FIRST: -2, COMPARISON: 2}, abs=0.25)


@pytest.mark.parametrize(("skill", "shares"), [(0, (0, 0.1)), (3, (0.8, 1))])
def test_a_critic_that_guesses_is_seldom_kept_and_a_good_one_usually_is(skill, shares):
    rng, kept = random.Random(0), []
    for _ in range(100):
        firsts = [rng.random() < 0.65 for _ in range(12)]
        pairs = {row: Pair(("a", "b"), (1.0 * first, 1.0 - first), 0.6) for row, first in enumerate(firsts)}
        odds = ([rng.gauss(skill * (first - 0.5), 1.5) for first in firsts] for _ in range(3))
        critics = {n: {row: 1 / (1 + math.exp(-z)) for row, z in enumerate(own)} for n, own in enumerate(odds)}
        kept.append(choose_critic(pairs, critics) is not None)
    assert shares[0] <= sum(kept) / len(kept) <= shares[1]


def code(n):
    return f"code {n * 7919 % 1009}"


def codes_model(compare):
    """Each of the three drafters is wrong on most rows, in its own way, so only a critic can tell which is right."""

    def script(messages):
        step, last = context.current().step, messages[-1]["content"]
        if step == "compare":
            n, first = re.search(r"ticket (\d+)\nA: (.*)", last).groups()
            return compare(messages, first == code(int(n)))
        if step.startswith("draft"):
            n, drafter = int(re.search(r"\d+", last)[0]), ["draft", "draft-2", "draft-3"].index(step)
            return code(n) if n % 3 == drafter and len(messages) > 40 else f"code {2000 + n + drafter}"
        return APPROVE if step == "critique" else "Take care."

    return Scripted(script)


def compiled(model, **steps):
    rows = [{"ticket": f"ticket {n}", "answer": code(n)} for n in range(190)]
    data = {"train": rows[:100], "dev": rows[100:160], "test": rows[160:]}
    task = Task("codes", "Give the code.", ["ticket"], label="answer", metric="exact_match", data=data)
    return redraft.compile(task, {"draft": model.lm, **steps}, track=False, baselines=False, out="variant.json"), task


@pytest.mark.parametrize(
    ("is_taught", "name"),
    [
        (lambda messages: True, "no examples"),
        (lambda messages: "Right answer: " in messages[0]["content"], "12 right answers"),
        (lambda messages: len(messages) > 2, "solved pairs"),
        (lambda messages: "Take care." in messages[0]["content"], "new instructions"),
    ],
)
def test_a_compile_keeps_the_prompt_under_which_the_critic_chooses_well(is_taught, name):
    model = codes_model(lambda messages, is_right: Letter(0.6 if not is_taught(messages) else 0.05 + 0.9 * is_right))
    result, task = compiled(model)
    chosen = [one.name for one in result.search.candidates if (one.stage, one.outcome) == ("compare", "chosen")]
    assert chosen[0].endswith(f"{name} compares")
    assert (result.held_out.drafts.score, result.held_out.tuned.score) == pytest.approx((1 / 3, 2 / 3))
    shown = str(result.program.comparer.messages({"ticket": ""}, cue=""))
    assert not any(row["ticket"] in shown for row in (*task.splits.dev, *task.splits.test))

    result.program.save("state.json")
    from_dspy = SelfRefine(task, model.lm)
    from_dspy.load("state.json")
    for loaded in (redraft.load("variant.json", model.lm, task=task), from_dspy):
        for step in ("draft-2", "compare"):
            own, theirs = (program.steps[step].predict.dump_state() for program in (result.program, loaded))
            assert (own["demos"], own["signature"]) == (theirs["demos"], theirs["signature"])


def test_a_compile_leaves_out_a_critic_that_always_says_the_same():
    result, _ = compiled(codes_model(lambda messages, is_right: Letter(0.9)))
    assert "compare" not in result.variant.steps
    assert any(one.stage == "compare" for one in result.search.candidates)


def test_the_report_describes_a_critic_that_compares_on_the_model_given_for_it(capsys):
    def compare(messages, is_right):
        return Letter(0.05 + 0.9 * is_right if "Right answer: " in messages[0]["content"] else 0.6)

    main, critic = codes_model(compare), codes_model(compare)
    result, _ = compiled(main, compare=critic.lm)
    assert {"A or B" in messages[-1]["content"] for messages in critic.requests} == {True}
    compile_report.compiled(result, Path("variant.json"), capped=False)
    said = capsys.readouterr().out
    assert re.search(r"comparing critic +with 12 right answers +\d+ +[\d.]+ +chosen", said)
    assert ("a critic compares them" in said, "No critic is asked" in said) == (True, False)
    listed, every = map(int, re.search(r"On dev: (\d+) of the (\d+) candidates", said).groups())
    assert listed == sum(one.stage in compile_report.DECISIONS for one in result.search.candidates) < every
