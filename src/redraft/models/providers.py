"""What a model's provider accepts, and fitting a request to that.

The facts start from DSPy's model data. What that lacks or has wrong is learned from the provider's own answers, so a
model that is newer than this code costs a refused call or two and then works.
"""

import datetime
import functools
import logging
import re
from dataclasses import replace
from enum import IntEnum
from typing import Any

import dspy
from dspy import lm15

from redraft.core.usage import Price
from redraft.models.dspy_internals import added_thinking_tokens, close_object_schemas, response_text, route
from redraft.models.prices import price_list
from redraft.models.schemas import Schema, can_be_strict, simplified

logger = logging.getLogger(__name__)

# A model thinks out of the same limit as it replies, so this much is added to the limit of one that does.
THINKING_TOKENS = 8_192
# OpenAI's Responses API refuses a smaller output limit, also behind a gateway.
SMALLEST_OPENAI_LIMIT = 16
RETIREMENT_NOTICE = datetime.timedelta(days=90)
SAMPLING = ("temperature", "top_p", "top_k")
# Settings that a call can do without, each with how a refusal spells it.
OPTIONAL = {
    "temperature": "temperature",
    "top_p": "top_?p",
    "top_k": "top_?k",
    "seed": "seed",
    "store": r"store\b",
    "logprobs": "log_?probs|log probabilities",
    "presence_penalty": "presence_?penalty",
    "frequency_penalty": "frequency_?penalty",
    "cache": "cache_control|prompt[_ ]cach",
}
_NAMES_THE_FORMAT = re.compile(
    r"schema|response_?(format|mime)|(output_config|output|text)[._]format|json[ _](mode|object)|grammar|"
    r"structured output|additionalProperties",
    re.I,
)
_GEMINI_3_OR_LATER = re.compile(r"gemini-([3-9]|\d\d|[a-z-]+-latest)")
_REFUSES_EVERY_SCHEMA = re.compile(r"response_format.{0,40}unavailable|not support.{0,30}json_schema", re.I)


class Format(IntEnum):
    """The ways to hold a reply to a schema, weakest first."""

    NONE = 0
    ANY_JSON = 1
    SIMPLE_SCHEMA = 2
    SCHEMA = 3
    STRICT_SCHEMA = 4


