"""The official client against the real server, on loopback."""

import asyncio
import json
import socket
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import dspy
import openai
import pytest
from support.server import Fault
from support.writer import concepts_task, sentence, writer

import redraft
from redraft.server import app
from redraft.server import listen as listening
from redraft.server.chat_completions import ChatReply
from redraft.server.listen import Server, listen, url_of
from redraft.server.service import Service

CONCEPTS = ["anchor", "barrel", "candle", "dragon"]
ASK = {"model": "any", "messages": [{"role": "user", "content": ", ".join(CONCEPTS)}]}


def asking(content):
    return {"model": "any", "messages": [{"role": "user", "content": content}]}


def forgetful(messages):
    return sentence(CONCEPTS[:2]) if messages[-1]["content"].count("\n") == 0 else writer(messages)


@pytest.fixture
def start(serve):
    """Starts a server, and gives a client of it. Its `upstream` is the scripted model's server."""
    running = []

    def start(script=forgetful, task=None, key=None, max_bytes=10_000, max_requests=64, **settings):
        upstream, task = serve(script), task or concepts_task(feedback="checks")
        program = redraft.load(task, redraft.connect("scripted", api_base=upstream.url, cache=False), **settings)
        limits = {"key": key, "max_bytes": max_bytes, "max_requests": max_requests}
        server = Server(app.create_app(Service("concepts/1", task, program), **limits))
        listener = listen("127.0.0.1", 0, has_key=False)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        client = openai.OpenAI(base_url=url_of(listener), api_key=key or "none", max_retries=0, timeout=60)
        client.upstream, client.server, client.thread = upstream, server, thread
        running.append((client, server, thread))
        return client

    yield start
    for client, server, thread in running:
        client.close()
        server.should_exit = True
        thread.join()


def refusal(client, **request):
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(**ASK | request)
    assert set(caught.value.body) == {"message", "type", "param", "code"}
    return caught.value


def fetch(client, path, body=None, **headers):
    request = urllib.request.Request(str(client.base_url).removesuffix("/v1/") + path, body, headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_the_reply_is_the_refined_output_with_the_usage_of_every_call(start):
    client = start()
    earlier = [{"role": "system", "content": "walnut"}]
    reply = client.chat.completions.create(model="any", messages=[*earlier, *ASK["messages"]], temperature=1.5)
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert reply.choices[0].message.content == sentence(CONCEPTS)
    sent = client.upstream.requests
    checked = {"checks_passed": True, "failed_required": []}
    assert reply.redraft == {"stop_reason": "checks_passed", "attempts": 2, "calls": len(sent), **checked}
    assert reply.usage.prompt_tokens == sum(len(turn["content"].split()) for turns in sent for turn in turns)
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    assert (reply.id, reply.trace_id) == (reply._request_id, None)
    assert "walnut" not in str(sent)
    assert [model.id for model in client.models.list()] == [client.models.retrieve(reply.model).id] == [reply.model]
    with pytest.raises(openai.NotFoundError, match="has one model"):
        client.models.retrieve("other")


def test_a_stream_says_what_a_whole_reply_does(start):
    client = start()
    whole = client.chat.completions.create(**ASK)
    with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert (streamed.choices[0].message.content, streamed.usage) == (whole.choices[0].message.content, whole.usage)
    chunks = list(client.chat.completions.create(**ASK, stream=True))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, None, "stop"]
    assert chunks[-1].redraft == whole.redraft


@pytest.mark.parametrize("reply", ["one\n\ndata: [DONE]\n\n中文 \u2028 🙂", Fault(400, "no such thing")])
def test_a_slow_stream_opens_before_its_output_or_its_failure(start, monkeypatch, reply):
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.01)
    opened = threading.Event()
    stream = start(lambda _: opened.wait(60) and reply, rounds=0).chat.completions.create(**ASK, stream=True)
    assert next(stream).choices[0].delta.role == "assistant"
    opened.set()
    if isinstance(reply, Fault):
        with pytest.raises(openai.APIError, match="The model failed"):
            list(stream)
    else:
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == reply


