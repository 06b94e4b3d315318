"""Telling what went wrong at a provider, from its error or from a reply that only looks like one."""

import re
from enum import Enum, auto
from http import HTTPStatus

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
# The runs of text that a tokenizer splits but never joins.
_PIECE = re.compile(r"[^\w\s]?[^\W\d]+|\d{1,3}|[^\w\s]+")
_UNUSABLE = (
    exceptions.LMAuthError,
    exceptions.LMConfigurationError,
    exceptions.LMUnsupportedModelError,
    exceptions.LMUnsupportedFeatureError,
    ImportError,
)
_UNFINISHED = ("content_filter", "error", "abort", "failed", "cancelled", "insufficient_system_resource", "other")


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
    """By status first, then by type, then by text: DSPy takes any text with "token" and "limit" for an overflow."""
    status, text = getattr(error, "status", None) or 0, str(getattr(error, "message", error))
    if status == HTTPStatus.PAYMENT_REQUIRED or isinstance(error, exceptions.LMBillingError):
        return Fault.UNUSABLE
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return Fault.RATE_LIMIT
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


def named_wait(error: Exception) -> float | None:
    """The seconds that the provider asks for: in a header, or as Gemini and Groq do, in the body."""
    if seconds := getattr(error, "retry_after", None):
        return float(seconds)
    found = _NAMED_WAIT.search(error_body(error) or str(error))
    return 60 * int(found[1] or 0) + float(found[2]) / (1000 if found[3] == "ms" else 1) if found else None


def why_unfinished(response: lm15.Response) -> str | None:
    """Why the reply is a refusal or a fragment, if it is. DSPy reads a finish reason that is new to it as `stop`."""
    if refusals := response.message.parts_of(lm15.RefusalPart):
        return f"the model refused: {refusals[0].text}"
    raw = response.provider_data or {}
    choice = (raw.get("choices") or raw.get("candidates") or [{}])[0]
    reasons = (response.finish_reason, choice.get("finish_reason"), choice.get("finishReason"), raw.get("status"))
    reason = next((reason for reason in reasons if str(reason).lower() in _UNFINISHED), None)
    return reason and f"the provider stopped the reply ({raw.get('stop_reason') or reason})"


def was_truncated(request: lm15.Request, response: lm15.Response) -> bool:
    """Whether the server read fewer tokens than the prompt must have. Ollama drops old turns without a word."""
    read = response.usage.input_tokens or 0
    if (response.provider_data or {}).get("system_fingerprint") == "fp_ollama" or "ollama" in request.model:
        pieces = len(_PIECE.findall(prompt_text(request)))
        return pieces > SMALLEST_CONTEXT and 0 < read < 0.95 * pieces
    # Any other server gets more leeway, since some report an estimate or a constant.
    return read > SMALLEST_CONTEXT and read < 0.9 * len(prompt_text(request).split())
