"""One timed job of engine.py. It reads the job from a JSON file, and writes the result over it.

`compile` and `engine` also run on the released commit, so they use only what that had.
"""

import json
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dspy import lm15

import redraft
from redraft.models import local, weights

THREADS = 8
SETTINGS = ("max_tokens", "temperature", "seed", "logprobs", "response_format")

Json = dict[str, Any]


@contextmanager
def timed() -> Iterator[Json]:
    result, started, cpu = {}, time.monotonic(), time.process_time()
    yield result
    result |= {"seconds": time.monotonic() - started, "cpu_seconds": time.process_time() - cpu}


def to_json(request: lm15.Request) -> Json:
    turns = [(message.role, "".join(part.text for part in message.parts)) for message in request.messages]
    return {"system": request.system, "turns": turns, "config": {key: getattr(request.config, key) for key in SETTINGS}}


def from_json(saved: Json) -> lm15.Request:
    messages = tuple(getattr(lm15.Message, role)(text) for role, text in saved["turns"])
    # The released engine must be told where the examples end.
    cache = lm15.CacheConfig(prefix_until_index=len(messages) - 2) if len(messages) > 1 else None
    return lm15.Request("local", messages, system=saved["system"], config=lm15.Config(**saved["config"], cache=cache))


def compile(model: str, max_calls: int) -> Json:
    """The README's first command, from loading the model to the held-out report."""
    lm, requests, progress = redraft.connect(model, cache=False), [], []
    lm.source()  # A download is not timed.
    complete = local.LocalEngine.complete

    def recording(engine: local.LocalEngine, request: lm15.Request) -> lm15.Response:
        requests.append(to_json(request))
        return complete(engine, request)

    local.LocalEngine.complete = recording
    with timed() as result:
        started = time.monotonic()
        compiled = redraft.compile(
            "constrained",
            lm,
            budget=redraft.Budget(max_calls=max_calls),
            rounds=1,
            track=False,
            on_progress=lambda state: progress.append((time.monotonic() - started, state.done, state.total)),
        )
    return result | {"output_tokens": compiled.usage.paid.output_tokens, "requests": requests, "progress": progress}


def sql_drafts(model: str, rows: int) -> Json:
    """The requests for drafts of the task `sql`, whose rows share a few long schemas. No model is run."""
    requests = []

    def recording(engine: local.LocalEngine, request: lm15.Request) -> lm15.Response:
        requests.append(to_json(request))
        message = lm15.Message.assistant("SELECT 1")
        return lm15.Response(id=None, model="local", message=message, finish_reason="stop", usage=lm15.Usage())

    local.LocalEngine.complete = recording
    redraft.evaluate("sql", redraft.connect(model, cache=False), limit=rows, rounds=0, threads=1, track=False)
    return {"requests": requests}


def replay(send: Callable[[lm15.Request], int], requests: list[Json]) -> Json:
    """`send` returns how many tokens were written."""
    send(lm15.Request("local", (lm15.Message.user("Hi"),), config=lm15.Config(max_tokens=1)))  # Loading is not timed.
    with timed() as result, ThreadPoolExecutor(THREADS) as pool:
        written = sum(pool.map(send, map(from_json, requests)))
    return result | {"calls": len(requests), "output_tokens": written}


def engine(model: str, requests: list[Json]) -> Json:
    ours = local.engine_for(model.removeprefix("local:"))
    return replay(lambda request: ours.complete(request).usage.output_tokens, requests)


def server(model: str, requests: list[Json], slots: int, shared: bool) -> Json:
    """llama.cpp's server from the same wheel, over HTTP, with its own choice of slots and its own prompt cache."""
    import xllamacpp

    from redraft.models.llama_server import NO_THINKING, server_params

    path, context = weights.find(model.removeprefix("local:")), local.CONTEXT_TOKENS
    params = server_params(path, slots=slots, context=context, cores=local.cores())
    params.flash_attn_type = xllamacpp.CommonParams().flash_attn_type
    if shared:
        params.kv_unified, params.kv_unified_per_slot, params.n_ctx = True, context, 4 * context
    params.cache_ram_mib = xllamacpp.CommonParams().cache_ram_mib
    # Its default of clearing idle slots would make it read their prefixes again.
    params.cache_idle_slots = False
    theirs = xllamacpp.Server(params)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(request: lm15.Request) -> int:
        body = json.dumps(local.chat_body(request) | NO_THINKING).encode()
        with opener.open(f"{theirs.listening_address}/v1/chat/completions", body) as response:
            return json.load(response)["usage"]["completion_tokens"]

    return replay(send, requests)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    job = json.loads(file.read_text())
    arm = {"compile": compile, "sql": sql_drafts, "engine": engine, "server": server}[job.pop("arm")]
    file.write_text(json.dumps(arm(**job)))
