"""A DSPy engine that runs SmolLM3-3B on many requests at once, for recording. It needs the `train` extra.

The embedded engine is made for a few calls at a time. With dozens in flight and a CPU that has AVX-512 VNNI, this one
is several times as fast. It does not enforce JSON schemas, and its 8-bit weights round less than the embedded Q4_0.
"""

import functools
import queue
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import dspy
import torch
from dspy import lm15
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from lab.network import Cache, Network
from redraft.models.journal import Journal
from redraft.models.llama_server import with_fixed_date
from redraft.models.local import chat_body, cores
from redraft.models.metered import MeteredLM
from redraft.models.slots import shared_length

REPO = "HuggingFaceTB/SmolLM3-3B"
# The search saves calls in its own ways on a local model, and knows one by this prefix.
NAME = "local:SmolLM3-3B-int8"
# llama.cpp's default sampler, which the embedded engine uses.
TOP_K, TOP_P, MIN_P = 40, 0.95, 0.05
TOKENS_PER_PASS = 256
KEPT_PROMPTS, KEPT_PREFIXES = 96, 12


@dataclass
class Call:
    """One request. `prefix` is its instructions and examples, and `prompt` the tokens that follow them."""

    prefix: tuple[int, ...]
    prompt: tuple[int, ...]
    body: dict
    done: Future = field(default_factory=Future)
    written: list[int] = field(default_factory=list)
    # For each written token: its log-probability, and the likeliest tokens with theirs.
    logprobs: list[tuple[float, list[tuple[int, float]]]] = field(default_factory=list)
    cache: Cache | None = None

    @property
    def unread(self) -> tuple[int, ...]:
        return (*self.prompt, *self.written)[self.cache.length :]


