"""Requests follow each provider's published rules, and its errors are read as it means them."""

import datetime
import re
from pathlib import Path

import dspy
import pydantic
import pytest
from dspy import lm15
from support.provider import Refusal, Rules, Stopped
from support.writer import concepts_task, writer

import redraft
from redraft import InputError
from redraft.core.errors import BadReplyError, ContextOverflowError, RejectedError
from redraft.models import connect, providers
from redraft.models.faults import was_truncated
from redraft.models.prices import price_list
from redraft.models.verdict import QUESTIONS, ask

GPT, ROUTED = Rules("openai/gpt-5.4-mini"), Rules("openrouter/acme/nova")
ROOT = Path(__file__).parents[2]


def once(fault, then="Hello."):
    faults = iter([fault])
    return lambda messages: next(faults, None) or then


@pytest.mark.parametrize(
    ("model", "options", "store"),
    [
        ("openai/gpt-5.4-mini", {}, False),
        ("openai/gpt-5.4-mini", {"model_type": "chat"}, False),
        ("openai/nova-9", {}, False),
        ("openai/gpt-5.4-mini", {"store": True}, True),
        ("deepseek/deepseek-chat", {}, None),
    ],
)
def test_openai_stores_nothing_unless_the_user_asks(hosted, model, options, store):
    server = hosted(Rules(model))
    redraft.evaluate(concepts_task(), dspy.LM(model, **options) if options else model, limit=1)
    assert {body.get("store") for body in server.bodies} == {store}


def test_a_server_that_does_not_know_store_is_asked_without_it(provider):
    server = provider(GPT, once(Refusal(400, 'Unknown name "store": Cannot find field.')))
    assert redraft.connect(GPT.model, api_base=server.url)("Hi") == ["Hello."]
    assert [body.get("store") for body in server.bodies] == [False, None]


@pytest.mark.parametrize("reason", ["error", "insufficient_system_resource", "abort", "server_error"])
def test_a_reply_that_ends_in_an_error_is_retried_and_never_scored(provider, reason):
    flaky = provider("deepseek", once(Stopped("We", reason), "We saw it."))
    assert redraft.connect(flaky.lm())("Hi") == ["We saw it."]
    down = provider("deepseek", lambda messages: Stopped("We", reason))
    (row,) = redraft.evaluate(concepts_task(), down.lm(), limit=1).rows
    assert (row.error_kind, row.score) == ("outage", None)


@pytest.mark.parametrize("question", ["yes-no", "mark"])
def test_a_one_word_judge_asks_for_the_least_limit_that_openai_takes(hosted, question):
    server = hosted(GPT, lambda messages: "Yes 5")
    assert ask(redraft.connect(GPT.model), QUESTIONS[question], "Judge.", ["A text."])[0] == 1
    assert [call.limit for call in server.calls] == [16]


def test_a_403_for_logprobs_drops_only_logprobs(hosted):
    server = hosted(GPT, once(Refusal(403, "You are not allowed to request logprobs from this model"), "Yes"))
    assert ask(redraft.connect(GPT.model), QUESTIONS["yes-no"], "Judge.", ["A text."])[0] == 1
    assert [call.logprobs for call in server.calls] == [True, False]


@pytest.mark.parametrize(
    ("refusal", "error", "text"),
    [
        (Refusal(403, 'nova requires moderation. Your input was flagged for "violence".'), BadReplyError, "flagged"),
        (Refusal(403, "Key limit exceeded"), InputError, "Key limit"),
        (Refusal(402, "Insufficient credits"), InputError, "credits"),
        (Refusal(400, "Provider returned error", metadata={"raw": "Bad role."}), RejectedError, "Bad role"),
        (Refusal(400, "Provider returned error", metadata={"raw": "prompt is too long"}), ContextOverflowError, "long"),
        (Refusal(413, "Too large. See /docs/rate-limits."), ContextOverflowError, "Too large"),
        (Refusal(429, "Request too large for nova on tokens per min"), ContextOverflowError, "too large"),
    ],
)
def test_an_error_that_waiting_cannot_fix_is_named_after_one_try(provider, refusal, error, text):
    server = provider(ROUTED, lambda messages: refusal)
    with pytest.raises(error, match=text):
        redraft.connect(server.lm())("Hi")
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(402, "The in-flight budget is used up.", retry_after="0"),
        Refusal(400, "Provider returned error", metadata={"raw": '{"error": "`temperature` is not supported"}'}),
    ],
)
def test_a_passing_openrouter_error_is_retried(provider, refusal):
    assert redraft.connect(provider(ROUTED, once(refusal)).lm(temperature=0.5))("Hi") == ["Hello."]