def test_several_inputs_are_a_json_object_and_nothing_else_in_it_is_sent(start):
    task = redraft.Task("note", "Write a note.", ["change", "ticket"], label="gold")
    client = start(lambda _: "Done.", task, rounds=0)
    text = json.dumps({"change": "Retry uploads", "ticket": "APP-7", "gold": "the label"})
    client.chat.completions.create(**asking([{"type": "text", "text": text}]))
    assert "APP-7" in str(client.upstream.requests)
    assert "the label" not in str(client.upstream.requests)
    for text in ("Retry uploads", "[1]", "[" * 5000):
        assert '{"change": "...", "ticket": "..."}' in refusal(client, **asking(text)).body["message"]
    assert "'ticket'" in refusal(client, **asking('{"change": "x"}')).body["message"]
    assert refusal(client, **asking('{"change": "\\ud800", "ticket": "x"}')).status_code == 400


def test_a_typed_output_is_json_or_an_error(start):
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    task = redraft.Task("count", "Count.", ["text"], output=schema)
    client = start(lambda turns: '```json\n{"count": 2}\n```' if "two" in str(turns) else "{}", task, rounds=0)
    assert json.loads(client.chat.completions.create(**asking("two")).choices[0].message.content) == {"count": 2}
    error = refusal(client, **asking("none"))
    assert (error.status_code, error.code) == (502, "invalid_output")


def test_a_wrong_request_is_refused_before_any_call(start):
    client = start()
    for request, status, param in [
        ({"messages": []}, 400, "messages"),
        ({"messages": "hello"}, 400, "messages"),
        ({"messages": [{"role": "system", "content": "Be brief."}]}, 400, "messages"),
        (asking("  "), 400, "messages"),
        (asking(None), 400, "messages"),
        (asking([{"type": "image_url", "image_url": {"url": "data:,"}}]), 400, "messages"),
        ({"n": 2}, 400, "n"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, 400, "tools"),
        (asking("anchor " * 2000), 413, None),
    ]:
        error = refusal(client, **request)
        assert (error.status_code, error.param, error.type) == (status, param, "invalid_request_error"), request
    for body in (b"", b"{", b"[]", b"\xff", b"[" * 5000):
        status, reply = fetch(client, "/v1/chat/completions", body)
        assert (status, reply["error"]["code"]) == (400, "invalid_request")
    assert fetch(client, "/v1/chat/completions")[0] == 405
    with pytest.raises(openai.NotFoundError, match="Use POST /v1/chat/completions"):
        client.embeddings.create(model="any", input="anchor")
    assert not client.upstream.requests


@pytest.mark.parametrize("stream", [False, True])
def test_a_models_failure_has_its_status_and_the_server_goes_on(start, stream):
    faults = {"down": Fault(503), "long": Fault(400, "maximum context length exceeded"), "keyless": Fault(401, "sk-1")}
    client = start(lambda turns: faults.get(turns[-1]["content"].split()[-1], "Fine."), rounds=0)
    errors = [refusal(client.with_options(max_retries=2), **asking(word), stream=stream) for word in faults]
    assert [(error.status_code, error.code) for error in errors] == [
        (502, "model_error"),
        (400, "context_length_exceeded"),
        (500, "internal_error"),
    ]
    assert errors[-1].request_id in errors[-1].message
    assert "sk-1" not in errors[-1].message
    assert sum("keyless" in str(turns) for turns in client.upstream.requests) == 1
    assert client.chat.completions.create(**ASK).choices[0].message.content == "Fine."


@pytest.mark.parametrize("fault", [Fault(503, "pool-7"), Fault(400, "pool-7"), Fault(400, "pool-7: context length")])
def test_the_cause_of_a_failure_goes_to_the_log_and_not_to_the_client(start, caplog, fault):
    error = refusal(start(lambda _: fault, rounds=0))
    assert "pool-7" not in error.response.text
    assert "scripted" not in error.response.text
    assert any(error.request_id in line and "pool-7" in line for line in caplog.messages)


