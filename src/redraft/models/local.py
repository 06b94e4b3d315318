"""llama.cpp in this process: parallel slots that share the prompt prefixes they have read.

llama.cpp caches a prefix only in the slot that read it. On a CPU, reading a critic's examples costs more
than the call itself, so one slot reads each prefix, saves its state, and the others load that.
"""

import atexit
import datetime
import functools
import http.client
import json
import os
import re
import secrets
import shutil
import tempfile
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import xllamacpp
from dspy import lm15
from dspy.clients.lm15_boundary import request_kwargs
from filelock import FileLock, Timeout

from redraft.core.errors import InputError
from redraft.core.files import digest, home
from redraft.models import weights

# More slots, or one context shared by all, were no faster on two cores.
SLOTS = 4
# For each slot. A token costs SmolLM2-1.7B about 200 kB.
CONTEXT_TOKENS = 4096
SAVED_PREFIXES = 24
# The date that a chat template is told.
TODAY = datetime.date(2025, 7, 8)


@dataclass
class _Prefix:
    """`tokens` is its length, known from the first call that follows its reading."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    saved: bool = False
    tokens: int | None = None


class _StateFolder:
    """Holds saved prefixes, which are large. A killed process's folder is known by its free lock, and removed."""

    def __init__(self) -> None:
        with FileLock(home() / "prefixes.lock"):
            for folder in home("prefixes").iterdir():
                with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
            self.path = Path(tempfile.mkdtemp(dir=home("prefixes")))
            self._lock = FileLock(self.path / "lock", thread_local=False)
            self._lock.acquire()


