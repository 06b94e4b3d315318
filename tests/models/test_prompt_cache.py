"""The fixed prefix of a prompt is cached by default, and cached tokens are billed as the provider bills them."""

import json
import sqlite3
import time
from contextlib import closing
from importlib.util import find_spec

import dspy
import pytest
from dspy import lm15
from dspy.utils.exceptions import LMUnsupportedFeatureError
from support.provider import Refusal, Rules

import redraft
from redraft import Budget
from redraft.core.errors import BudgetSpentError
from redraft.core.files import home
from redraft.models import sender
from redraft.models.meter import metering

SONNET = Rules("anthropic/claude-sonnet-4-6")
# Anthropic's dollars per million tokens for that model.
RATES = {"input_tokens": 3, "cache_creation_input_tokens": 3.75, "cache_read_input_tokens": 0.3, "output_tokens": 15}
EXAMPLES = [{"ticket": f"topic{n} " * 100, "team": "billing"} for n in range(24)]


def billing(messages):
    return "billing"


def with_examples(model, signature="ticket -> team", examples=EXAMPLES):
    program = redraft.SelfRefine(signature, model, rounds=0)
    program.drafter.predict.demos = examples
    return program


def bill(calls):
    return sum(call.usage[kind] * rate for call in calls for kind, rate in RATES.items()) / 1e6


def cached(server):
    """For each call: whether it wrote to the cache, and whether it read from it."""
    return [(c.usage["cache_creation_input_tokens"] > 0, c.usage["cache_read_input_tokens"] > 0) for c in server.calls]


@pytest.mark.parametrize("price", [None, (3, 15)])
def test_examples_are_written_once_then_read_and_billed_so_in_a_replay_too(hosted, price):
    server = hosted(SONNET, billing)
    for _ in range(2):
        program = with_examples(redraft.connect(SONNET.model, price=price))
        with metering() as meter:
            for n in range(3):
                program(ticket=f"Ticket {n}")
        assert meter.spent.cost == pytest.approx(bill(server.calls))
        assert meter.warm_cost == pytest.approx(3 * bill(server.calls[-1:]))
    assert cached(server) == [(True, False), (False, True), (False, True)]
    assert server.calls[-1].usage["input_tokens"] == len(["Ticket", ":", "Ticket", "2"])


def test_a_prefix_below_the_minimum_is_billed_in_full(hosted):
    server = hosted(SONNET, billing)
    program = with_examples(SONNET.model, examples=EXAMPLES[:9])
    with metering() as meter:
        program(ticket="One")
        program(ticket="Two")
    assert cached(server) == [(False, False)] * 2
    assert meter.warm_cost == meter.spent.cost == pytest.approx(bill(server.calls))


def test_with_nearest_examples_only_the_instructions_are_cached(hosted):
    server = hosted(SONNET, billing)
    program = with_examples(SONNET.model, dspy.Signature("ticket -> team", "Be right. " * 400))
    program.drafter.nearest = 12
    program(ticket="topic20")
    program(ticket="topic21")
    assert cached(server) == [(True, False), (False, True)]
    assert server.calls[1].usage["input_tokens"] > 1200


def test_a_rows_own_conversation_is_left_out_of_a_users_predictors_prefix(hosted):
    server = hosted(SONNET, lambda messages: "<team>billing</team>")
    predict = dspy.Predict("history: dspy.History, ticket -> team")
    predict.demos, predict.lm = EXAMPLES, redraft.connect(SONNET.model)
    for n in range(2):
        predict(history=dspy.History(messages=[{"ticket": f"Earlier {n}", "team": "sales"}]), ticket="Again")
    assert cached(server) == [(True, False), (False, True)]


def test_the_users_own_cache_setting_is_kept(hosted):
    server = hosted(SONNET, billing)
    with_examples(dspy.LM(SONNET.model, prompt_cache=lm15.CacheConfig(mode="off")))(ticket="One")
    assert "cache_control" not in json.dumps(server.bodies)


@pytest.mark.parametrize(
    ("model", "marks"),
    [
        ("openai/gpt-5.6", 1),
        ("openrouter/anthropic/claude-sonnet-4.6", 1),
        ("openai/gpt-5.4", 0),
        ("gemini/gemini-3.5-flash", 0),
        ("hosted_vllm/qwen3:8b", 0),
    ],
)
def test_only_a_provider_that_needs_a_mark_gets_one(provider, model, marks):
    server = provider(Rules(model), billing)
    with_examples(server.lm())(ticket="One")
    sent = json.dumps(server.bodies)
    assert (sent.count("prompt_cache_breakpoint"), "cache" in sent) == (marks, marks > 0)
    assert "topic23" in sent.partition("prompt_cache_breakpoint")[0]


