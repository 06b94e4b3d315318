"""The model that programs call. Every call is deduplicated, capped, journaled and counted here.

This is an LM subclass because DSPy swallows an exception from a callback and wraps one from an engine.
"""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import dspy
import greenback
from dspy import lm15
from dspy.utils.callback import with_callbacks

from redraft.core.errors import BadReplyError, ModelError, OutageError, UnavailableError
from redraft.core.files import digest
from redraft.core.spans import record_model_call
from redraft.core.threads import off_loop, sleep, wait
from redraft.core.usage import Amount, Price
from redraft.models import context
from redraft.models.dspy_internals import CLIENT_KEYS, WrappingLM, part_from_dict, prepare, record
from redraft.models.journal import Journal, Reply, home_journal
from redraft.models.meter import Meter
from redraft.models.prompt_cache import with_prefix_marked
from redraft.models.providers import Format, Provider
from redraft.models.requests import key_fields, most_input_tokens
from redraft.models.sender import BLOCKING_CALLS, TRIES, Sender

SAMPLING_TEMPERATURE = 0.7
LOGPROB_ALTERNATIVES = 5
# Seconds before the first retry, and the most before any. Providers count their limits by the minute.
FIRST_WAIT = 0.5
LONGEST_WAIT = 65.0
# The limit of a call that has none, under a cap on tokens or money.
LONGEST_REPLY = 16_000

# A user's LM is wrapped anew wherever it is used, and what was learned of its provider must last.
_PROVIDERS: WeakKeyDictionary[dspy.BaseLM, Provider] = WeakKeyDictionary()


