"""Against a real HTTP server."""

import itertools
import threading
import time

import pytest
from support.engine import CutOff
from support.server import Fault
from support.writer import concepts_task, rows, writer

import redraft
from redraft import Budget, InputError
from redraft.models import connect, metered


def evaluate(server, *, name="scripted", **options):
    return redraft.evaluate(concepts_task(), redraft.connect(name, api_base=server.url), **options)


@pytest.mark.parametrize("fault", [Fault(429), Fault(500), Fault(503), Fault(0)])
def test_a_passing_fault_is_retried_and_changes_no_score(serve, fault):
    faults = itertools.cycle([fault, fault, None])
    flaky = evaluate(serve(lambda messages: next(faults) or writer(messages)), threads=1, limit=3)
    assert (flaky.scores, flaky.errors) == (evaluate(serve(), limit=3).scores, 0)


def test_a_call_that_times_out_is_retried(serve, monkeypatch):
    monkeypatch.setattr(connect, "TIMEOUT_SECONDS", 0.5)
    answered, hangs = threading.Event(), iter([True])
    server = serve(lambda messages: (next(hangs, False) and answered.wait(60) and "Too late.") or writer(messages))
    scores = evaluate(server, limit=1).scores
    answered.set()
    assert scores == evaluate(serve(), limit=1).scores
    assert server.requests[0] == server.requests[1]


def test_a_try_that_times_out_counts_against_the_cap_since_it_may_be_billed(serve, monkeypatch):
    monkeypatch.setattr(connect, "TIMEOUT_SECONDS", 0.2)
    ended = threading.Event()
    server = serve(lambda messages: ended.wait(60) and "Too late.")
    # Each try may write 2,048 tokens.
    report = evaluate(server, limit=1, rounds=0, budget=redraft.Budget(max_tokens=5000))
    ended.set()
    assert (len(server.requests), report.skipped) == (2, 1)


def test_thinking_is_dropped_and_a_cut_off_reply_is_no_answer(serve):
    replies = iter(["<think>Hm.</think>A text.", CutOff("A te"), "<think>Hm"])
    report = evaluate(serve(lambda messages: next(replies)), rounds=0, limit=3, threads=1)
    assert [(row.output, "cut-off" in str(row.error)) for row in report.rows] == [
        ("A text.", False),
        *[(None, True)] * 2,
    ]


def test_overflow_sheds_history_and_then_names_the_step(serve):
    def small(too_long):
        def script(messages):
            last = messages[-1]["content"]
            return (
                Fault(400, "the request exceeds the available context size")
                if too_long in last
                else f"Text {len(last)} {hash(last)}"
            )

        return serve(script)

    assert len(evaluate(small("Earlier draft"), limit=1).rows[0].trajectory.attempts) == 4
    assert "the refine step does not fit" in evaluate(small("Feedback"), limit=1).rows[0].error


def test_retry_after_is_honoured_up_to_a_cap(serve, monkeypatch):
    waits, faults = [], iter([Fault(429, retry_after="3"), Fault(429, retry_after="86400")])
    monkeypatch.setattr(time, "sleep", waits.append)
    evaluate(serve(lambda messages: next(faults, None) or writer(messages)), limit=1)
    assert 3 <= waits[0] <= 4.5
    assert waits[1] == metered.LONGEST_WAIT


def test_rows_that_the_server_keeps_failing_have_no_score_and_are_counted_apart(serve):
    data = rows(10)
    doomed = [", ".join(row["concepts"]) for row in (data[2], data[7])]
    server = serve(
        lambda messages: Fault(500) if any(d in messages[-1]["content"] for d in doomed) else writer(messages)
    )
    report, sound = evaluate(server, data=data), evaluate(serve(), data=data)
    assert (report.n, report.errors, report.lost) == (8, 2, 2)
    assert [row.status for row in report.rows].index("error") == 2
    assert report.score == pytest.approx((sum(sound.scores) - sound.scores[2] - sound.scores[7]) / 8)


def test_a_refused_key_stops_at_once_and_is_not_echoed(serve, monkeypatch):
    monkeypatch.setenv("REDRAFT_API_KEY", "sk-made-up-123")
    server = serve(lambda messages: Fault(401, "Incorrect API key: sk-made-up-123"))
    with pytest.raises(InputError, match="can't be used") as raised:
        evaluate(server, threads=1)
    assert (len(server.requests), server.keys) == (1, {"Bearer sk-made-up-123"})
    assert "sk-made-up" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "sent"), [("llama3.2:1b", "llama3.2:1b"), ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B"), ("openai/mine", "mine")]
)
def test_any_name_speaks_chat_completions_to_the_server_with_no_key(server, name, sent):
    assert evaluate(server, name=name, limit=1).errors == 0
    assert {(body["model"], body["temperature"]) for body in server.bodies} == {(sent, 0)}


def test_the_journal_never_mixes_two_servers(serve):
    outputs = [evaluate(serve(lambda m, text=text: text), rounds=0, limit=1).rows[0].output for text in ("one", "two")]
    assert outputs == ["one", "two"]


def test_a_rerun_needs_the_same_and_pays_nothing_at_any_thread_count(server):
    first, again = evaluate(server, threads=4).usage, evaluate(server, threads=1).usage
    assert first.calls == first.paid.calls == len(server.requests)
    assert (again.steps, again.tokens, again.paid.calls, again.paid.tokens) == (first.steps, first.tokens, 0, 0)


def test_an_empty_reply_is_not_kept_for_the_next_job(serve):
    replies = iter(["", "A text."])
    server = serve(lambda messages: next(replies))
    assert [evaluate(server, rounds=0, limit=1).errors for _ in range(2)] == [1, 0]


def test_a_cap_of_seven_holds_under_threads_and_is_not_scored_as_wrong_answers(server):
    report = evaluate(server, threads=4, budget=Budget(max_calls=7))
    assert len(server.requests) == 7
    assert (report.errors, report.n + report.skipped) == (0, 12)
    assert min(report.scores) >= 0.5


@pytest.mark.parametrize("budget", [Budget(max_tokens=700), Budget(max_cost=0.0008)])
def test_token_and_money_caps_hold_under_threads(server, budget):
    model = redraft.connect("scripted", api_base=server.url, price=(1, 2))
    usage = redraft.evaluate(concepts_task(reply_tokens=20), model, threads=8, budget=budget).usage
    assert 0 < usage.paid.calls == len(server.requests) < 24
    assert usage.tokens <= 700 if budget.max_tokens else usage.cost <= 0.0008
    assert usage.cost == pytest.approx((usage.input_tokens + 2 * usage.output_tokens) / 1e6)


def test_a_money_cap_needs_a_price(server):
    with pytest.raises(InputError, match="--price"):
        evaluate(server, budget=Budget(max_cost=1))


def test_dspy_knows_a_hosted_models_price_and_a_reasoning_model_gets_no_temperature():
    assert redraft.connect("openai/gpt-4o-mini").price == pytest.approx((0.15, 0.6))
    assert redraft.connect("openai/gpt-5").reasons
