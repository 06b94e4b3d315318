"""The embedded engine: a DSPy engine that runs a model with llama.cpp, several calls at a time."""

import functools
import json
import os
import threading
from pathlib import Path

from dspy import lm15

from redraft.core.errors import InputError
from redraft.models import weights
from redraft.models.dspy_internals import request_kwargs
from redraft.models.llama_server import Json, LlamaServer, Tokens, server_params
from redraft.models.slots import PromptCache, Slots, shared_length

MOST_SLOTS = 8
# For one call.
CONTEXT_TOKENS = 4096
# For all slots' KV caches. That is 8 slots of SmolLM3-3B, or 4 of SmolLM2-1.7B.
CACHE_BYTES = 3 * 2**30


class LocalEngine:
    """A DSPy engine. The model is loaded at the first call, so a run from the journal never loads it.

    `prefix_tokens` counts the instructions and examples in all calls, and `prefix_tokens_cached` those not read again.
    """

    supports_response_schema = True
    supported_params = frozenset({"response_format", "logprobs"})
    takes_seed = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._weights: tuple[Path, str] | None = None
        self.slots = _setting("REDRAFT_LOCAL_SLOTS", MOST_SLOTS)
        self.prefix_tokens = 0
        self.prefix_tokens_cached = 0
        self._context = _setting("REDRAFT_LOCAL_CONTEXT", CONTEXT_TOKENS)
        self._cores = cores()
        self._server: LlamaServer | None = None
        self._lock = threading.RLock()

    def fingerprint(self) -> str:
        return self._fetch()[1]

    def complete(self, request: lm15.Request) -> lm15.Response:
        server, body = self._start(), chat_body(request)
        messages = body["messages"]
        prompt = server.tokenize(messages)
        head = shared_length(prompt, self._without_input(json.dumps([*messages[:-1], messages[-1] | {"content": "."}])))
        with self._slots.take(prompt) as slot:
            first_reading = self._prompts.prepare(slot, messages, prompt, head)
            answer = server.chat(body | {"id_slot": slot.id})
        with self._lock:
            self.prefix_tokens += head
            self.prefix_tokens_cached += min(head, (first_reading or answer["timings"])["cache_n"])
        return lm15.response_from_openai_chat(answer, model=request.model)

    def close(self) -> None:
        """Free the model's memory. A later call loads it again, with the context and slots that are set by then."""
        with self._lock:
            if self._server is not None:
                self._server.close()
                self._server = None

    def _fetch(self) -> tuple[Path, str]:
        with self._lock:
            if self._weights is None:
                path = weights.find(self._name)
                self._weights = path, weights.fingerprint(path)
            return self._weights

    def _start(self) -> LlamaServer:
        with self._lock:
            if self._server is None:
                path = self._fetch()[0]
                self._context = _setting("REDRAFT_LOCAL_CONTEXT", CONTEXT_TOKENS)
                self.slots = _setting("REDRAFT_LOCAL_SLOTS", slots_for(path, self._context))
                params = server_params(path, slots=self.slots, context=self._context, cores=self._cores)
                server = LlamaServer(self._name, params)

                @functools.lru_cache
                def tokenize(messages: str) -> Tokens:
                    return server.tokenize(json.loads(messages))

                self._without_input = tokenize
                self._slots = Slots(self.slots)
                self._prompts = PromptCache(server)
                self._server = server
            return self._server


def chat_body(request: lm15.Request) -> Json:
    """The request as llama.cpp's chat-completions route takes it."""
    config = request.config
    plain = lm15.Request(model=request.model, messages=request.messages, system=request.system)
    messages = request_kwargs(plain, "chat")["messages"]
    body = {"messages": messages, "temperature": config.temperature or 0.0, "max_tokens": config.max_tokens or -1}
    for option in ("seed", "top_p", "top_k", "stop"):
        if (value := getattr(config, option)) not in (None, ()):
            body[option] = value
    if config.response_format:
        body["json_schema"] = config.response_format.get("schema", {"type": "object"})
    if config.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": config.logprobs}
    return body


def engine_for(name: str) -> LocalEngine:
    """One engine per set of weights, however many roles name it."""
    return _engine(name, weights.version(name))


@functools.cache
def _engine(name: str, version: str) -> LocalEngine:
    return LocalEngine(name)


def slots_for(path: Path, context: int) -> int:
    """As many as the memory for them allows."""
    return max(1, min(MOST_SLOTS, CACHE_BYTES // max(1, context * weights.header(path).bytes_per_token)))


def cores() -> int:
    """How many cores the engine uses."""
    # Beyond a few cores, half of them are usually hyperthreads, which slow llama.cpp down.
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _setting("REDRAFT_LOCAL_CORES", usable if usable <= 4 else usable // 2)


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{variable} is {text!r}. Set it to a whole number above 0.")
    return int(text)
