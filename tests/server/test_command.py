"""`redraft serve` itself, and its traces in a real MLflow store."""

import json
import re
import shlex
import socket

import openai
import pytest
from support.files import ROOT, write_task
from support.served import serve_process
from support.server import Fault
from support.writer import writer

from redraft import RedraftError
from redraft.core.spans import Span
from redraft.jobs.targets import open_target
from redraft.server import trace_queue
from redraft.tracking.traces import Call


def ask(url, text, **options):
    with openai.OpenAI(base_url=url, api_key="none") as client:
        reply = client.chat.completions.create(model="any", messages=[{"role": "user", "content": text}], **options)
        return list(reply)[-1] if options.get("stream") else reply


@pytest.mark.parametrize("key", [None, " "])
def test_another_address_than_loopback_needs_a_key(cli, monkeypatch, key):
    monkeypatch.setenv("REDRAFT_SERVE_KEY", key) if key else monkeypatch.delenv("REDRAFT_SERVE_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    result = cli("serve", write_task(), "--host", "0.0.0.0")
    assert result.status == 2
    assert "Set REDRAFT_SERVE_KEY" in result.err


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", write_task(), "--port", taken.getsockname()[1])
    assert result.status == 2
    assert "already in use" in result.err


@pytest.fixture
def variant():
    opened = open_target(write_task())
    return opened.as_run(opened.program("openai/gpt-4o-mini"))


def call(concepts):
    return Call(Span(name="run"), {"concepts": concepts}, None, "failed")


def test_a_full_queue_drops_traces_with_one_warning(variant, monkeypatch, caplog):
    monkeypatch.setattr(trace_queue, "MOST_WAITING", 2)
    never_started = trace_queue.TraceQueue(variant)
    assert [never_started.put(call("anchor")) for _ in range(4)] == [True, True, False, False]
    assert caplog.text.count("no trace") == 1


@pytest.mark.parametrize("odd", [json.loads("[" * 220 + "]" * 220), json.loads("[" * 300 + "]" * 300), "\ud800"])
def test_an_input_that_json_cannot_carry_costs_only_its_own_trace(variant, odd, caplog):
    never_started = trace_queue.TraceQueue(variant)
    never_started.put(call(odd))
    assert never_started.put(call("anchor"))
    assert [sent.inputs for sent in trace_queue._next_batch(never_started._calls)] == [{"concepts": "anchor"}]
    assert "left out" in caplog.text


def test_an_outage_is_waited_out_and_a_refused_trace_holds_up_no_other(variant, monkeypatch, caplog):
    waits, logged = [], set()

    def log_calls(variant, calls):
        if len(waits) < 3:
            raise RedraftError("MLflow is down.")
        for sent in calls:
            if sent.inputs["concepts"] == "refused":
                raise RedraftError("Too large.")
            logged.add(sent.inputs["concepts"])

    monkeypatch.setattr(trace_queue, "log_calls", log_calls)
    trace_queue._deliver(variant, [call("anchor"), call("refused"), call("barrel")], lambda: waits.append(1))
    assert (len(waits), logged) == (3, {"anchor", "barrel"})
    assert caplog.text.count("MLflow is down") == caplog.text.count("Too large") == 1


@pytest.mark.services
def test_each_request_is_a_trace_under_the_id_in_its_reply(client, serve):
    model = serve(lambda turns: Fault(400) if "zipper" in str(turns) else writer(turns))
    with serve_process(write_task(), *model.flags) as served:
        reply, last_chunk = ask(served.url, "anchor, barrel"), ask(served.url, "candle", stream=True)
        with pytest.raises(openai.InternalServerError) as failed:
            ask(served.url, "zipper")
    assert served.returncode == 0, served.log
    assert "MLflow" not in served.log
    trace = client.get_trace(reply.trace_id)
    root, *spans = sorted(trace.data.spans, key=lambda span: span.start_time_ns)
    assert (root.inputs, root.outputs) == ({"concepts": "anchor, barrel"}, reply.choices[0].message.content)
    assert [span.name for span in spans] == ["draft", "scripted", "critique", "scripted"]
    assert trace.info.token_usage["total_tokens"] == reply.usage.total_tokens
    assert reply.model == f"concepts/{trace.info.tags['variant']}"
    assert client.get_trace(last_chunk.trace_id).info.state == "OK"
    assert client.get_trace(failed.value.request_id).info.state == "ERROR"


@pytest.mark.services
def test_a_dead_tracker_costs_no_reply_and_no_clean_stop(server, monkeypatch):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{dead.getsockname()[1]}")
        with serve_process(write_task(), *server.flags) as served:
            assert all(ask(served.url, word).choices[0].message.content for word in ("anchor", "barrel"))
    assert served.returncode == 0
    assert "can't be reached" in served.log
    assert "Stopped before every trace had reached MLflow" in served.log


@pytest.mark.services
def test_the_docs(cli, client, serve, monkeypatch, capsys):
    commands, asking, rating = re.findall(r"```(?:bash|python)\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)
    (_, *init), (_, _, target, _, port) = map(shlex.split, commands.splitlines())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    assert cli(*init).status == 0
    names = {}
    with serve_process(target, *serve(lambda _: "Uploads are retried (APP-7).").flags) as served:
        exec(asking.replace(f"http://127.0.0.1:{port}/v1", served.url), names)
    exec(rating, names)
    assert capsys.readouterr().out.count("Uploads are retried") == 2
    assert [one.value for one in client.get_trace(names["reply"].trace_id).info.assessments] == [False]
