"""Everything that redraft takes from DSPy beyond its public API.

tests/models/test_dspy_internals.py fails when any of it changes.
"""

import copy
import importlib
import sys
import traceback
from typing import Any

import dspy
from dspy import lm15
from dspy.adapters.base import prompt_to_openai_messages, user_message
from dspy.clients import execution
from dspy.clients.backend_selection import CLIENT_KEYS, resolve
from dspy.clients.call_context import adapter_fallback_scope as watching_the_stream
from dspy.clients.call_result import CallResult, combine, response_text
from dspy.clients.costs import estimate_cost
from dspy.clients.errors import error_boundary
from dspy.clients.execution import PreparedCall, finalize, prepare
from dspy.clients.lm15_boundary import request_kwargs
from dspy.clients.model_metadata import model_info
from dspy.clients.requests import build_request, close_object_schemas
from dspy.predict.parameter import Parameter
from dspy.streaming.messages import sync_send_to_stream
from dspy.streaming.streaming_listener import find_predictor_for_stream_listeners
from dspy.utils.exceptions import LMError

__all__ = [
    "CLIENT_KEYS",
    "MeteredUsage",
    "Parameter",
    "WrappingLM",
    "acomplete",
    "added_thinking_tokens",
    "build_request",
    "close_object_schemas",
    "complete",
    "error_body",
    "estimate_cost",
    "is_matching_listeners",
    "model_info",
    "part_from_dict",
    "part_to_dict",
    "prepare",
    "prompt_to_openai_messages",
    "record",
    "request_kwargs",
    "response_text",
    "route",
    "sync_send_to_stream",
    "user_message",
    "watching_the_stream",
]

# Only this corner of DSPy ships types. After an import statement, mypy would take the rest of `dspy` to be empty.
_serde = importlib.import_module("dspy._vendor.lm15.serde")
part_from_dict, part_to_dict = _serde.part_from_dict, _serde.part_to_dict
_anthropic = importlib.import_module("dspy._vendor.lm15.providers.anthropic")


class WrappingLM(dspy.BaseLM):
    """An LM that stands in front of `inner`, and leaves to it what only it can know."""

    inner: dspy.BaseLM

    @property
    def _capability_engine(self) -> dspy.BaseLM:
        return self.inner

    def _build_adapter_request(self, prompt: Any, options: dict[str, Any] | None) -> lm15.Request:
        # Options such as Claude's `thinking` are read by the provider's own rules.
        inner = copy.copy(self.inner)
        inner.kwargs = {key: value for key, value in inner.kwargs.items() if key in CLIENT_KEYS} | self.kwargs
        return build_request(inner, prompt, options)


class MeteredUsage(dict[str, Any]):
    """The usage of a call that is on a meter already."""


def route(lm: dspy.BaseLM) -> Any:
    """The `provider` and `model` that DSPy's own HTTP engine takes this LM for, or None if it knows no such route."""
    try:
        return resolve(lm)
    except (lm15.LM15Error, LMError):
        return None


def added_thinking_tokens(request: lm15.Request) -> int:
    """The thinking budget that DSPy adds to `max_tokens` as it writes a request to Claude 4.5 or earlier."""
    if _anthropic.anthropic_adaptive_class(request.model):
        return 0
    return _anthropic._reasoning_thinking_budget(request) or 0


def complete(lm: dspy.BaseLM, request: lm15.Request) -> lm15.Response:
    """Send a request that was validated before, once.

    Unlike `lm(request)`, this does not price the call, which takes DSPy 10 ms for a model that it does not know.
    """
    if type(lm).__call__ is not dspy.BaseLM.__call__:
        return lm(request)
    call, attempt = PreparedCall(request, None, {}, False, None, 1, False), execution._Attempt()
    engine, provider = execution._engine(lm, call, False)
    with error_boundary(lm.model, provider=provider, unexpected=True):
        execution._attempt(lm, call, engine, provider, attempt, [])
    return attempt.result.responses[0]


async def acomplete(lm: dspy.BaseLM, request: lm15.Request) -> lm15.Response:
    """The asynchronous form of `complete`."""
    if type(lm).acall is not dspy.BaseLM.acall:
        return await lm.acall(request)
    call, attempt = PreparedCall(request, None, {}, False, None, 1, True), execution._Attempt()
    engine, provider = execution._engine(lm, call, True)
    with error_boundary(lm.model, provider=provider, unexpected=True):
        await execution._aattempt(lm, call, engine, provider, attempt, [])
    return attempt.result.responses[0]


def record(lm: dspy.BaseLM, call: PreparedCall, answers: list[tuple[lm15.Response, bool]], cost: float | None) -> Any:
    """Enter a call in DSPy's history and usage, and return what an LM call returns.

    `answers` are the responses, each with whether it was paid for. As with DSPy's own cache, a free one has no usage.
    """
    results = []
    for response, paid in answers:
        results.append(CallResult.native(response, logprobs=call.request.config.logprobs is not None))
        if not paid:
            results[-1].usage = {}
    result = results[0] if len(results) == 1 else combine(results, model_type=lm.model_type)
    result.usage = MeteredUsage(result.usage)
    result.cost, result.cache_hit = cost, not any(paid for _, paid in answers)
    return finalize(lm, call, result)


def is_matching_listeners() -> bool:
    """Whether the caller is `dspy.streamify`, looking for each listener's predictor. DSPy has no hook for that."""
    wanted = find_predictor_for_stream_listeners.__code__
    return any(frame.f_code is wanted for frame, _ in traceback.walk_stack(sys._getframe()))


def error_body(error: BaseException) -> str:
    """The HTTP body behind a provider's error. DSPy keeps only its message, but the frame that raised it has all."""
    frames = [frame for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__)]
    found = frames[-1].f_locals if frames else {}
    body = found.get("body") or getattr(found.get("resp"), "body", None)
    return body.decode(errors="replace") if isinstance(body, bytes) else ""
