"""A connected model does all that a DSPy LM does, and each call is counted once."""

import asyncio
import base64
import itertools
import logging
import os
import subprocess
import sys
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from support.engine import Scripted
from support.provider import Refusal, ToolCall
from support.writer import concepts_task

import redraft
from redraft import Budget
from redraft.models.meter import metering

ANSWERS = {
    dspy.XMLAdapter: "<answer>It is in Paris</answer>",
    dspy.ChatAdapter: "[[ ## answer ## ]]\nIt is in Paris\n\n[[ ## completed ## ]]",
    dspy.JSONAdapter: '{"answer": "It is in Paris"}',
}


class Seen(dspy.utils.callback.BaseCallback):
    def __init__(self):
        self.ends = []

    def on_lm_end(self, call_id, outputs, exception=None):
        self.ends.append(exception)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_usage_callbacks_and_history_count_a_retried_call_once_and_a_journaled_one_as_free(provider, asynchronous):
    faults = itertools.chain([Refusal(503, "Busy.")], itertools.repeat(None))
    everywhere, own = Seen(), Seen()
    theirs = provider("deepseek", lambda messages: next(faults) or ANSWERS[dspy.XMLAdapter]).lm(callbacks=[own])
    ask = dspy.Predict("question -> answer")
    with dspy.context(lm=redraft.connect(theirs), track_usage=True, callbacks=[everywhere]):
        first, again = [asyncio.run(ask.acall(question="Q")) if asynchronous else ask(question="Q") for _ in range(2)]
    assert first.get_lm_usage()[theirs.model]["completion_tokens"] == 11
    assert not again.get_lm_usage()
    assert everywhere.ends == own.ends == [None, None]
    assert [bool(entry["usage"]) for entry in theirs.history] == [True, False]


def test_track_usage_sees_every_call_of_a_compile_and_nothing_warns(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dspy"), "propagate", True)
    model, task = Scripted(), concepts_task(6, 6, 4)
    with dspy.context(track_usage=True):
        redraft.compile(task, model.lm, search_calls=60, baselines=False, track=False)
    assert not [record for record in caplog.records if record.name.startswith("dspy")]
    model = Scripted()
    with dspy.track_usage() as tracker:
        redraft.compile(task, model.lm, search_calls=60, baselines=False, track=False)
    assert len(tracker.usage_data["scripted"]) == len(model.requests)


AUTOLOGGED_JOB = """
import mlflow, redraft
from support.engine import Scripted
from support.writer import concepts_task

mlflow.dspy.autolog()
redraft.evaluate(concepts_task(), Scripted().lm, limit=2, track=False)
mlflow.flush_trace_async_logging()
"""


def test_mlflows_autolog_traces_a_job_and_nothing_warns(client):
    """In a process of its own, since MLflow keeps its tracer and its active experiment in global state."""
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"MLFLOW_TRACKING_URI": client.tracking_uri, "PYTHONPATH": os.pathsep.join(paths)}
    environment |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    job = subprocess.run([sys.executable, "-c", AUTOLOGGED_JOB], env=environment, capture_output=True, text=True)
    assert (job.returncode, "WARNING" in job.stderr) == (0, False), job.stderr
    assert client.search_traces(locations=["0"], max_results=1)


def graded_by(lm):
    def metric(row, output):
        return float(dspy.Predict("text -> answer")(text=output, lm=lm).answer.endswith("Paris"))

    return concepts_task(checks=[], metric=metric)


def test_calls_that_a_metric_makes_to_a_model_of_its_own_are_counted():
    model, grader = Scripted(), Scripted(lambda messages: ANSWERS[dspy.XMLAdapter])
    with metering() as meter:
        redraft.evaluate(graded_by(grader.lm), model.lm)
    assert meter.paid.calls == len(model.requests) + len(grader.requests) > len(model.requests)


def test_a_metrics_calls_to_the_configured_model_never_pass_a_cap():
    model, grader = Scripted(), Scripted(lambda messages: ANSWERS[dspy.XMLAdapter])
    with dspy.context(lm=grader.lm):
        report = redraft.evaluate(graded_by(None), model.lm, rounds=0, budget=Budget(max_calls=5), threads=1)
    assert (len(model.requests), len(grader.requests), report.n) == (3, 2, 2)


