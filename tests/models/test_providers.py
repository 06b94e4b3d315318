"""Against a mock of each hosted API, which enforces that provider's rules."""

import dataclasses
import json
import re
import threading
import time

import pydantic
import pytest
from dspy import lm15
from support.files import COVERAGE, write_task
from support.provider import PROVIDERS, Refusal, Stopped
from support.writer import concepts_task, rows, step_of, writer

import redraft
from redraft import Budget
from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, OutageError
from redraft.jobs.targets import results_of
from redraft.models.meter import metering
from redraft.models.providers import THINKING_TOKENS
from redraft.programs.steps.writers import TAG_TOKENS
from redraft.variants.model_options import ModelOptions

TOKEN_LIMIT = "This request would exceed your organization's rate limit of 30,000 input tokens per minute."


class Story(pydantic.BaseModel):
    text: str = pydantic.Field(min_length=3)
    stars: int = pydantic.Field(default=3, ge=1, le=5)


def chat_model(messages):
    """The scripted writer, which gives its verdict as JSON when asked to."""
    said = writer(messages)
    if "- verdict:" not in messages[0]["content"]:
        return said
    approves = said == "No changes needed"
    return json.dumps({"verdict": "approve" if approves else "revise", "feedback": "" if approves else said})


def storyteller(messages):
    """The same, with its sentences in a `Story`."""
    said = chat_model(messages)
    return json.dumps({"text": said}) if said.startswith("We saw") else said


def covers(row, output):
    missing = [concept for concept in row["concepts"] if concept not in str(output)]
    return redraft.Score(1 - len(missing) / 4, f"Missing: {', '.join(missing)}." if missing else "")


def own_task(typed=False, **options):
    size = {"train": 4, "dev": 4, "test": 4, "reply_tokens": 128}
    return concepts_task(checks=[], metric=covers, output=Story if typed else None, **size | options)


def by_name(server):
    return redraft.connect(server.rules.model, api_base=server.url)


@pytest.fixture(autouse=True)
def key(home, monkeypatch):
    monkeypatch.setenv("REDRAFT_API_KEY", "made-up")


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_whole_compile_has_no_error_row(provider, name):
    typed = name in ("claude", "gemini", "responses", "deepseek", "next-year")
    server = provider(name, storyteller if typed else chat_model)
    # A name with an address speaks chat completions to OpenAI's models, and takes no options.
    needs_an_lm = {"claude-thinking": {"temperature": 0.0}, "responses": {}, "next-year": {"temperature": 0.0}}
    model = server.lm(**needs_an_lm[name]) if name in needs_an_lm else by_name(server)
    task = own_task(typed, dev=14)  # Enough rows to show that a critic is worth its calls.
    result = redraft.compile(task, model, search_calls=130, baselines=False, track=False, threads=2)
    tuned = result.held_out.tuned
    assert (tuned.n, tuned.errors, [row.trajectory.bad_replies for row in tuned.rows]) == (4, 0, [()] * 4)
    assert tuned.score > 0.9
    assert any(call.form for call in server.calls if "- verdict:" in call.messages[0]["content"] and call.status == 200)
    # Each thread may meet each refusal once.
    unknown_refusals = {"gemini": 1, "deepseek": 1, "groq": 2, "next-year": 4}.get(name, 0)
    assert len(server.refused) <= 2 * unknown_refusals


@pytest.mark.parametrize("from_the_cli", [True, False])
def test_what_one_step_learns_of_a_model_holds_for_the_others(from_the_cli):
    task = own_task()
    models = ModelOptions("nova", "http://127.0.0.1:1/v1").models(task) if from_the_cli else "openai/gpt-5.4-mini"
    assert len({model.provider for model in redraft.SelfRefine(task, models).models}) == 1