def test_a_gateway_that_refuses_the_mark_is_sent_none_from_then_on(provider):
    def script(messages):
        refused = "cache_control" in json.dumps(server.bodies[-1])
        return Refusal(400, "system.0.cache_control: Extra inputs are not permitted") if refused else "billing"

    server = provider(SONNET, script)
    program = with_examples(server.lm())
    assert [program(ticket=ticket).team for ticket in ("One", "Two")] == ["billing"] * 2
    assert len(server.refused) == 1


@pytest.mark.skipif(find_spec("litellm") is not None, reason="It tells the routes apart by the missing import.")
def test_a_route_with_no_prompt_cache_is_sent_the_request_without_a_mark(provider):
    """`extra_headers` makes DSPy use litellm, which refuses a mark before it is even imported."""
    lm = provider(SONNET, billing).lm(extra_headers={"x-team": "support"})
    request = lm15.Request(lm.model, [lm15.Message.user("Hi")], config=lm15.Config(cache=lm15.CacheConfig()))
    with pytest.raises(LMUnsupportedFeatureError, match="prompt-cache"):
        sender.complete(lm, request)
    with pytest.raises(redraft.InputError, match=r"(?i)install") as raised:
        with_examples(lm)(ticket="One")
    assert "prompt-cache" not in str(raised.value)


@pytest.mark.parametrize("model", [SONNET.model, "anthropic/claude-unheard-of"])
def test_a_cap_holds_at_a_given_price_when_every_call_writes_to_the_cache(provider, model):
    """The mock counts each "!" as a token, so the reservation of one token a byte has little to spare."""
    server = provider(Rules(model), billing)
    lm = redraft.connect(server.lm(max_tokens=5), price=(3, 15))
    with metering(Budget(max_cost=0.07)) as meter, pytest.raises(BudgetSpentError):  # noqa: PT012
        for n in range(5):
            lm(lm15.Request(model, [lm15.Message.user("Hi")], f"{n}{'!' * 10_000}", config=lm15.Config(max_tokens=5)))
    assert meter.paid.cost == pytest.approx(bill(server.calls))
    assert 0 < bill(server.calls) <= 0.07


def test_a_replayed_call_counts_at_its_first_latency_if_the_journal_has_it(hosted, monkeypatch):
    now = [0.0]

    def slow(messages):
        now[0] += 7
        return "billing"

    def seconds():
        with metering() as meter:
            redraft.connect(SONNET.model)("Hello")
            now[0] += 1  # A check or a tool.
        return meter.seconds

    server = hosted(SONNET, slow)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    assert (seconds(), seconds()) == (8, 8)
    with closing(sqlite3.connect(home() / "journal.db")) as journal, journal:
        journal.execute("DELETE FROM details")
    assert (seconds(), len(server.calls)) == (None, 1)


@pytest.mark.parametrize("priced", [True, False])
def test_the_search_weighs_examples_at_their_price_with_a_warm_cache_or_else_in_tokens(hosted, priced):
    server = hosted(SONNET, lambda messages: "billing" if len(messages) > 2 else "I can't tell.")
    rows = [{"ticket": f"topic{n} " * 100, "team": "billing"} for n in range(72)]
    task = redraft.Task("tickets", "Name the team.", ["ticket"], label="team", metric={"use": "exact_match"}, data=rows)
    model = dspy.LM(SONNET.model) if priced else server.lm()
    search = redraft.compile(task, model, rounds=0, search_calls=150, baselines=False, track=False).search
    fixed, nearest = (next(t for t in search.candidates if name in t.name) for name in ("labelled", "most similar"))
    prefix = 103 * len(fixed.examples)
    if priced:
        assert fixed.dollars_per_1000_rows == pytest.approx((0.3 * prefix + 3 * 102 + 15) / 1000, rel=0.02)
        assert nearest.dollars_per_1000_rows > 4 * fixed.dollars_per_1000_rows
    else:
        assert nearest.tokens_per_row < fixed.tokens_per_row == pytest.approx(prefix + 103, rel=0.02)