def test_a_metrics_calls_to_another_model_stop_the_job_once_they_pass_a_cap():
    model, grader = Scripted(), Scripted(lambda messages: ANSWERS[dspy.XMLAdapter])
    report = redraft.evaluate(graded_by(grader.lm), model.lm, rounds=0, budget=Budget(max_calls=5), threads=1)
    assert (len(model.requests), len(grader.requests), report.n) == (3, 3, 2)


@pytest.mark.parametrize("name", ["claude", "gemini", "responses", "deepseek", "ollama"])
@pytest.mark.parametrize("adapter", ANSWERS)
def test_a_users_own_adapter_works(provider, name, adapter):
    with dspy.context(lm=redraft.connect(provider(name, lambda messages: ANSWERS[adapter]).lm()), adapter=adapter()):
        assert dspy.Predict("question -> answer")(question="Where?").answer == "It is in Paris"


def test_several_candidates_are_calls_of_their_own():
    lm = redraft.connect(Scripted(["a", "b", "<answer>c</answer>", "<answer>d</answer>"]).lm)
    with metering():
        assert lm("Hello", n=2, temperature=1) == ["a", "b"]
        assert dspy.Predict("question -> answer", n=2)(question="Q", lm=lm).completions.answer == ["c", "d"]


def test_a_tool_call_comes_through_and_outlives_the_job_in_the_journal(provider):
    class Plan(dspy.Signature):
        question: str = dspy.InputField()
        tools: list[dspy.Tool] = dspy.InputField()
        calls: dspy.ToolCalls = dspy.OutputField()

    def add(a: int, b: int) -> int:
        return a + b

    server = provider("deepseek", lambda messages: ToolCall("add", {"a": 1, "b": 2}))
    lm = redraft.connect(server.lm())
    for _ in range(2):
        with dspy.context(lm=lm, adapter=dspy.ChatAdapter(use_native_function_calling=True)):
            (call,) = dspy.Predict(Plan)(question="1 + 2?", tools=[dspy.Tool(add)]).calls.tool_calls
        assert (call.name, call.args) == ("add", {"a": 1, "b": 2})
        lm.journal.job_done()
    assert len(server.calls) == 1


def streamed(lm, asynchronous):
    listeners = [dspy.streaming.StreamListener("answer")]
    program = dspy.streamify(
        dspy.Predict("question -> answer"), stream_listeners=listeners, is_async_program=asynchronous
    )

    async def main():
        with dspy.context(lm=lm, adapter=dspy.ChatAdapter()):
            return [item async for item in program(question="Where?")]

    *chunks, prediction = asyncio.run(main())
    return "".join(chunk.chunk for chunk in chunks).strip(), prediction.answer


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_listener_hears_a_reply_as_it_is_written_and_any_other_reply_arrives_whole(provider, asynchronous):
    lm = redraft.connect(provider("deepseek", lambda messages: ANSWERS[dspy.ChatAdapter]).lm())
    assert streamed(lm, asynchronous) == ("It is in Paris", "It is in Paris")
    assert streamed(lm, asynchronous) == ("", "It is in Paris")
    cannot_stream = redraft.connect(Scripted([ANSWERS[dspy.ChatAdapter]]).lm)
    assert streamed(cannot_stream, asynchronous) == ("", "It is in Paris")


def test_an_image_is_known_by_its_content_and_is_not_reserved_as_text(provider, tmp_path):
    server = provider("claude", lambda messages: f"Picture {len(server.calls)}")
    lm, path = redraft.connect(server.lm()), tmp_path / "picture.png"

    def describe(**source):
        message = lm15.Message.user([lm15.TextPart("What is it?"), lm15.ImagePart(media_type="image/png", **source)])
        with metering(Budget(max_tokens=10_000)):
            return lm(lm15.Request(model=lm.model, messages=[message], config=lm15.Config(max_tokens=50))).text

    said = []
    for middle in (b"1", b"2"):
        path.write_bytes(b"x" * 100_000 + middle + b"x" * 100_000)
        said += [describe(path=path), describe(data=base64.b64encode(path.read_bytes()).decode())]
    assert said == ["Picture 1", "Picture 1", "Picture 2", "Picture 2"]