class LocalEngine:
    """A DSPy engine. The model is loaded at the first call, so a run from the journal never loads it."""

    supports_response_schema = True
    supported_params = frozenset({"response_format", "logprobs"})
    takes_seed = True
    shares_prefixes = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._weights: tuple[Path, str] | None = None
        self.slots = _setting("REDRAFT_LOCAL_SLOTS", SLOTS)
        self.prefix_tokens = 0
        self.prefix_tokens_cached = 0
        self._context = _setting("REDRAFT_LOCAL_CONTEXT", CONTEXT_TOKENS)
        self._cores = _setting("REDRAFT_LOCAL_CORES", _default_cores())
        self._server: Any = None
        self._key = secrets.token_hex(16)
        self._changed = threading.Condition()
        self._idle: dict[int, str | None] = dict.fromkeys(range(self.slots))
        self._waiting: Counter[str | None] = Counter()
        self._prefixes: OrderedDict[str, _Prefix] = OrderedDict()

    def fingerprint(self) -> str:
        return self._fetch()[1]

    def complete(self, request: lm15.Request) -> lm15.Response:
        self._start()
        config = request.config
        plain = lm15.Request(model=request.model, messages=request.messages, system=request.system)
        messages = request_kwargs(plain, "chat")["messages"]
        shared_turns = (config.cache.prefix_until_index + 1) if config.cache else 0
        shared = messages[: bool(request.system) + shared_turns]
        body = {"messages": messages, "temperature": config.temperature or 0.0, "max_tokens": config.max_tokens or -1}
        for option in ("seed", "top_p", "top_k", "stop"):
            if (value := getattr(config, option)) not in (None, ()):
                body[option] = value
        if config.response_format:
            body["json_schema"] = config.response_format.get("schema", {"type": "object"})
        if config.logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": config.logprobs}
        name = digest(shared)[:16]
        with self._slot(name) as (slot, held):
            prefix, read_now = self._load_prefix(slot, name, shared, held)
            answer = self._chat({**body, "id_slot": slot})
        self._count(prefix, answer["timings"]["cache_n"], read_now)
        return lm15.response_from_openai_chat(answer, model=request.model)

    def close(self) -> None:
        self._server = None
        shutil.rmtree(self._states.path, ignore_errors=True)

    def _fetch(self) -> tuple[Path, str]:
        with self._changed:
            if self._weights is None:
                path = weights.find(self._name)
                self._weights = path, weights.fingerprint(path)
            return self._weights

    def _start(self) -> None:
        with self._changed:
            if self._server is not None:
                return
            self._states = _StateFolder()
            params = xllamacpp.CommonParams()
            params.model.path = str(self._fetch()[0])
            params.chat_template = _with_fixed_date(weights.chat_template(self._fetch()[0]))
            params.n_parallel = self.slots
            params.n_ctx = self.slots * self._context
            params.kv_unified = False
            params.cpuparams.n_threads = params.cpuparams_batch.n_threads = self._cores
            params.slot_save_path = f"{self._states.path}{os.sep}"
            params.cache_ram_mib = 0
            params.cache_idle_slots = False
            params.warmup = False
            params.verbosity = -1
            # The server also listens on a loopback port, which no other program should use.
            params.api_keys = [self._key]
            params.ui = False
            try:
                self._server = xllamacpp.Server(params)
            except RuntimeError as error:
                raise lm15.ConfigurationError(
                    f"llama.cpp could not load {self._name} ({error}). Check the file, and that memory is free."
                ) from error
            atexit.register(self.close)

    @contextmanager
    def _slot(self, name: str) -> Iterator[tuple[int, bool]]:
        """An idle slot, and whether it holds the prefix already. A slot is left for a call that wants what it holds."""

        def takeable() -> list[int]:
            own = [slot for slot, prefix in self._idle.items() if prefix == name]
            return own or [slot for slot, prefix in self._idle.items() if not self._waiting[prefix]]

        with self._changed:
            self._waiting[name] += 1
            slot = self._changed.wait_for(takeable)[0]
            self._waiting[name] -= 1
            held = self._idle.pop(slot) == name
            self._changed.notify_all()
        holds = None
        try:
            yield slot, held
            holds = name
        finally:
            with self._changed:
                self._idle[slot] = holds
                self._changed.notify_all()

    def _load_prefix(self, slot: int, name: str, shared: list[Any], held: bool) -> tuple[_Prefix, int]:
        """Put the prefix into the slot. Also returns how many of its tokens had to be read for that."""
        with self._changed:
            prefix = self._prefixes.setdefault(name, _Prefix())
            self._prefixes.move_to_end(name)
            if len(self._prefixes) > SAVED_PREFIXES:
                (self._states.path / self._prefixes.popitem(last=False)[0]).unlink(missing_ok=True)
        if held or not shared:
            return prefix, 0
        with prefix.lock:
            if prefix.saved and self._slot_state("restore", slot, name):
                return prefix, 0
            primer = {"messages": [*shared, {"role": "user", "content": "."}], "max_tokens": 1, "id_slot": slot}
            read: int = self._chat(primer)["timings"]["prompt_n"]
            prefix.saved = self._slot_state("save", slot, name)
            return prefix, read

    def _slot_state(self, action: str, slot: int, name: str) -> bool:
        """Only the server's port offers this. A failure costs time and nothing else."""
        connection = http.client.HTTPConnection(urlsplit(self._server.listening_address).netloc)
        try:
            headers = {"Authorization": f"Bearer {self._key}"}
            connection.request("POST", f"/slots/{slot}?action={action}", json.dumps({"filename": name}), headers)
            return connection.getresponse().status == http.client.OK
        except OSError:
            return False
        finally:
            connection.close()

    def _chat(self, body: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = self._server.handle_chat_completions(
            body | {"chat_template_kwargs": {"enable_thinking": False}}
        )
        if "choices" not in answer:
            message = str(answer.get("error", answer).get("message"))
            if "context" in message:
                raise lm15.ContextLengthError(f"{message} Raise REDRAFT_LOCAL_CONTEXT.")
            raise lm15.InvalidRequestError(message)
        return answer

    def _count(self, prefix: _Prefix, cached: int, read_now: int) -> None:
        with self._changed:
            if prefix.tokens is None:
                prefix.tokens = cached
            self.prefix_tokens += prefix.tokens
            self.prefix_tokens_cached += max(0, min(cached, prefix.tokens) - read_now)


def engine_for(name: str) -> LocalEngine:
    """One engine per set of weights, however many roles name it."""
    return _engine(name, weights.version(name))


@functools.cache
def _engine(name: str, version: str) -> LocalEngine:
    return LocalEngine(name)


def _with_fixed_date(template: str) -> str:
    """A template that prints today's date would make another prompt, and other replies, every day."""
    return re.sub(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""", lambda call: repr(TODAY.strftime(call[2])), template)


def _default_cores() -> int:
    # Beyond a few cores, half of them are usually hyperthreads, which slow llama.cpp down.
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return usable if usable <= 4 else usable // 2


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{variable} is {text!r}. Set it to a whole number above 0.")
    return int(text)
