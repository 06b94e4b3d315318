"""Telling what went wrong at a provider, from its error or from a reply that only looks like one."""

import json
import re
from enum import Enum, auto
from http import HTTPStatus

import regex
from dspy import lm15
from dspy.utils import exceptions

from redraft.models.dspy_internals import error_body
from redraft.models.requests import prompt_text

# No server cuts a prompt to a context of fewer tokens than this.
SMALLEST_CONTEXT = 1_000

_TOO_LONG = re.compile(r"context (size|length|window|limit)|exceed_context|too many (input )?tokens|is too long", re.I)
_NO_CREDIT = re.compile(r"credit balance|insufficient[ _](balance|credit|funds|quota)|API usage limits", re.I)
_THROTTLED = re.compile(r"throttl|rate.?limit|too many tokens,? please wait|too many requests", re.I)
_NAMED_WAIT = re.compile(r'(?:"retryDelay":\s*"|(?:retry|try again) in )(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?)(ms|s)', re.I)
_FLAGGED = re.compile(r"flagged|moderation|content.(policy|filter)|prompt injection", re.I)
# The runs of text that a tokenizer splits but never joins. Unlike `re`, `regex` counts vowel signs as part of a word.
_PIECE = regex.compile(r"[^\w\s]?[^\W\d]+(?:'[a-z]+)?|\d{1,3}|[^\w\s]+")
_UNUSABLE = (
    exceptions.LMAuthError,
    exceptions.LMConfigurationError,
    exceptions.LMUnsupportedModelError,
    exceptions.LMUnsupportedFeatureError,
    ImportError,
)
# Finish reasons of a reply that a filter ended, and of one that a failure at the provider ended.
_FILTERED = ("content_filter", "other")
_BROKEN_OFF = ("error", "abort", "failed", "cancelled", "insufficient_system_resource", "network_error", "server_error")


class Fault(Enum):
    RATE_LIMIT = auto()
    # The server is down, overloaded or too slow.
    PASSING = auto()
    TOO_LONG = auto()
    # The provider's filter stopped the prompt or the reply.
    BLOCKED = auto()
    # The key, the credit or the model's name is at fault, so every call would fail.
    UNUSABLE = auto()
    # The provider won't take this request.
    REJECTED = auto()


def classify(error: Exception) -> Fault:
    """Classify by status, then type, then text. DSPy's types take any text with "token" and "limit" for an overflow."""
    status, text = getattr(error, "status", None) or 0, message_of(error)
    # OpenRouter answers 402 with Retry-After while the calls in flight hold all of the credit.
    if status == HTTPStatus.PAYMENT_REQUIRED and getattr(error, "retry_after", None) is not None:
        return Fault.RATE_LIMIT
    if status == HTTPStatus.PAYMENT_REQUIRED or isinstance(error, exceptions.LMBillingError):
        return Fault.UNUSABLE
    # Groq and OpenAI report a request that is larger than a whole minute's quota as a rate limit. Waiting can't help.
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or "request too large" in text.lower():
        return Fault.TOO_LONG
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return Fault.RATE_LIMIT
    if status == HTTPStatus.FORBIDDEN and _FLAGGED.search(text):
        return Fault.BLOCKED
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or isinstance(error, _UNUSABLE):
        return Fault.UNUSABLE
    if status > HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT:
        return Fault.PASSING
    if isinstance(error, exceptions.LMRateLimitError) or _THROTTLED.search(text):
        return Fault.RATE_LIMIT
    if _NO_CREDIT.search(text):
        return Fault.UNUSABLE
    # llama.cpp reports an overflow as a 500.
    if _TOO_LONG.search(text):
        return Fault.TOO_LONG
    if status == HTTPStatus.INTERNAL_SERVER_ERROR or exceptions.is_retryable_lm_error(error):
        return Fault.PASSING
    if isinstance(error, exceptions.ContextWindowExceededError):
        return Fault.TOO_LONG
    # Gemini blocks with a 200, which DSPy turns into an error without a status. Azure blocks with a 400.
    code = getattr(error, "provider_code", None)
    if code == "content_filter" or (code and not status and isinstance(error, exceptions.LMInvalidRequestError)):
        return Fault.BLOCKED
    return Fault.REJECTED


def message_of(error: Exception) -> str:
    """The error's message. For OpenRouter, this includes the upstream provider's message from `metadata.raw`."""
    message = str(getattr(error, "message", error) or "")
    try:
        return f"{message} {json.loads(error_body(error))['error']['metadata']['raw']}"
    except (ValueError, LookupError, TypeError):
        return message


def named_wait(error: Exception) -> float | None:
    """The seconds that the provider asks for: in a header, or as Gemini and Groq do, in the body."""
    if seconds := getattr(error, "retry_after", None):
        return float(seconds)
    found = _NAMED_WAIT.search(error_body(error) or str(error))
    return 60 * int(found[1] or 0) + float(found[2]) / (1000 if found[3] == "ms" else 1) if found else None


def why_blocked(response: lm15.Response) -> str | None:
    """The reason, if the model refused or the provider's filter stopped the reply."""
    if refusals := response.message.parts_of(lm15.RefusalPart):
        return f"the model refused: {refusals[0].text}"
    return _stopped_for(_FILTERED, response)


def why_broken_off(response: lm15.Response) -> str | None:
    """The reason, if the provider failed while it wrote the reply but still answered 200."""
    return _stopped_for(_BROKEN_OFF, response)


def _stopped_for(reasons: tuple[str, ...], response: lm15.Response) -> str | None:
    # DSPy reads a finish reason that it does not know as `stop`, so the provider's own fields are read too.
    raw = response.provider_data or {}
    choice = (raw.get("choices") or raw.get("candidates") or [{}])[0]
    given = (choice.get("finish_reason"), choice.get("finishReason"), raw.get("status"), response.finish_reason)
    reason = next((reason for reason in given if str(reason).lower() in reasons), None)
    detail = raw.get("stop_reason") or choice.get("finishReason") or reason
    return reason and f"the provider stopped the reply ({detail})"


def was_truncated(request: lm15.Request, response: lm15.Response) -> bool:
    """Whether the server read fewer tokens than the prompt must have. Ollama drops old turns without a word."""
    read = response.usage.input_tokens or 0
    if (response.provider_data or {}).get("system_fingerprint") == "fp_ollama" or "ollama" in request.model:
        pieces = len(_PIECE.findall(prompt_text(request)))
        return pieces > SMALLEST_CONTEXT and 0 < read < 0.95 * pieces
    # Any other server gets more leeway, since some report an estimate or a constant.
    return read > SMALLEST_CONTEXT and read < 0.9 * len(prompt_text(request).split())