def test_a_providers_rate_limit_is_a_429_that_clients_retry(start):
    client = start(lambda _: Fault(429, "org-7 is over its limit", "0.001"), rounds=0)
    for number in range(12):  # More failures in a row than a job would put up with.
        error = refusal(client, **asking(f"w{number}"))
        assert (error.status_code, error.response.headers["retry-after"]) == (429, "1")
    assert "org-7" not in error.response.text
    each = len(client.upstream.requests) // 12
    client.upstream.script = lambda _: "Fine." if len(client.upstream.requests) > 13 * each else Fault(429)
    assert client.with_options(max_retries=1).chat.completions.create(**ASK).choices[0].message.content == "Fine."


CONVERSATION = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "I am Ada."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Who am I?"},
]


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": ["prompt"]},
        {"inputs": ["question"]},
        {"inputs": ["system", "prompt"]},
        {"inputs": ["prompt"], "columns": {"prompt": "system+prompt"}},
        {"inputs": ["messages"]},
    ],
)
def test_a_conversation_is_read_as_it_was_when_the_task_was_tuned(start, fields):
    task = redraft.Task("chat", "Answer.", **fields)
    client = start(lambda _: "Ada.", task, rounds=0)
    client.chat.completions.create(model="any", messages=CONVERSATION)
    client.responses.create(model="any", input=CONVERSATION)
    (row,) = task.read([{"messages": CONVERSATION}], labelled=False)
    program = redraft.load(task, redraft.connect("scripted", api_base=client.upstream.url, cache=False), rounds=0)
    program(**{name: row[name] for name in fields["inputs"]})
    chat, responses, direct = client.upstream.requests
    assert chat == responses == direct
    assert "I am Ada." in str(chat)


def test_the_responses_api_gives_the_same_output_whole_or_streamed(start):
    client, asked = start(), {"model": "any", "input": ", ".join(CONCEPTS)}
    whole = client.responses.create(**asked, instructions="Be brief.")
    openai.types.responses.Response.model_validate(whole.to_dict())
    with client.responses.stream(**asked) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    assert whole.output_text == streamed.output_text == "".join(deltas) == sentence(CONCEPTS)
    assert whole.usage.total_tokens == client.chat.completions.create(**ASK).usage.total_tokens
    with pytest.raises(openai.BadRequestError, match="stores no conversations"):
        client.responses.create(**asked, previous_response_id=whole.id)


def test_a_responses_stream_that_fails_late_raises(start, monkeypatch):
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.01)
    opened = threading.Event()
    client = start(lambda _: opened.wait(60) and Fault(400), rounds=0)
    stream = client.responses.create(model="any", input="anchor", stream=True)
    opened.set()
    with pytest.raises(openai.APIError, match="The model failed"):
        list(stream)


def test_a_default_dspy_model_and_a_client_with_unused_tools_are_answered(start):
    client = start(lambda _: "Fine.", rounds=0)
    lm = dspy.LM("openai/x", api_base=str(client.base_url), api_key="none", cache=False)
    assert "Fine." in str(lm("anchor"))
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert client.chat.completions.create(**ASK, tools=tools, tool_choice="none").choices[0].message.content == "Fine."


HALF_AN_UPLOAD = b'POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 90\r\n\r\n{"mess'


def stall(client, sent):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)
    connection.sendall(sent)
    return connection


@pytest.mark.parametrize("sent", [b"", HALF_AN_UPLOAD[:20], HALF_AN_UPLOAD])
def test_a_stalled_client_is_dropped_and_one_that_waits_for_a_slow_model_is_not(start, monkeypatch, sent):
    monkeypatch.setattr(listening, "STALL_SECONDS", 0.5)
    arrived, dropped = threading.Event(), threading.Event()
    client = start(lambda _: (arrived.set(), dropped.wait(60), "Fine.")[2], rounds=0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.chat.completions.create, **ASK)
        assert arrived.wait(60)
        with stall(client, sent) as connection:
            assert connection.recv(1) == b""
        dropped.set()
    assert waiting.result().choices