class MeteredLM(WrappingLM):
    """Wraps a DSPy LM. `source()` tells one server or set of weights from another of the same name.

    For a local model, the first call of `source` fetches and checks the weights. Every call uses `journal`, if one
    is given. Without one, a `cacheable` model uses the home folder's journal during a job, and none outside it.
    `prices` are those that the user gave, by model name. They may include the job's other models, such as a judge.
    `price` takes precedence for this model, and is not stored in variants.
    """

    def __init__(
        self,
        inner: dspy.BaseLM,
        *,
        name: str,
        source: Callable[[], str],
        journal: Journal | None = None,
        cacheable: bool = False,
        price: Price | None = None,
        prices: Mapping[str, Price] | None = None,
    ) -> None:
        super().__init__(inner.model, engine=self, cache=False, num_retries=0, callbacks=inner.callbacks)
        self.kwargs = {key: value for key, value in inner.kwargs.items() if key not in CLIENT_KEYS}
        self.history = inner.history
        self.inner = inner.copy(cache=False, num_retries=0, rollout_id=None, callbacks=[])
        self.provider = _PROVIDERS.get(inner) or _PROVIDERS.setdefault(inner, Provider(self.inner))
        self.name = name
        self.source = source
        self.own_journal = journal
        self.cacheable = cacheable or journal is not None
        self.prices = dict(prices or {})
        self._given_price = price or self.prices.get(name)
        self.price = self._given_price or self.provider.price
        self.by_name = False
        self._source: str | None = None

    def __copy__(self) -> "MeteredLM":
        # Python would otherwise copy it as it is pickled, without its key.
        twin: MeteredLM = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "MeteredLM":
        # Copies of a program share their model's engine and journal.
        return self

    @property
    def journal(self) -> Journal | None:
        """The journal that a call made here and now would use."""
        return self.own_journal or (home_journal() if self.cacheable and context.current().in_job else None)

    @property
    def supports_response_schema(self) -> bool:
        """Whether to ask for a schema. It is weakened to what the provider takes as it is sent."""
        return self.provider.best_format > Format.NONE

    @property
    def is_reasoning_model(self) -> bool:
        """Whether the model thinks before it replies."""
        return self.provider.thinks

    @property
    def reasons(self) -> bool:
        """Whether it is one of OpenAI's reasoning models, with reasoning on."""
        return self.provider.is_openai_reasoning_model

    @property
    def is_greedy(self) -> bool:
        """Whether it runs at temperature 0, so that the same request gets much the same reply."""
        return self._temperature == 0 and self.provider.takes("temperature")

    @property
    def api_base(self) -> str | None:
        return self.inner.kwargs.get("api_base") or self.inner.kwargs.get("base_url") or None

    @property
    def served(self) -> bool:
        return bool(self.api_base)

    def options(
        self, sample: int, reply_tokens: int | None, schema: dict[str, Any] | None = None, logprobs: bool = False
    ) -> dict[str, Any]:
        """The `config` for a predictor's call. What the provider refuses is left out later, as the call is sent.

        Sample 0 has the model's own temperature, and the others all differ. `reply_tokens` is the task's limit,
        which yields to one that the user set on this model.
        """
        options: dict[str, Any] = {"rollout_id": sample} if sample else {}
        if self._temperature is not None:
            varies = sample and not self.provider.keeps_default_temperature
            options["temperature"] = SAMPLING_TEMPERATURE if varies else self._temperature
        if limit := self._own_limit or reply_tokens:
            options["max_tokens"] = limit
        if schema is not None and self.supports_response_schema:
            # `Provider.fit` turns strict mode on where the provider and the schema allow it.
            form = {"name": "Output", "schema": schema, "strict": False}
            options["response_format"] = {"type": "json_schema", "json_schema": form}
        if logprobs and not self.reasons and "logprobs" in self.supported_params:
            options |= {"logprobs": True, "top_logprobs": LOGPROB_ALTERNATIVES}
        return options

    def priced(self, input_tokens: int, output_tokens: int) -> Amount:
        """One call of this size."""
        return Amount.of_call(input_tokens, output_tokens, self.price)

    def complete(self, request: lm15.Request) -> Any:
        return self(request)

    def dump_state(self) -> None:
        """A saved program holds no model, so that it holds no key or endpoint."""

    async def acall(self, prompt: Any = None, **options: Any) -> Any:
        return await greenback.with_portal_run_sync(self, prompt, **options)

    @with_callbacks  # type: ignore[untyped-decorator]
    def __call__(self, prompt: Any = None, *, rollout_id: Any = None, **options: Any) -> Any:
        options = {name: value for name, value in options.items() if name != "cache" and name not in CLIENT_KEYS}
        call, run = prepare(self, prompt, options, rollout_id=rollout_id), context.current()
        meter = run.meter or Meter()
        meter.require_price(self.name, self.price)
        answers, cost = [], 0.0
        for index in range(call.n):
            start, started = time.time_ns(), time.monotonic()
            sample = [call.rollout_id, index] if index else call.rollout_id
            key = self._key(call.request, sample)
            reply, paid = self._once(key, call.request, sample, meter)
            amount = self._amount(reply)
            meter.need(run.step, amount)
            meter.add_call(self._warm_cost(reply, amount.cost), reply.seconds, waited=time.monotonic() - started)
            record_model_call(self.name, run.step, call.request, reply.text, amount, start=start, reused=not paid)
            if reply.error:
                raise BadReplyError(str(reply.error))
            # A cut-off reply stays, because the same limit would cut it off again at the highest cost.
            if run.discards is not None and not reply.cut_off:
                run.discards.append(functools.partial(self._discard, key, call.request, sample))
            answers.append((self._response(reply), paid))
            cost += paid * amount.cost
        return record(self, call, answers, cost if self.price else None)

    def send(self, request: lm15.Request, limit: int | None, meter: Meter) -> Reply:
        """Send a request directly. The caller has checked the journal and reserved the cost."""
        sender = Sender(self.inner, self.name, self.provider, (FIRST_WAIT, LONGEST_WAIT))
        return sender.send(request, limit, meter, self._worst_case(request, limit, meter))

    def _once(self, key: str, request: lm15.Request, sample: Any, meter: Meter) -> tuple[Reply, bool]:
        """The reply, and whether this call paid for it. Callers that ask the same thing share one call."""
        while True:
            mine: Future[Reply | ModelError | None] = Future()
            mine.set_running_or_notify_cancel()  # So that a waiter's cancellation stays its own.
            shared = meter.replies.setdefault(key, mine)
            if shared is mine:
                break
            # None means that the caller was cancelled or met a cap of its own, which says nothing of the request.
            if isinstance(outcome := wait(shared), ModelError):
                raise outcome
            if outcome is not None:
                return outcome, False
        try:
            reply, paid = self._fetch(key, request, sample, meter)
        except BaseException as error:
            del meter.replies[key]
            mine.set_result(error if isinstance(error, ModelError) else None)
            raise
        mine.set_result(reply)
        meter.trim()
        return reply, paid

    def _fetch(self, key: str, request: lm15.Request, sample: Any, meter: Meter) -> tuple[Reply, bool]:
        breaker = meter.breakers[self.name]
        request = with_prefix_marked(request) if self.provider.needs_cache_mark else request
        reply, lost = self._journaled(key, request, sample)
        limit = self._limit(request, meter)
        if reply is not None:
            most = self._worst_case(request, limit, meter)
            meter.reserve(most, lost)
            meter.settle(most, self._amount(reply), paid=False, journaled_at=reply.journaled_at)
            breaker.replayed()
            return reply, False
        try:
            reply = self._pay(key, request, limit, lost, meter)
            # Part of a streamed reply has been shown already, so that one is not tried again here.
            for failures in range(0 if dspy.settings.send_stream else TRIES - 1):
                if not isinstance(reply.error, UnavailableError):
                    break
                sleep(FIRST_WAIT * 2**failures)
                reply = self._pay(key, request, limit, 0, meter)
            # A model that nobody knew to think has used up its limit on that.
            if reply.cut_off and (roomier := self._limit(request, meter)) != limit:
                reply = self._pay(key, request, roomier, 0, meter)
            if isinstance(reply.error, ModelError):
                raise reply.error
        except ModelError as error:
            if breaker.trips_on(key, error, meter.threads):
                raise OutageError(f"every call is failing, so the job stops here. The last error: {error}") from None
            raise
        breaker.answered()
        return reply, True

    def _pay(self, key: str, request: lm15.Request, limit: int | None, lost: int, meter: Meter) -> Reply:
        most, journal, reply, spent = self._worst_case(request, limit, meter), self.journal, None, Amount()
        meter.reserve(most, lost)
        try:
            with meter.gate:
                if journal and meter.capped:
                    journal.start(key)
                cluster, request, spent = context.current().cluster, self._seeded(request, key), Amount(calls=1)
                if cluster:
                    reply = off_loop(cluster.send, self, request, limit, pool=BLOCKING_CALLS)
                else:
                    reply = self.send(request, limit, meter)
            # As with any retry, a reply that an outage ended is not counted as a call. Its tokens are billed.
            spent = self._amount(reply)._replace(calls=int(not isinstance(reply.error, UnavailableError)))
            self.provider.has_thought |= reply.thought
            return reply
        finally:
            try:
                if journal:
                    starved = reply and reply.cut_off and limit != self._limit(request, meter)
                    journal.end(key, None if reply is None or reply.error or starved else reply, lost)
            finally:
                meter.settle(most, spent, paid=True)

    def _key(self, request: lm15.Request, sample: Any) -> str:
        self._source = self._source or off_loop(self.source)
        again = ["again"] if context.current().again else []
        return digest([self._source, key_fields(request), None if request.config.temperature == 0 else sample, *again])

    def _journaled(self, key: str, request: lm15.Request, sample: Any) -> tuple[Reply | None, int]:
        if not (journal := self.journal):
            return None, 0
        reply, lost = journal.look_up(key)
        for earlier in self._earlier_keys(request, sample):
            reply = reply or journal.look_up(earlier)[0]
        asked = request.config.max_tokens or 0
        if reply and reply.cut_off and reply.output_tokens <= asked and self._gets_room(asked, reply):
            journal.forget(key)
            return None, lost
        return reply, lost

    def _discard(self, key: str, request: lm15.Request, sample: Any) -> None:
        """Remove an unreadable reply from the journal: when the job ends, or at once outside a job."""
        if journal := self.journal:
            forget = journal.forget_after_job if context.current().in_job else journal.forget
            for stored in (key, *self._earlier_keys(request, sample)):
                forget(stored)

    def _gets_room(self, asked: int, cut_off: Reply) -> bool:
        """Whether a reply that was cut off with no room for thinking would now have some."""
        starved = cut_off.is_empty or cut_off.text.lstrip().startswith("<think>")
        return asked != self._own_limit and (self.provider.thinks or (self.provider.is_hosted and starved))

    def _earlier_keys(self, request: lm15.Request, sample: Any) -> list[str]:
        """The keys under which earlier releases journaled this request, where they differ from today's."""
        config, changes = request.config, dict[str, Any]()
        if self.reasons:
            changes["max_tokens"] = self.kwargs.get("max_completion_tokens")
        elif config.temperature is None:
            changes["temperature"] = SAMPLING_TEMPERATURE if sample else 0.0
        if config.response_format and not self.inner.supports_response_schema:
            changes["response_format"] = None
        earlier = [changes] if changes else []
        if self.by_name and not self.reasons and (default := self.kwargs.get("max_completion_tokens")):
            # gpt-5.1 and later were sent no temperature, no logprobs and no default limit.
            limit = None if config.max_tokens == default else config.max_tokens
            earlier.append({"temperature": None, "logprobs": None, "max_tokens": limit})
        return [self._key(replace(request, config=replace(config, **changed)), sample) for changed in earlier]

    @property
    def _temperature(self) -> float | None:
        """Unset stays unset for a hosted model, which then samples. A custom engine has no known default."""
        own: float | None = self.kwargs.get("temperature")
        return None if self.reasons else own if self.provider.is_hosted else own or 0.0

    @property
    def _own_limit(self) -> int | None:
        """The `max_tokens` on a user's own LM. It is sent as it is, with no room added."""
        settings = self.inner.kwargs
        return None if self.by_name else settings.get("max_tokens") or settings.get("max_completion_tokens")

    def _limit(self, request: lm15.Request, meter: Meter) -> int | None:
        """The output limit to send. Under a cap there is always one, since what is reserved must hold."""
        asked: int | None = request.config.max_tokens
        if asked is None:
            return min(LONGEST_REPLY, self.provider.limit(LONGEST_REPLY)) if meter.caps_tokens else None
        needs_no_room = asked == self._own_limit or self.provider.added_thinking_tokens(request)
        return max(self.provider.smallest_limit, asked if needs_no_room else self.provider.limit(asked))

    def _seeded(self, request: lm15.Request, key: str) -> lm15.Request:
        """Samples repeat from run to run where the engine takes a seed for certain."""
        if request.config.temperature and getattr(self.inner.engine, "takes_seed", False):
            return replace(request, config=replace(request.config, seed=int(key[:7], 16)))
        return request

    def _worst_case(self, request: lm15.Request, limit: int | None, meter: Meter) -> Amount:
        """The most that the call can use, with the output limit that goes on the wire."""
        if not meter.caps_tokens:
            return Amount(calls=1)
        tokens = most_input_tokens(request), (limit or LONGEST_REPLY) + self.provider.added_thinking_tokens(request)
        if meter.caps_cost and self.provider.price and not self._given_price:
            return Amount(1, *tokens, self.provider.price_list.highest_cost(request, *tokens))
        cost = max(self._at_own_price(lm15.Usage(*tokens, cache_write_tokens=written)) for written in (0, tokens[0]))
        return Amount(1, *tokens, cost)

    def _amount(self, reply: Reply) -> Amount:
        """What the call used. A price that the user gave takes precedence over the cost at list price."""
        cost = self._at_own_price(_usage(reply)) if reply.cost is None or self._given_price else reply.cost
        return Amount(1, reply.input_tokens, reply.output_tokens, cost)

    def _warm_cost(self, reply: Reply, cost: float) -> float | None:
        """What the call costs once the prefix that it wrote to the provider's cache is there to be read."""
        if not (cost and reply.cache_writes and self.provider.needs_cache_mark):
            return cost if self.price else None
        warm = reply._replace(cache_reads=reply.cache_reads + reply.cache_writes, cache_writes=0)
        # Scaling the actual cost keeps the rates of its service tier and its prompt length.
        return cost * self._at_own_price(_usage(warm)) / (self._at_own_price(_usage(reply)) or cost)

    def _at_own_price(self, usage: lm15.Usage) -> float:
        return self.provider.price_list.cost_at(self.price, usage, self.kwargs.get("prompt_cache"))

    def _response(self, reply: Reply) -> lm15.Response:
        parts = [part_from_dict(part) for part in reply.parts] or [lm15.TextPart(reply.text)]
        calls_a_tool = any(part.type == "tool_call" for part in parts)
        return lm15.Response(
            id=None,
            model=self.model,
            message=lm15.Message.assistant(parts),
            finish_reason="length" if reply.cut_off else "tool_call" if calls_a_tool else "stop",
            usage=lm15.Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens),
            logprobs=tuple(_token(*token) for token in reply.logprobs) or None,
        )


@contextmanager
def calling_as(step: str, *, examples_vary: bool = False) -> Iterator[None]:
    """Count the block's calls under `step`. If the block can't read a reply, that reply is not replayed later."""
    discards: list[Callable[[], None]] = []
    with context.using(step=step, discards=discards, examples_vary=examples_vary):
        try:
            yield
        except (BadReplyError, dspy.AdapterParseError) as error:
            # DSPy's own adapters ask again in another format, so the last reply is not the only unreadable one.
            for discard in discards[-1:] if isinstance(error, BadReplyError) else discards:
                discard()
            raise


def _usage(reply: Reply) -> lm15.Usage:
    cached = {"cache_read_tokens": reply.cache_reads, "cache_write_tokens": reply.cache_writes}
    return lm15.Usage(reply.input_tokens, reply.output_tokens, **cached)


def _token(text: str, logprobs: dict[str, float]) -> lm15.TokenLogprob:
    return lm15.TokenLogprob(text, logprobs[text], top=tuple(lm15.TopLogprob(*pair) for pair in logprobs.items()))