class BatchEngine:
    supports_response_schema = False
    supported_params = frozenset({"logprobs"})
    takes_seed = True

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._recent: deque[tuple[tuple[int, ...], Cache]] = deque(maxlen=KEPT_PROMPTS)
        self._prefixes: dict[tuple[int, ...], Cache] = {}  # From the least recently used to the most.
        self._lock, self._network = threading.Lock(), None

    def complete(self, request: lm15.Request) -> lm15.Response:
        body = chat_body(request)
        with self._lock:
            self._load()
            tokens = self._tokens(body["messages"])
            head = shared_length(tokens, self._tokens([*body["messages"][:-1], {"role": "user", "content": "."}]))
        self._waiting.put(call := Call(tokens[:head], tokens[head:], body))
        reason = call.done.result()
        decode = functools.partial(self._tokenizer.decode, clean_up_tokenization_spaces=False)
        logprobs = [
            {
                "token": decode(token),
                "logprob": own,
                "top_logprobs": [{"token": decode(t), "logprob": p} for t, p in top],
            }
            for token, (own, top) in zip(call.written, call.logprobs, strict=True)
        ]
        choice = {
            "message": {"role": "assistant", "content": decode(call.written, skip_special_tokens=True)},
            "finish_reason": reason,
            "logprobs": {"content": logprobs} if body.get("logprobs") else None,
        }
        usage = {"prompt_tokens": len(tokens), "completion_tokens": len(call.written)}
        return lm15.response_from_openai_chat({"choices": [choice], "usage": usage}, model=request.model)

    def _load(self) -> None:
        if self._network is None:
            torch.set_num_threads(cores())
            folder = Path(snapshot_download(REPO, allow_patterns=["*.json", "*.safetensors", "*.jinja"]))
            self._tokenizer, self._network = AutoTokenizer.from_pretrained(folder), Network(folder)
            self._tokenizer.chat_template = with_fixed_date(self._tokenizer.chat_template)
            threading.Thread(target=self._serve, daemon=True).start()

    def _tokens(self, messages: list[dict]) -> tuple[int, ...]:
        options = {"add_generation_prompt": True, "enable_thinking": False}
        return tuple(self._tokenizer.apply_chat_template(messages, return_dict=False, **options))

    @torch.inference_mode()
    def _serve(self) -> None:
        """Admit waiting calls while the pass has room, and give every running call one more token."""
        torch.set_num_threads(cores())
        running: list[Call] = []
        while True:
            try:
                while not running or (self._waiting.qsize() and sum(len(c.unread) for c in running) < TOKENS_PER_PASS):
                    running.append(self._waiting.get())
                    self._admit(running[-1])
                for call, logprobs in zip(
                    running, self._network.read([(call.cache, call.unread) for call in running]), strict=True
                ):
                    self._write(call, logprobs)
            except Exception as error:
                for call in (call for call in running if not call.done.done()):
                    call.done.set_exception(error)
            running = [call for call in running if not call.done.done()]

    def _read_prefix(self, tokens: tuple[int, ...]) -> Cache:
        cache = self._network.new_cache(len(tokens))
        _copy_longest_start(cache, tokens, self._prefixes.items())
        for start in range(cache.length, len(tokens), TOKENS_PER_PASS):
            self._network.read([(cache.rest(start), tokens[start : start + TOKENS_PER_PASS])])
        cache.length = len(tokens)
        return cache

    def _admit(self, call: Call) -> None:
        """Give the call a cache, holding as much of its prompt as a recent call has read."""
        prefix = self._prefixes[call.prefix] = self._prefixes.pop(call.prefix, None) or self._read_prefix(call.prefix)
        if len(self._prefixes) > KEPT_PREFIXES:
            oldest = self._prefixes.pop(next(iter(self._prefixes)))
            # A recent prompt would keep its prefix in memory.
            self._recent = deque((pair for pair in self._recent if pair[1].prefix is not oldest), KEPT_PROMPTS)
        call.cache = self._network.new_cache(len(call.prompt) + call.body["max_tokens"], prefix)
        _copy_longest_start(call.cache, call.prompt[:-1], (pair for pair in self._recent if pair[1].prefix is prefix))

    def _write(self, call: Call, logprobs: torch.Tensor) -> None:
        if not call.written and (call.prompt, call.cache.prefix) not in [(p, old.prefix) for p, old in self._recent]:
            self._recent.append((call.prompt, call.cache))
        top, tokens = logprobs.topk(TOP_K)
        rank = 0
        if temperature := call.body["temperature"]:
            chances = top.softmax(0)
            is_kept = (chances.cumsum(0) - chances < TOP_P) & (chances >= MIN_P * chances[0])
            seed = hash((call.body.get("seed", 0), call.prompt, len(call.written)))
            weights = (top / temperature).softmax(0) * is_kept
            rank = int(torch.multinomial(weights, 1, generator=torch.Generator().manual_seed(seed)))
        shown = call.body.get("top_logprobs", 0)
        call.written.append(int(tokens[rank]))
        call.logprobs.append((float(top[rank]), list(zip(tokens[:shown].tolist(), top[:shown].tolist(), strict=True))))
        if call.written[-1] == self._tokenizer.eos_token_id:
            call.done.set_result("stop")
        elif len(call.written) >= call.body["max_tokens"]:
            call.done.set_result("length")


def _copy_longest_start(cache: Cache, tokens: tuple[int, ...], known: Iterable[tuple[tuple[int, ...], Cache]]) -> None:
    """Fill an empty cache from the known sequence that shares the longest start with the tokens."""
    if shared := [(shared_length(read, tokens), old) for read, old in known]:
        length, old = max(shared, key=lambda pair: pair[0])
        cache.states[..., :length, :], cache.length = old.states[..., :length, :], length


def batched_model(journal: Path) -> MeteredLM:
    """The model, with a journal that lets an interrupted recording resume."""
    lm = dspy.LM("local", engine=BatchEngine(), temperature=0.0, max_tokens=512)
    model = MeteredLM(lm, name=NAME, source=lambda: NAME, journal=Journal(journal), price=(0, 0))
    model.by_name = True
    return model