def test_a_failed_rewrite_is_no_critiques_fate(provider):
    train = [f"Concepts: {', '.join(row['concepts'])}" for row in rows(4)]

    def cannot_rewrite(messages):
        fails = step_of(messages) == "refine" and any(row in messages[-1]["content"] for row in train)
        return Refusal(400, "Not this.") if fails else chat_model(messages)

    server = provider("ollama", cannot_rewrite)
    options = {"search_calls": 70, "tune": ["critique"], "baselines": False, "track": False}
    funnel = redraft.compile(own_task(), by_name(server), **options).search.funnel
    assert (bool(server.refused), funnel.useless, funnel.harmful) == (True, 0, 0)


def test_an_unset_temperature_stays_unset_and_samples_still_differ(provider):
    server = provider("deepseek")
    lm = redraft.connect(server.lm())
    for sample in (0, 1, 2, 1):
        lm("Hello", **lm.options(sample, 128))
    assert [call.temperature for call in server.calls] == [None] * 3


def test_a_setting_that_a_400_names_is_dropped_once_even_for_an_lm_that_is_wrapped_anew(provider):
    server = provider(dataclasses.replace(PROVIDERS["next-year"], thinks=0))
    own = server.lm(temperature=0.3)
    assert [redraft.connect(own)(f"Say {n}.") for n in range(3)] == [["Look for concepts that are left out."]] * 3
    assert [call.temperature for call in server.calls] == [0.3, None, None, None]
    assert not redraft.connect(own).is_greedy


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("claude", Refusal(429, TOKEN_LIMIT)),
        ("claude", Refusal(529, "Overloaded: the token limit of this region is exceeded")),
        ("gemini", Refusal(429, "Quota exceeded for metric: generate_content_input_token_count, limit: 250000")),
        ("deepseek", Refusal(429, "Too many tokens, please wait before trying again.")),
        ("deepseek", Refusal(400, "ThrottlingException: Too many tokens, please wait before trying again.")),
    ],
)
def test_a_rate_limit_that_speaks_of_tokens_is_retried_and_changes_no_score(provider, name, refusal):
    faults = iter([refusal, None, refusal, refusal])
    flaky = provider(name, lambda messages: next(faults, None) or writer(messages))
    reports = [redraft.evaluate(own_task(), by_name(server), threads=1) for server in (flaky, provider(name))]
    assert (reports[0].scores, reports[0].errors, list(faults)) == (reports[1].scores, 0, [])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("claude", "prompt is too long: 210000 tokens > 200000 maximum"),
        ("gemini", "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
    ],
)
def test_a_true_overflow_is_one(provider, name, message):
    with pytest.raises(ContextOverflowError):
        by_name(provider(name, lambda messages: Refusal(400, message)))("Hello")


def test_a_model_that_is_known_to_think_gets_room_from_the_first_call(provider):
    server = provider("gemini")
    assert redraft.evaluate(own_task(), by_name(server), limit=1).errors == 0
    assert {call.limit for call in server.calls} == {128 + TAG_TOKENS + THINKING_TOKENS, 128 + THINKING_TOKENS}


def test_a_model_that_turns_out_to_think_is_asked_again_with_room_and_both_calls_are_paid(provider):
    server = provider("ollama")
    report = redraft.evaluate(own_task(), by_name(server), limit=2, rounds=0, threads=1)
    assert [call.limit for call in server.calls] == [128 + TAG_TOKENS, *[128 + TAG_TOKENS + THINKING_TOKENS] * 2]
    assert (report.errors, report.usage.paid.calls) == (0, 3)
    assert redraft.evaluate(own_task(), by_name(server), limit=2, rounds=0).usage.paid.calls == 0


def test_room_for_thinking_shrinks_to_a_small_context(provider):
    def small(messages):
        too_much = server.calls[-1].limit > 4000
        return Refusal(400, "This model's maximum context length is 4096 tokens.") if too_much else writer(messages)

    server = provider("ollama", small)
    assert redraft.evaluate(own_task(), by_name(server), limit=2, threads=1).errors == 0


def test_the_users_own_max_tokens_is_sent_as_it_is(provider):
    server = provider("gemini")
    lm = redraft.connect(server.lm(max_tokens=3000))
    lm("Hello", **lm.options(0, 128))
    assert {call.limit for call in server.calls} == {3000}


