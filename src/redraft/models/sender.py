"""Getting one request answered: fitted to the provider, tried again where that can help, and its failure named."""

import logging
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http import HTTPStatus

import anyio.from_thread
import dspy
import greenback
from dspy import lm15
from dspy.utils.exceptions import LMError, LMTimeoutError, LMTransportError, LMUnsupportedFeatureError

from redraft.core.errors import (
    BadReplyError,
    ContextOverflowError,
    InputError,
    ModelError,
    RedraftError,
    RejectedError,
    UnavailableError,
    UnreachableError,
)
from redraft.core.text import estimate_tokens
from redraft.core.threads import in_portal, off_loop, sleep
from redraft.core.usage import Amount
from redraft.models.dspy_internals import acomplete, complete, part_to_dict, response_text, watching_the_stream
from redraft.models.faults import Fault, classify, message_of, named_wait, was_truncated, why_blocked, why_broken_off
from redraft.models.journal import Reply
from redraft.models.meter import Meter
from redraft.models.providers import Provider, shows_thinking
from redraft.models.requests import prompt_text

logger = logging.getLogger(__name__)

TRIES = 5
# For engines and clusters that can only block. Apart from other blocking work, which may be waiting for a reply.
BLOCKING_CALLS = ThreadPoolExecutor(64, thread_name_prefix="redraft-call")
_NAMES_THE_LIMIT = re.compile(r"max_?(output_?|completion_?|new_?)?tokens", re.I)