def test_a_client_that_never_reads_its_reply_does_not_block_a_stop(start, monkeypatch):
    monkeypatch.setattr(listening, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(ChatReply, "whole", lambda *_: {"more than the sockets buffer": "x" * 30_000_000})
    client, body = start(lambda _: "Fine.", rounds=0), json.dumps(ASK).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
    with stall(client, head + body) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        client.server.should_exit = True
        client.thread.join(60)
        assert not client.thread.is_alive()


def test_a_stop_waits_for_a_running_request_and_not_for_a_stalled_upload(start, monkeypatch):
    monkeypatch.setattr(listening, "STALL_SECONDS", 3600)
    arrived, dropped = threading.Event(), threading.Event()
    client = start(lambda _: (arrived.set(), dropped.wait(60), "Fine.")[2], rounds=0)
    with stall(client, HALF_AN_UPLOAD) as connection, ThreadPoolExecutor() as pool:
        running = pool.submit(client.chat.completions.create, **ASK)
        assert arrived.wait(60)
        client.server.should_exit = True
        assert connection.recv(1) == b""
        dropped.set()
        client.thread.join(60)
        assert running.result().choices
        assert not client.thread.is_alive()


def test_a_key_guards_all_but_the_health_route(start):
    client = start(key="s3cret")
    stranger = client.with_options(api_key="s3cre")
    assert isinstance(refusal(stranger), openai.AuthenticationError)
    assert fetch(client, "/v1/models")[0] == fetch(client, "/v1/models", Authorization="Bearer é")[0] == 401
    assert fetch(client, "/health") == (200, {"status": "ok"})
    assert not client.upstream.requests
    assert client.chat.completions.create(**ASK, extra_headers={"Origin": "http://localhost"}).choices


def test_with_no_key_a_web_page_is_refused(start):
    assert refusal(start(), extra_headers={"Origin": "http://localhost"}).status_code == 403


def test_requests_run_side_by_side_and_each_gets_its_own_reply(start):
    together = threading.Barrier(5, timeout=60)
    client = start(lambda turns: (together.wait(), turns[-1]["content"].split()[-1])[1], rounds=0)

    async def ask_all():
        async with openai.AsyncOpenAI(base_url=client.base_url, api_key="none") as many:
            return await asyncio.gather(*(many.chat.completions.create(**asking(f"w{n}")) for n in range(5)))

    replies = asyncio.run(ask_all())
    assert [reply.choices[0].message.content for reply in replies] == [f"w{n}" for n in range(5)]
    assert len({reply.id for reply in replies}) == 5
    assert {reply.redraft["calls"] for reply in replies} == {1}


def test_a_full_server_says_so_and_recovers(start):
    arrived, released = threading.Event(), threading.Event()
    client = start(lambda _: (arrived.set(), released.wait(60), "Fine.")[2], max_requests=1, rounds=0)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.chat.completions.create, **ASK)
        assert arrived.wait(60)
        assert isinstance(refusal(client), openai.RateLimitError)
        released.set()
    assert first.result().choices
    assert client.chat.completions.create(**ASK).choices


@pytest.mark.parametrize("stream", [False, True])
def test_the_run_of_a_client_that_left_is_cancelled(start, monkeypatch, stream):
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.01)
    arrived, ended, answer = threading.Event(), threading.Event(), Service.answer

    async def watched(*arguments):
        try:
            return await answer(*arguments)
        finally:
            ended.set()

    monkeypatch.setattr(Service, "answer", watched)
    client = start(lambda turns: (arrived.set(), ended.wait(60), forgetful(turns))[2])

    async def leave():
        async with openai.AsyncOpenAI(base_url=client.base_url, api_key="none") as impatient:
            asked = asyncio.create_task(impatient.chat.completions.create(**ASK, stream=stream))
            await asyncio.to_thread(arrived.wait, 60)
            await (await asked).close() if stream else asked.cancel()

    asyncio.run(leave())
    assert ended.wait(30)
    assert len(client.upstream.requests) == 1


def test_a_reply_names_the_required_checks_that_it_fails(start):
    checks = [{"use": "concept_coverage"}, {"use": "forbidden_words", "words": ["today"], "required": True}]
    client = start(task=concepts_task(feedback="checks", checks=checks))
    assert client.chat.completions.create(**ASK).redraft["failed_required"] == ["forbidden_words"]
