"""The one door to a model: every call is deduplicated, capped, journaled and retried here.

This is an LM subclass because DSPy swallows an exception from a callback and wraps one from an engine.
"""

import asyncio
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import dspy
from dspy import lm15
from dspy.clients.call_result import response_text
from dspy.clients.requests import CLIENT_KEYS, build_request
from dspy.utils import exceptions

from redraft.core.errors import ContextOverflowError, InputError, ModelError, RedraftError, UnreachableError
from redraft.core.files import digest
from redraft.core.text import estimate_tokens
from redraft.core.usage import Amount
from redraft.models.journal import Journal, Reply
from redraft.models.meter import Meter, current_meter

TRIES = 5
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
# What a chat template may add around a message, and a server's own limit where we set none.
TOKENS_PER_TURN = 32
LONGEST_REPLY = 16_000

_OVERFLOW = re.compile(r"context (size|length|window)|exceed_context|too many tokens", re.I)
_REFUSALS = (
    exceptions.LMAuthError,
    exceptions.LMBillingError,
    exceptions.LMConfigurationError,
    exceptions.LMUnsupportedModelError,
    exceptions.LMUnsupportedFeatureError,
    ImportError,
)


class MeteredLM(dspy.BaseLM):
    """Wraps a DSPy LM. `source()` tells one server or set of weights from another of the same name.

    For a local model, its first call fetches and checks the weights.
    """

    def __init__(
        self,
        inner: dspy.BaseLM,
        *,
        name: str,
        source: Callable[[], str],
        journal: Journal | None = None,
        price: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(inner.model, engine=self, cache=False, num_retries=0)
        self.kwargs = {key: value for key, value in inner.kwargs.items() if key not in CLIENT_KEYS}
        self.inner = inner.copy(cache=False, num_retries=0, rollout_id=None)
        self.name = name
        self.source = source
        self.journal = journal
        self.price = price
        self.by_name = False
        self._answered = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "MeteredLM":
        # Copies of a program share their model's engine and journal.
        return self

    @property
    def _capability_engine(self) -> dspy.BaseLM:
        # DSPy reads what a model supports from here.
        return self.inner

    @property
    def reasons(self) -> bool:
        """OpenAI's reasoning models take neither a temperature nor a short limit."""
        return "max_completion_tokens" in self.kwargs

    @property
    def api_base(self) -> str | None:
        return self.inner.kwargs.get("api_base") or self.inner.kwargs.get("base_url") or None

    @property
    def served(self) -> bool:
        return bool(self.api_base)

    def complete(self, request: lm15.Request) -> Any:
        return self(request)

    def dump_state(self) -> None:
        """A saved program holds no model, so that it holds no key or endpoint."""

    async def acall(self, prompt: Any = None, **options: Any) -> Any:
        return await asyncio.to_thread(self, prompt, **options)

    def __call__(self, prompt: Any = None, *, rollout_id: Any = None, **options: Any) -> Any:
        request = prompt if isinstance(prompt, lm15.Request) else build_request(self, prompt, options)
        sample = self.kwargs.get("rollout_id") if rollout_id is None else rollout_id
        meter = current_meter() or Meter()
        reply = self._once(request, None if request.config.temperature == 0 else sample, meter)
        meter.need(dspy.settings.get("redraft_step") or "other", self._amount(reply))
        if request is not prompt:
            return [reply.text]
        return lm15.Response(
            id=None,
            model=self.model,
            message=lm15.Message.assistant([lm15.TextPart(reply.text)]),
            finish_reason="length" if reply.cut_off else "stop",
            usage=lm15.Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens),
            logprobs=tuple(_token(*token) for token in reply.logprobs) or None,
        )

    def _once(self, request: lm15.Request, sample: Any, meter: Meter) -> Reply:
        """Threads that ask the same thing share one call."""
        again = ["again"] if dspy.settings.get("redraft_again") else []
        key = digest([self.source(), _essence(request), sample, *again])
        mine: Future[Reply] = Future()
        shared: Future[Reply] = meter.replies.setdefault(key, mine)
        if shared is mine:
            try:
                mine.set_result(self._fetch(key, request, meter))
            except BaseException as error:
                del meter.replies[key]
                mine.set_exception(error)
            meter.trim()
        return shared.result()

    def _fetch(self, key: str, request: lm15.Request, meter: Meter) -> Reply:
        reply, lost = self.journal.look_up(key) if self.journal else (None, 0)
        most = self._worst_case(request)
        meter.reserve(most, lost)
        if reply is not None:
            meter.settle(most, self._amount(reply), paid=False)
            return reply
        try:
            if self.journal and meter.capped:
                self.journal.start(key)
            with meter.gate:
                cluster, request = dspy.settings.get("redraft_cluster"), self._seeded(request, key)
                reply = cluster.send(self, request) if cluster else self.send(request, meter)
            return reply
        finally:
            if self.journal:
                self.journal.end(key, reply, lost)
            meter.settle(most, self._amount(reply) if reply else Amount(calls=1), paid=True)

    def send(self, request: lm15.Request, meter: Meter) -> Reply:
        """Past the journal and the caps: for a cluster's worker, whose caller has seen to both."""
        response = self._with_retries(request, meter)
        text = response_text(response) or ""
        return Reply(
            # Half of a surrogate pair could be neither stored nor sent again.
            text.encode(errors="replace").decode(),
            response.finish_reason == "length",
            response.usage.input_tokens or estimate_tokens("".join(_texts(request))),
            response.usage.output_tokens or estimate_tokens(text),
            [(t.token, {other.token: other.logprob for other in (t, *t.top)}) for t in response.logprobs or ()],
        )

    def _with_retries(self, request: lm15.Request, meter: Meter) -> Any:
        for tries in range(1, TRIES + 1):
            try:
                response = self.inner(request)
                self._answered = True
                return response
            except (exceptions.LMError, ImportError) as error:
                stopped = any(outer.closed for outer in meter.chain)
                if tries == TRIES or stopped or not exceptions.is_retryable_lm_error(error):
                    raise self._explain(error) from None
                wait = getattr(error, "retry_after", None) or FIRST_WAIT * 2 ** (tries - 1)
                time.sleep(min(wait * random.uniform(1, 1.5), LONGEST_WAIT))
        raise AssertionError("the last try returns or raises")

    def _explain(self, error: Exception) -> RedraftError:
        """Only a `ModelError` lets the job go on to other rows."""
        cause = self._cause(error)
        if isinstance(error, exceptions.ContextWindowExceededError) or _OVERFLOW.search(cause):
            return ContextOverflowError(cause)
        if getattr(error, "status", None) == HTTPStatus.NOT_FOUND and not self._answered:
            return InputError(f"{self.name}: {cause}. Check the model's name, and that --api-base ends in /v1.")
        if isinstance(error, _REFUSALS):
            return InputError(f"{self.name} can't be used: {cause}")
        if isinstance(error, exceptions.LMTransportError) and "connect to" in cause and not self._answered:
            return UnreachableError(f"{self.name}: {cause}. Check that the server is running, and its address.")
        return ModelError(f"{self.name}: {cause}")

    def _cause(self, error: Exception) -> str:
        """Errors are stored with their rows, and servers echo keys and addresses."""
        status = getattr(error, "status", None)
        cause = f"{f'HTTP {status}' if status else ''} {getattr(error, 'message', error) or ''}"
        if key := self.inner.kwargs.get("api_key"):
            cause = cause.replace(str(key), "[key]")
        return re.sub(r"https?://\S+|\b[\w.-]+:\d{2,5}\b", "the server", cause).strip()

    def _seeded(self, request: lm15.Request, key: str) -> lm15.Request:
        """Samples repeat from run to run where the engine takes a seed for certain."""
        if request.config.temperature and getattr(self.inner.engine, "takes_seed", False):
            return replace(request, config=replace(request.config, seed=int(key[:7], 16)))
        return request

    def _worst_case(self, request: lm15.Request) -> Amount:
        """No tokenizer makes more than a token of each byte."""
        prompt = sum(len(text.encode()) + TOKENS_PER_TURN for text in _texts(request))
        return self.priced(prompt, request.config.max_tokens or LONGEST_REPLY)

    def _amount(self, reply: Reply) -> Amount:
        return self.priced(reply.input_tokens, reply.output_tokens)

    def priced(self, input_tokens: int, output_tokens: int) -> Amount:
        """One call of this size. `price` is dollars per million input and output tokens."""
        per_input, per_output = self.price or (0.0, 0.0)
        return Amount(1, input_tokens, output_tokens, (input_tokens * per_input + output_tokens * per_output) / 1e6)


def asking_again(again: bool) -> AbstractContextManager[None]:
    """Inside the block, even a greedy request is a call of its own, which shows how far the model repeats itself."""
    block: AbstractContextManager[None] = dspy.context(redraft_again=again)
    return block


def _token(text: str, logprobs: dict[str, float]) -> lm15.TokenLogprob:
    return lm15.TokenLogprob(text, logprobs[text], top=tuple(lm15.TopLogprob(*pair) for pair in logprobs.items()))


def _texts(request: lm15.Request) -> list[str]:
    parts = [part for message in request.messages for part in message.parts]
    return [str(request.system or ""), *(getattr(part, "text", None) or repr(part) for part in parts)]


def _essence(request: lm15.Request) -> list[Any]:
    """What decides the reply, spelled so that a journal outlives a DSPy upgrade."""
    config = request.config
    settings = {name: getattr(config, name) for name in config.__dataclass_fields__ if name != "cache"}
    given = {name: value for name, value in settings.items() if value not in (None, ())}
    return [[message.role for message in request.messages], _texts(request), given, request.tools]