def test_the_reply_tokens_flag_comes_before_the_tasks_limit_and_makes_another_variant(provider, cli):
    server = provider("deepseek", lambda messages: "Long ago, " * 10 + writer(messages))
    task = write_task(f"reply_tokens = 2\n{COVERAGE}")
    flags = ["--model", server.rules.model, "--api-base", server.url, "--rounds", 0]
    cut_off = cli("eval", task, *flags)
    assert (cut_off.status, "--reply-tokens" in cut_off.err) == (1, True)
    assert cli("eval", task, *flags, "--reply-tokens", 300, "--json").json["errors"] == 0
    assert cli("run", task, *flags, "--reply-tokens", 400, "--input", "concepts=oyster").status == 0
    assert sorted({call.limit - TAG_TOKENS for call in server.calls}) == [2, 300, 400]
    redraft.evaluate(task, by_name(server), rounds=0, reply_tokens=500)
    assert len({result.variant for result in results_of(task)[1]}) == 2


def test_a_compile_stores_the_reply_tokens_flag_in_its_variant(provider, cli):
    server = provider("deepseek")
    task = write_task(f"reply_tokens = 2\n{COVERAGE}", count=12)
    flags = ["--model", server.rules.model, "--api-base", server.url, "--no-track", "--no-baselines"]
    assert cli("compile", task, *flags, "--search-calls", 60, "--reply-tokens", 300).status == 0
    assert redraft.Variant.load("variant.json").task.reply_tokens == 300


def test_each_provider_gets_the_strongest_format_that_it_takes(provider):
    forms = {}
    for name in ("ollama", "claude", "deepseek"):
        server = provider(name, storyteller)
        assert redraft.evaluate(own_task(typed=True), by_name(server), rounds=0, limit=2, threads=1).errors == 0
        forms[name] = server.calls[-1].form
    assert forms["ollama"]["properties"]["stars"]["minimum"] == 1
    assert forms["claude"]["properties"]["stars"]["description"] == "(maximum: 5, minimum: 1)"
    assert forms["deepseek"] == "json"


def test_a_bound_that_the_provider_cannot_enforce_is_still_checked(provider):
    server = provider("claude", lambda messages: '{"text": "We saw it.", "stars": 9}')
    assert redraft.evaluate(own_task(typed=True), by_name(server), rounds=0, limit=1).score == 0


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *[("deepseek", reason) for reason in ("content_filter", "refusal")],
        *[("responses", reason) for reason in ("content_filter", "refusal")],
        *[("gemini", reason) for reason in ("SAFETY", "RECITATION", "OTHER")],
        ("claude", "refusal"),
    ],
)
def test_a_fragment_or_refusal_is_a_bad_reply_with_its_reason_and_is_not_journaled(provider, name, reason):
    replies = iter([Stopped("We saw", reason), "We saw it all."])
    lm = redraft.connect(provider(name, lambda messages: next(replies)).lm())
    with pytest.raises(BadReplyError, match="refus" if reason == "refusal" else reason):
        lm("Hello")
    assert lm("Hello") == ["We saw it all."]


def test_under_a_cap_what_is_reserved_is_the_limit(provider):
    server = provider(dataclasses.replace(PROVIDERS["responses"], thinks=60_000))
    lm = redraft.connect(server.lm(), price=(1, 15))
    with metering(Budget(max_cost=0.30)) as meter:
        lm("Think hard.")
        with pytest.raises(BudgetSpentError):
            lm("And again.")
    assert ([call.limit for call in server.calls], round(meter.paid.cost, 2)) == ([16_000], 0.24)


@pytest.mark.parametrize("command", [["eval"], ["run", "--input", "concepts=oyster"]])
def test_a_cap_that_no_call_fits_says_why(provider, cli, command):
    server = provider("responses")
    flags = ["--model", server.rules.model, "--api-base", server.url, "--price", "1,15", "--max-cost", 0.20]
    said = " ".join(cli(*command, write_task(), *flags).err.split())
    assert len(re.findall(r"16,000 out.{0,30}\$0.24.{0,30}--reply-tokens", said)) == 1