class Provider:
    """What is known of one model at one provider. Every copy of the model shares it."""

    def __init__(self, lm: dspy.BaseLM) -> None:
        self._lm = lm
        self.is_hosted = isinstance(lm.engine, str)
        self._route = route(lm) if self.is_hosted else None
        self._adapter = self._route.adapter if self._route else ""
        provider, model = (self._route.provider, self._route.model) if self._route else lm.model.partition("/")[::2]
        self.price_list = price_list(provider, model if self.is_hosted else "")
        self.data = self.price_list.data
        self._address = lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or ""
        self._refused: set[str] = set()
        # The strongest format left for each schema: one that is too intricate says nothing of the others.
        self._formats: dict[str, Format] = {}
        self._strongest = Format.STRICT_SCHEMA
        self.has_thought = False
        # Until when, by the monotonic clock, the provider has asked for no more calls.
        self.paused_until = 0.0
        self.answers = 0
        self.has_truncated = False

    @property
    def price(self) -> Price | None:
        """The list price. It does not apply to a server of the user's own."""
        return None if self._address else self.price_list.price

    @property
    def retirement_warning(self) -> str | None:
        """A warning, if the provider has retired the model or will soon."""
        date, today = self.data.get("deprecation_date"), datetime.date.today()
        if self._address or not date or date > str(today + RETIREMENT_NOTICE):
            return None
        successor = f" Its successor is {name}." if (name := self.data.get("successor_model")) else ""
        return f"{self._lm.model} {'was' if date <= str(today) else 'will be'} retired on {date}.{successor}"

    @property
    def is_openai_reasoning_model(self) -> bool:
        """Whether it is one of OpenAI's reasoning models, with reasoning on. From gpt-5.1, that can be turned off."""
        settings = self._lm.kwargs
        if "max_completion_tokens" not in settings:
            return False
        effort = (settings.get("reasoning") or {}).get("effort") or settings.get("reasoning_effort")
        return (effort or self.data.get("default_reasoning_effort")) != "none"

    @property
    def keeps_default_temperature(self) -> bool:
        """Whether redraft must choose no temperature. Google warns that Gemini 3 can loop below its default of 1."""
        return self.is_openai_reasoning_model or (self.is_hosted and bool(_GEMINI_3_OR_LATER.search(self._lm.model)))

    @property
    def thinks(self) -> bool:
        """Whether it thinks before it replies. Most Claude models can, but do so only when asked."""
        if self.has_thought or self.is_openai_reasoning_model or self._asked_to_think:
            return True
        if self._is_claude:
            return bool(self.data.get("thinking_always_on") or self.data.get("thinking_on_by_default"))
        return bool(self.data.get("supports_reasoning")) and self.data.get("default_reasoning_effort") != "none"

    @property
    def needs_cache_mark(self) -> bool:
        """Whether the provider reuses a prompt's prefix only if the request marks it. Others find it by themselves."""
        # OpenRouter converts the mark to the form that Claude takes.
        claude_on_openrouter = self.is_hosted and self._lm.model.startswith("openrouter/anthropic/")
        return self._is_claude or claude_on_openrouter or bool(self.data.get("supports_prompt_cache_breakpoint"))

    def takes(self, setting: str) -> bool:
        if setting in self._refused:
            return False
        if setting in SAMPLING:
            fixed = self.is_openai_reasoning_model or (self._is_claude and self._asked_to_think)
            return not fixed and self.data.get("supports_sampling_params") is not False
        if setting == "logprobs":
            stated = self.data.get("supports_logprobs")
            return (
                "logprobs" in self._lm.supported_params and not self.is_openai_reasoning_model and stated is not False
            )
        return True

    @functools.cached_property
    def best_format(self) -> Format:
        if not self.is_hosted:
            return Format.SCHEMA if self._lm.supports_response_schema else Format.NONE
        if self._is_claude:
            return Format.SIMPLE_SCHEMA if self._lm.supports_response_schema or not self.data else Format.NONE
        # A server that DSPy has no data on is offered the most: Ollama, vLLM and llama.cpp all enforce a schema.
        if self._lm.supports_response_schema or not self.data or self._address:
            return Format.STRICT_SCHEMA if self._is_openai else Format.SCHEMA
        return Format.ANY_JSON if "response_format" in self._lm.supported_params else Format.NONE

    def limit(self, reply_tokens: int) -> int:
        """The output limit that leaves `reply_tokens` for the reply."""
        tokens = reply_tokens + (max(THINKING_TOKENS, self._thinking_budget) if self.thinks else 0)
        return min(tokens, self.data.get("max_output_tokens") or tokens)

    @property
    def smallest_limit(self) -> int:
        return SMALLEST_OPENAI_LIMIT if self._is_openai or (self.is_hosted and "gpt-" in self._lm.model) else 1

    def added_thinking_tokens(self, request: lm15.Request) -> int:
        """The tokens by which the output limit on the wire exceeds the request's `max_tokens`."""
        return added_thinking_tokens(request) if self._is_claude and "claude" in self._lm.model else 0

    def fit(self, request: lm15.Request) -> lm15.Request:
        """`request` without the settings that the provider refuses, and with the strongest format that it takes."""
        config = request.config
        changes: dict[str, Any] = {
            name: None for name in OPTIONAL if getattr(config, name) is not None and not self.takes(name)
        }
        if config.store is None and self._is_openai and self.takes("store"):
            changes["store"] = False  # Otherwise OpenAI keeps every request and reply for 30 days.
        if config.response_format and self.is_hosted:
            changes["response_format"] = self._format(config.response_format)[1]
        return replace(request, config=replace(config, **changes)) if changes else request

    def learn_refusal(self, asked: lm15.Request, sent: lm15.Request, message: str) -> bool:
        """Remember the setting that an error names. Returns whether `asked` would now be sent differently."""
        for name, spelling in OPTIONAL.items():
            if getattr(sent.config, name) is not None and re.search(rf"(?<![a-z])(?:{spelling})", message, re.I):
                if name not in self._refused:
                    self._refused.add(name)
                    logger.info("%s refuses `%s`, so its calls go without.", self._lm.model, name)
                return True
        if not (self.is_hosted and sent.config.response_format and _NAMES_THE_FORMAT.search(message)):
            return False
        if _REFUSES_EVERY_SCHEMA.search(message):
            self._strongest = Format.ANY_JSON
        wanted = asked.config.response_format
        strength, form = self._format(wanted)
        # Another thread may have stepped down already, and a weaker format may come out the same.
        while form == sent.config.response_format:
            self._formats[repr(wanted)] = Format(strength - 1)
            strength, form = self._format(wanted)
        return True

    def _format(self, wanted: dict[str, Any]) -> tuple[Format, dict[str, Any] | None]:
        strength = min(self._formats.get(repr(wanted), self.best_format), self._strongest)
        schema: Schema | None = wanted.get("schema")
        if strength == Format.STRICT_SCHEMA and schema and schema.get("type") == "object" and can_be_strict(schema):
            return strength, {**wanted, "schema": close_object_schemas(schema), "strict": True}
        if schema is not None and strength >= Format.SCHEMA:
            return strength, wanted
        if schema is not None and strength == Format.SIMPLE_SCHEMA and (simple := simplified(schema)):
            return strength, {**wanted, "schema": simple}
        # Claude has no mode for any JSON, and the others' mode allows only an object.
        if strength and not self._is_claude and (schema is None or schema.get("type") == "object"):
            return Format.ANY_JSON, {"type": "json_object"}
        return Format.NONE, None

    @property
    def _is_openai(self) -> bool:
        """Whether calls go to OpenAI or Azure, or to another Responses API."""
        named = self._lm.model.startswith(("openai/", "azure/")) or "openai." in self._address
        return self.is_hosted and (named or self._adapter == "OpenAILM")

    @property
    def _is_claude(self) -> bool:
        return self.is_hosted and (self._adapter == "AnthropicLM" if self._route else "claude" in self._lm.model)

    @property
    def _asked_to_think(self) -> bool:
        settings = self._lm.kwargs
        thinking = settings.get("thinking")
        if isinstance(thinking, dict):
            return thinking.get("type") != "disabled"
        return bool(settings.get("reasoning")) or settings.get("reasoning_effort") not in (None, "none", "off")

    @property
    def _thinking_budget(self) -> int:
        thinking = self._lm.kwargs.get("thinking")
        return int(thinking.get("budget_tokens") or 0) if isinstance(thinking, dict) else 0


def shows_thinking(response: lm15.Response) -> bool:
    """Servers give a model's thinking as a count, as a part of its own, between tags, or not at all."""
    text = (response_text(response) or "").lstrip()
    hidden = response.finish_reason == "length" and not text
    apart = response.usage.reasoning_tokens or response.message.parts_of(lm15.ThinkingPart)
    return bool(hidden or apart or text.startswith(("<think>", "[THINK]")))