class Sender:
    """Sends to one DSPy LM. `waits` are the seconds before the first retry, and the most before any."""

    def __init__(self, lm: dspy.BaseLM, name: str, provider: Provider, waits: tuple[float, float]) -> None:
        self._lm, self._name, self._provider = lm, name, provider
        self._first_wait, self._longest_wait = waits

    def send(self, request: lm15.Request, limit: int | None, meter: Meter, most: Amount) -> Reply:
        """Send a request for which the caller has reserved `most`. `limit` is its output tokens, thinking included."""
        provider, failures, answers_before = self._provider, 0, self._provider.answers
        if (pause := provider.paused_until - time.monotonic()) > 0:
            sleep(pause)
        while True:
            sent, started = provider.fit(_with_limit(request, limit)), time.monotonic()
            try:
                with watching_the_stream() as stream:
                    response = self._call(sent)
                provider.answers += 1
                return self._reply(sent, response, time.monotonic() - started)
            except (LMError, ImportError) as error:
                fault = classify(error)
                if isinstance(error, LMTimeoutError) or "read timed out" in message_of(error):
                    meter.count_timed_out(most)
                # A reply that was partly streamed can't be taken back.
                final = meter.stopped or stream.emitted
                # OpenAI refuses `logprobs` with a 403.
                refused = fault == Fault.REJECTED or getattr(error, "status", None) == HTTPStatus.FORBIDDEN
                if not final and refused and provider.learn_refusal(request, sent, self._cause(error)):
                    continue
                # DSPy falls back to litellm for what its own engine lacks, but not for a request with a cache mark.
                if not final and isinstance(error, LMUnsupportedFeatureError) and sent.config.cache:
                    request = replace(request, config=replace(request.config, cache=None))
                    continue
                if not final and (smaller := _less_room(request, limit, error, fault)):
                    limit = smaller
                    continue
                # While other calls get through, a rate limit is a queue and not a failure.
                failures += not (fault == Fault.RATE_LIMIT and provider.answers > answers_before)
                answers_before = provider.answers
                if final or failures == TRIES or fault not in (Fault.RATE_LIMIT, Fault.PASSING):
                    raise self._explain(error, fault) from None
                self._back_off(error, fault, failures)
                if meter.stopped:
                    raise self._explain(error, fault) from None

    def _call(self, request: lm15.Request) -> lm15.Response:
        lm, hosted = self._lm, self._provider.is_hosted
        awaits = in_portal() and (hosted or lm.async_engine is not None)
        stream = dspy.settings.send_stream
        if stream is not None:
            can_stream = hosted or hasattr(lm.async_engine if awaits else lm.engine, "stream")
            stream = stream if can_stream and (awaits or _is_streaming_thread()) else None
        # The caller reports to DSPy, once for all the tries.
        with dspy.context(callbacks=[], usage_tracker=None, disable_history=True, send_stream=stream):
            if awaits:
                return greenback.await_(acomplete(lm, request))
            return off_loop(complete, lm, request, pool=BLOCKING_CALLS)

    def _back_off(self, error: Exception, fault: Fault, failures: int) -> None:
        """A wait that the provider names, or a rate limit, holds back every call to it and not only this one."""
        provider, named = self._provider, named_wait(error)
        seconds = min(named or self._first_wait * 2 ** max(0, failures - 1), self._longest_wait)
        now = time.monotonic()
        pause = provider.paused_until - now
        if named or fault == Fault.RATE_LIMIT:
            provider.paused_until = max(provider.paused_until, now + seconds)
        # The jitter keeps the threads from all coming back at the same moment.
        sleep(min(max(seconds, pause) + random.uniform(0, min(seconds / 2, 2)), self._longest_wait))

    def _reply(self, sent: lm15.Request, response: lm15.Response, seconds: float) -> Reply:
        text, parts = response_text(response) or "", response.message.parts
        return Reply(
            # Half of a surrogate pair could be neither stored nor sent again.
            text.encode(errors="replace").decode(),
            response.finish_reason == "length",
            response.usage.input_tokens or estimate_tokens(prompt_text(sent)),
            response.usage.output_tokens or estimate_tokens(text),
            [(t.token, {other.token: other.logprob for other in (t, *t.top)}) for t in response.logprobs or ()],
            [part_to_dict(part) for part in parts] if any(part.type not in ("text", "data") for part in parts) else (),
            cost=self._provider.price and self._provider.price_list.cost(sent, response),
            cache_reads=response.usage.cache_read_tokens or 0,
            cache_writes=response.usage.cache_write_tokens or 0,
            seconds=seconds,
            thought=self._provider.is_hosted and shows_thinking(response),
            error=self._error_in(sent, response),
        )

    def _error_in(self, sent: lm15.Request, response: lm15.Response) -> RedraftError | None:
        """The error in a reply that came with a 200. It is returned and not raised, since its tokens are billed."""
        if self._provider.is_hosted and was_truncated(sent, response):
            return self._truncated(response.usage.input_tokens)
        if reason := why_blocked(response):
            return BadReplyError(reason)
        return UnavailableError(f"{self._name}: {reason}") if (reason := why_broken_off(response)) else None

    def _truncated(self, read: int) -> ContextOverflowError:
        message = (
            f"{self._name} read only {read:,} tokens of a longer prompt, and dropped the rest. Raise the server's "
            "context length (for Ollama, set OLLAMA_CONTEXT_LENGTH)."
        )
        if not self._provider.has_truncated:
            self._provider.has_truncated = True
            logger.warning(message)
        return ContextOverflowError(message)

    def _explain(self, error: Exception, fault: Fault) -> RedraftError:
        """Only a `ModelError` or a bad reply lets the job go on to other rows."""
        cause, status = self._cause(error), getattr(error, "status", None) or 0
        has_answered = self._provider.answers > 0
        if fault == Fault.TOO_LONG:
            return ContextOverflowError(cause)
        if fault == Fault.BLOCKED:
            return BadReplyError(f"the provider's filter stopped the reply ({cause})")
        if status == HTTPStatus.NOT_FOUND and not has_answered:
            return InputError(f"{self._name}: {cause}. Check the model's name, and that --api-base ends in /v1.")
        if fault == Fault.UNUSABLE:
            return InputError(f"{self._name} can't be used: {cause}")
        cannot_connect = isinstance(error, LMTransportError) and "connect to" in cause
        if cannot_connect and not has_answered:
            return UnreachableError(f"{self._name}: {cause}. Check that the server is running, and its address.")
        if cannot_connect or fault == Fault.RATE_LIMIT or status > HTTPStatus.INTERNAL_SERVER_ERROR:
            return UnavailableError(f"{self._name}: {cause}")
        return (RejectedError if fault == Fault.REJECTED else ModelError)(f"{self._name}: {cause}")

    def _cause(self, error: Exception) -> str:
        """The error in words. Errors are stored with their rows, and servers echo keys and addresses."""
        status = getattr(error, "status", None)
        cause = f"{f'HTTP {status}' if status else ''} {message_of(error)}"
        if key := self._lm.kwargs.get("api_key"):
            cause = cause.replace(str(key), "[key]")
        return re.sub(r"https?://\S+|(?<!\S)[^\s:]+:\S+@\S+|\b[\w.-]+:\d{2,5}\b", "the server", cause).strip()


def _with_limit(request: lm15.Request, limit: int | None) -> lm15.Request:
    same = limit == request.config.max_tokens
    return request if same else replace(request, config=replace(request.config, max_tokens=limit))


def _less_room(request: lm15.Request, limit: int | None, error: Exception, fault: Fault) -> int | None:
    """A smaller output limit, if the error may come from the room that was added for thinking."""
    asked = request.config.max_tokens or 1024
    too_large = fault == Fault.TOO_LONG or (fault == Fault.REJECTED and _NAMES_THE_LIMIT.search(message_of(error)))
    return max(asked, limit // 2) if too_large and limit and limit > asked else None


def _is_streaming_thread() -> bool:
    """DSPy can send a stream's chunks only from the thread that `streamify` started."""
    try:
        anyio.from_thread.check_cancelled()
    except RuntimeError:
        return False
    return True