def test_one_flagged_input_costs_one_row(provider):
    flagged = iter([Refusal(403, "Your input was flagged.")])
    server = provider(ROUTED, lambda messages: next(flagged, None) or writer(messages))
    assert redraft.evaluate(concepts_task(), server.lm(), limit=3, rounds=0).errors == 1


@pytest.mark.parametrize("word", ["किताबें", "বাংলাদেশের", "தமிழ்நாடு", "مَدْرَسَة", "cafe\u0301s", "don't"])
def test_a_prompt_with_a_token_for_each_word_was_not_truncated(word):
    request = lm15.Request(model="ollama/m", messages=[lm15.Message.user(f"{word} " * 1500)])

    def reply(read):
        return lm15.Response(None, "m", lm15.Message.assistant("Hi"), "stop", lm15.Usage(read, 1))

    assert (was_truncated(request, reply(1500)), was_truncated(request, reply(1024))) == (False, True)


@pytest.mark.parametrize(
    ("model", "options", "temperatures", "logprobs"),
    [
        ("openai/gpt-5.4-mini", None, [0, 0.7], True),
        ("openai/gpt-5.6", {"reasoning_effort": "none", "temperature": 0}, [0, 0.7], True),
        ("openai/gpt-5.4-mini", {"reasoning_effort": "high"}, [None, None], False),
        ("openai/gpt-5.4-pro", None, [None, None], False),
        ("gemini/gemini-3.5-flash", None, [None, None], False),
        ("gemini/gemini-3.5-flash", {"temperature": 1}, [1, 1], False),
    ],
)
def test_sampling_settings_follow_the_models_family(hosted, model, options, temperatures, logprobs):
    server = hosted(Rules(model))
    lm = redraft.connect(dspy.LM(model, **options) if options else model)
    for sample in (0, 1):
        lm("Hi", **lm.options(sample, 100, logprobs=True))
    assert [(call.temperature, call.logprobs) for call in server.calls] == [(t, logprobs) for t in temperatures]


class Item(pydantic.BaseModel):
    count: int = pydantic.Field(ge=1)


@pytest.mark.parametrize(
    ("field", "strict"),
    [((list[Item], ...), True), ((Item | None, ...), True), ((int, 3), False), ((dict[str, int], ...), False)],
)
def test_a_schema_is_strict_if_that_rules_out_no_valid_value(hosted, field, strict):
    server, lm = hosted(GPT), redraft.connect(GPT.model)
    lm("Hi", **lm.options(0, 100, schema=pydantic.create_model("Order", value=field).model_json_schema()))
    (form,) = [body["text"]["format"] for body in server.bodies]
    assert (form["strict"], form["schema"].get("additionalProperties") is False) == (strict, strict)


@pytest.mark.parametrize(
    "name", ["bedrock/amazon.nova-lite-v1:0", "vertex_ai/gemini-9", "mistral/mistral-large-latest"]
)
def test_a_provider_that_needs_litellm_says_so(name, monkeypatch):
    monkeypatch.setattr(connect.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"through litellm\. Run: pip install"):
        redraft.connect(name)


def test_a_retired_model_is_warned_of_once(caplog, monkeypatch):
    monkeypatch.setattr(providers, "RETIREMENT_NOTICE", datetime.timedelta(days=10_000))
    connect._warn_once.cache_clear()
    for name in ("openai/gpt-5-mini", "openai/gpt-5-mini", GPT.model):
        redraft.connect(name)
    assert re.findall(r"(\S+) (?:was|will be) retired on ([\d-]+)", caplog.text) == [
        ("openai/gpt-5-mini", "2026-12-11")
    ]


def test_no_page_or_message_names_a_model_with_a_retirement_date():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.py")]
    pattern = r"\b(openai|anthropic|gemini)/([\w.-]*\w)"
    named = {found for file in files for found in re.findall(pattern, file.read_text(encoding="utf-8"))}
    assert ("anthropic", "claude-haiku-4-5") in named
    assert [name for name in named if "deprecation_date" in price_list(*name).data] == []