@pytest.mark.parametrize("name", ["gemini", "groq", "claude"])
def test_magicore_falls_back_to_plain_verdicts_without_logprobs(provider, name):
    server = provider(name)
    report = redraft.evaluate(own_task(), by_name(server), method="magicore", samples=2, limit=2, threads=1)
    assert (report.errors, [row.trajectory.bad_replies for row in report.rows]) == (0, [(), ()])
    assert not server.calls[-1].logprobs


def test_a_wait_named_in_the_body_holds_back_every_thread(provider, monkeypatch):
    waits, faults = [], iter([Refusal(429, "You exceeded your current quota.", retry_delay="40s")])
    lm = by_name(provider("gemini", lambda messages: next(faults, None) or "Hello."))
    monkeypatch.setattr(time, "sleep", waits.append)
    lm("First")
    other = threading.Thread(target=lm, args=["Second"])
    other.start()
    other.join()
    assert 40 <= waits[0] <= 42
    assert 30 < waits[1] <= 40


def test_empty_credit_stops_the_command_at_once(provider, cli):
    server = provider("claude", lambda messages: Refusal(400, "Your credit balance is too low to access the API."))
    ended = cli("eval", "constrained", "--model", server.rules.model, "--api-base", server.url, "--threads", 1)
    assert (ended.status, len(server.calls)) == (2, 1)
    assert "credit balance" in ended.err


def test_turns_that_the_server_dropped_are_noticed_and_said_once(provider, caplog):
    server = provider(dataclasses.replace(PROVIDERS["ollama"], thinks=0))
    lm = by_name(server)
    example = [lm15.Message.user("A question, with words. " * 50), lm15.Message.assistant("An answer.")]

    def ask(examples):
        return lm(lm15.Request(model=lm.model, system="Answer.", messages=[*example * examples, example[0]]))

    assert ask(12).text
    for examples in (14, 40):
        with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
            ask(examples)
    assert len(re.findall("dropped the rest", caplog.text)) == 1


def test_a_long_outage_ends_the_job_soon(provider):
    answers = iter(range(10))
    server = provider("deepseek", lambda m: Refusal(503, "Down.") if next(answers, None) is None else writer(m))
    with pytest.raises(OutageError, match="HTTP 503"):
        redraft.evaluate(own_task(), by_name(server), data=rows(100), threads=4)
    assert len(server.refused) <= 5 * (12 + 4)


def test_journaled_drafts_do_not_hide_an_outage(provider):
    server = provider("deepseek")
    redraft.evaluate(own_task(), by_name(server), data=rows(40), rounds=0)
    server.script = lambda messages: Refusal(503, "Down.")
    with pytest.raises(OutageError, match="HTTP 503"):
        redraft.evaluate(own_task(), by_name(server), data=rows(40), threads=1)
    assert [call.status for call in server.calls].count(503) == 5 * 12


def test_requests_that_always_fail_are_no_outage_even_on_a_resume(provider):
    data = [{"concepts": [*row["concepts"][:3], "doomed" if n % 3 else "fine"]} for n, row in enumerate(rows(24))]
    server = provider("deepseek", lambda m: Refusal(500, "Oops.") if "doomed" in m[-1]["content"] else writer(m))
    reports = [redraft.evaluate(own_task(), by_name(server), data=data, threads=2, rounds=0) for _ in range(2)]
    assert [report.errors for report in reports] == [16, 16]


def test_an_unknown_refusal_of_every_request_ends_the_job_too(provider):
    server = provider("deepseek", lambda messages: Refusal(400, "This account may not do that."))
    with pytest.raises(OutageError, match="may not do that"):
        redraft.evaluate(own_task(), by_name(server), data=rows(100), threads=1)
    assert len(server.calls) == 12
