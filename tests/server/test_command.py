"""`redraft serve` itself, and its traces in a real MLflow store."""

import json
import re
import shlex
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from support.files import ROOT, write_task
from support.served import serve_process
from support.server import Fault
from support.writer import writer

from redraft.core.spans import Span
from redraft.jobs.targets import open_target
from redraft.server import trace_queue
from redraft.tracking.traces import TraceRecord, log_traces, new_trace_id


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


def put(queue, concepts):
    """Returns the trace's id if it was saved."""
    trace_id = new_trace_id()
    return trace_id if queue.put(trace_id, Span(name="run"), {"concepts": concepts}, None, "failed") else None


def test_every_trace_with_an_id_is_uploaded_however_far_behind_the_sender_is(cli, client, variant):
    never_started = trace_queue.TraceQueue(variant)
    odd = [json.loads("[" * 220 + "]" * 220), json.loads("[" * 300 + "]" * 300), "\ud800", "a\0b", "中文", 10**30]
    saved = {trace_id: given for given in [*odd, *range(40)] if (trace_id := put(never_started, given))}
    assert len(saved) >= 43
    assert cli("upload", "--json").json == {"run_ids": [], "traces": len(saved)}
    assert {trace_id: client.get_trace(trace_id).data.spans[0].inputs["concepts"] for trace_id in saved} == saved
    assert cli("upload", "--json").json["traces"] == 0


def test_a_trace_that_cannot_be_saved_gets_no_id(variant, home, caplog):
    never_started = trace_queue.TraceQueue(variant)
    shutil.rmtree(home / "pending")
    assert put(never_started, "anchor") is None
    assert "without a trace" in caplog.text


def test_a_refused_or_damaged_trace_is_kept_and_holds_up_no_other(cli, client, variant, home):
    never_started = trace_queue.TraceQueue(variant)
    *_, good = (put(never_started, word) for word in ("anchor", "barrel", "candle"))
    damaged, refused, _ = sorted(home.glob("pending/traces/*/*.json"))
    damaged.write_text("{")
    log_traces(client, "0", [TraceRecord.model_validate_json(refused.read_bytes())])  # Its id is now taken.
    result = cli("upload")
    assert (result.status, "1 trace" in result.err) == (1, True)
    assert sorted(home.glob("pending/traces/*/*.json")) == [damaged, refused]
    assert client.get_trace(good).info.state == "ERROR"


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
def test_traces_outlive_a_stop_while_the_tracker_is_down(cli, client, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{dead.getsockname()[1]}")
        with serve_process(write_task(), *server.flags) as served:
            replies = [ask(served.url, word) for word in ("anchor", "barrel")]
    assert served.returncode == 0
    assert "can't be reached" in served.log
    assert "Kept 2 traces" in served.log
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert "Uploaded 2 traces" in cli("upload").out
    for reply in replies:
        assert client.get_trace(reply.trace_id).data.spans[0].outputs == reply.choices[0].message.content


@pytest.mark.services
def test_a_restart_sends_the_traces_that_were_kept(client, server, variant):
    kept = put(trace_queue.TraceQueue(variant), "anchor")
    with serve_process(write_task(), *server.flags) as served:
        ask(served.url, "barrel")
    assert client.get_trace(kept).data.spans[0].inputs == {"concepts": "anchor"}


def workers_of(served):
    family = [first := psutil.Process(served.pid), *first.children()]
    return [one for one in family if any(held.status == psutil.CONN_LISTEN for held in one.net_connections())]


@pytest.mark.services
def test_each_worker_answers_and_a_stop_loses_no_reply_or_trace(client, serve):
    arrived, release = threading.Semaphore(0), threading.Event()

    def held(turns):
        arrived.release()
        release.wait(60)
        return writer(turns)

    flags = [*serve(held).flags, "--workers", 2]
    with ThreadPoolExecutor() as pool, serve_process(write_task(), *flags) as served:
        workers, replies = workers_of(served), []
        for paused, word in zip(workers, ("anchor", "barrel"), strict=True):
            paused.suspend()  # So that the other one takes this request.
            replies.append(pool.submit(ask, served.url, word))
            has_arrived = arrived.acquire(timeout=60)
            paused.resume()
            assert has_arrived
        served.terminate()
        release.set()
        replies = [reply.result() for reply in replies]
        served.wait(120)
    assert (served.returncode, any(worker.is_running() for worker in workers)) == (0, False), served.log
    for reply in replies:
        assert client.get_trace(reply.trace_id).data.spans[0].outputs == reply.choices[0].message.content


@pytest.mark.services
@pytest.mark.parametrize(("killed", "status"), [(0, -9), (1, 1)])
def test_when_one_worker_is_killed_the_others_stop(server, killed, status):
    with serve_process(write_task(), *server.flags, "--workers", 2, "--no-track") as served:
        workers_of(served)[killed].kill()
        log = served.stderr.read()  # It ends only once every process has closed it.
        served.wait(60)
    assert (served.returncode, "a worker ended with status -9" in log) == (status, bool(killed))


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
