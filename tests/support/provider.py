"""A hosted provider on loopback. It speaks four APIs, and refuses what the real ones are reported to refuse.

The rules and the wording of their errors come from DSPy's source and from public bug reports.
No live provider was asked.
"""

import json
import re
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import dspy

from support.server import Handler, ModelServer
from support.writer import writer

BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "maxItems"}


class Refusal(NamedTuple):
    """An HTTP error, which each API wraps in its own envelope."""

    status: int
    message: str
    retry_delay: str | None = None
    # The Retry-After header, and OpenRouter's details.
    retry_after: str | None = None
    metadata: dict | None = None


class Stopped(NamedTuple):
    """A reply that ends for this reason, in the API's own word. The reason `refusal` fills the field of that name."""

    text: str
    reason: str


class ToolCall(NamedTuple):
    name: str
    arguments: dict


@dataclass(frozen=True)
class Rules:
    model: str
    takes_temperature: bool = True
    takes_logprobs: bool = True
    # "any", "closed" (no bounds, and no object open to other keys) or "none" (only JSON mode).
    schemas: str = "any"
    # Tokens that it thinks for, out of the output limit.
    thinks: int = 0
    # Past this many tokens, the oldest turns are dropped in silence.
    context: int | None = None
    # Claude caches no prefix that has fewer tokens than this.
    cache_minimum: int = 1024
    options: dict = field(default_factory=dict)
    # Fields that are added to each reply, and to its usage.
    reply_fields: dict = field(default_factory=dict)
    usage_fields: dict = field(default_factory=dict)


THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
PROVIDERS = {
    "claude": Rules("anthropic/claude-opus-4-7", takes_temperature=False, schemas="closed", cache_minimum=2048),
    "claude-thinking": Rules(
        "anthropic/claude-haiku-4-5", schemas="closed", thinks=600, options=THINKING, cache_minimum=4096
    ),
    "gemini": Rules("gemini/gemini-2.5-flash", takes_logprobs=False, thinks=600),
    "responses": Rules("openai/gpt-5", takes_temperature=False, takes_logprobs=False, thinks=600),
    "deepseek": Rules("deepseek/deepseek-chat", schemas="none"),
    "groq": Rules("groq/llama-3.3-70b-versatile", takes_logprobs=False, schemas="none"),
    "ollama": Rules("hosted_vllm/qwen3:8b", thinks=600, context=4096),
    # DSPy has no data on it, so everything must be learned.
    "next-year": Rules("openai/nova-9", takes_temperature=False, takes_logprobs=False, schemas="closed", thinks=600),
}


@dataclass
class Call:
    """A request to any of the APIs, in one form."""

    api: str
    messages: list
    limit: int | None
    temperature: float | None
    logprobs: bool
    # A schema, "json" for JSON mode, or None.
    form: dict | str | None
    status: int = 200
    usage: dict | None = None


class Reply(NamedTuple):
    text: str
    reason: str
    thought: int
    read: int
    tool: ToolCall | None = None

    @property
    def written(self):
        return self.thought + tokens(self.text)


def tokens(text):
    return len(re.findall(r"\w+|[^\w\s]", text))


class PromptCache:
    """Claude's prompt cache, as Anthropic's guide describes it.

    Only a prefix that ends at a marked block, and is long enough, is written. From each mark, a request looks back over
    20 blocks for such a prefix. An entry exists once its reply has begun, and lasts five minutes from its last use.
    """

    def __init__(self, minimum):
        self.minimum, self.expiries = minimum, {}

    def use(self, body, started):
        """Return the tokens that a request which arrived at `started` reads, and the tokens that it writes."""
        blocks, key, size = [], hash(json.dumps([body["model"], body.get("tools")])), 0
        for message in [{"role": "system", "content": body.get("system", [])}, *body["messages"]]:
            content = message["content"]
            for block in [{"text": content}] if isinstance(content, str) else content:
                key, size = hash((key, message["role"], block.get("text"))), size + tokens(block.get("text", ""))
                blocks.append((key, size, block.get("cache_control")))
        marks = [n for n, (_, size, mark) in enumerate(blocks) if mark and size >= self.minimum]
        nearby = [block for n in marks for block in blocks[max(0, n - 19) : n + 1]]
        read = max((size for key, size, _ in nearby if self.is_live(key, started)), default=0)
        now = time.monotonic()
        for key, _, mark in (blocks[n] for n in marks):
            since = self.expiries[key][0] if self.is_live(key, now) else now
            self.expiries[key] = since, now + (3600 if mark.get("ttl") == "1h" else 300)
        return read, (blocks[marks[-1]][1] - read if marks else 0)

    def is_live(self, key, moment):
        since, until = self.expiries.get(key, (0, 0))
        return since <= moment < until


class ProviderHandler(Handler):
    def do_POST(self):  # noqa: N802
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = next(api for api in APIS if api.path in self.path)
        call, rules, started = api.read(body), self.server.rules, time.monotonic()
        self.server.bodies.append(body)
        self.server.calls.append(call)
        outcome = broken_rule(rules, call, body) or self.generate(rules, call)
        if isinstance(outcome, Refusal):
            call.status = outcome.status
            self.answer(outcome.status, api.error(outcome), outcome.retry_after)
        elif body.get("stream"):
            self.stream(outcome)
        else:
            written = api.write(outcome, rules) | rules.reply_fields
            if call.api == "anthropic":
                read, wrote = self.server.prompt_cache.use(body, started)
                cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": wrote}
                written["usage"] |= {"input_tokens": outcome.read - read - wrote, **cached}
            written.get("usage", {}).update(rules.usage_fields)
            call.usage = written.get("usage")
            self.answer(200, written)

    def generate(self, rules, call):
        messages = list(call.messages)
        while rules.context and len(messages) > 2 and sum(tokens(m["content"]) for m in messages) > rules.context:
            del messages[1]
        said, read = self.server.script(messages), sum(tokens(message["content"]) for message in messages)
        if isinstance(said, Refusal):
            return said
        if isinstance(said, ToolCall):
            return Reply("", "tool_calls", 0, read, said)
        text, reason = said if isinstance(said, Stopped) else (said, "stop")
        if call.limit is not None and rules.thinks + tokens(text) > call.limit:
            kept = " ".join(text.split()[: max(0, call.limit - rules.thinks)])
            return Reply(kept, "length", min(rules.thinks, call.limit), read)
        return Reply(text, reason, rules.thinks, read)

    def stream(self, reply):
        """Only chat completions are streamed."""
        chunks = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in re.findall(r"\s*\S+", reply.text)]
        usage = {"prompt_tokens": reply.read, "completion_tokens": reply.written}
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reply.reason}], "usage": usage})
        content = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


class MockProvider(ModelServer):
    handler = ProviderHandler

    def __init__(self, rules, script=writer):
        self.rules, self.calls = PROVIDERS[rules] if isinstance(rules, str) else rules, []
        self.prompt_cache = PromptCache(self.rules.cache_minimum)
        super().__init__(script)

    def lm(self, **options):
        """As a user would make it."""
        return dspy.LM(self.rules.model, api_base=self.url, api_key="made-up", **self.rules.options | options)

    @property
    def refused(self):
        return [call for call in self.calls if call.status != 200]


def broken_rule(rules, call, body):
    if call.temperature is not None and not rules.takes_temperature:
        return Refusal(400, "`temperature` is deprecated for this model.")
    if call.api == "responses" and call.limit is not None and call.limit < 16:
        return Refusal(400, "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.")
    if thinking := body.get("thinking"):
        if call.temperature not in (None, 1):
            return Refusal(400, "`temperature` may only be set to 1 when thinking is enabled.")
        if call.limit <= thinking.get("budget_tokens", 0):
            return Refusal(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    if call.logprobs and not rules.takes_logprobs:
        gemini = f"Logprobs is not enabled for models/{rules.model}"
        return Refusal(400, gemini if call.api == "gemini" else "`logprobs` is not supported with this model")
    if call.form == "json" and "json" not in str(call.messages).lower():
        return Refusal(400, "Prompt must contain the word 'json' in some form to use 'response_format'.")
    if isinstance(call.form, dict) and rules.schemas == "none":
        return Refusal(400, "This response_format type is unavailable now")
    if isinstance(call.form, dict) and '"strict": true' in json.dumps(body) and (key := optional_key(call.form)):
        return Refusal(400, f"Invalid schema for response_format: 'required' must include every key. Missing '{key}'.")
    if isinstance(call.form, dict) and rules.schemas == "closed":
        return next((Refusal(400, f"output_config.format.schema: {fault}") for fault in schema_faults(call.form)), None)
    return None


def optional_key(schema):
    """OpenAI's strict mode takes none."""
    objects = [schema, *schema.get("$defs", {}).values()]
    return next(
        (key for one in objects for key in one.get("properties", ()) if key not in one.get("required", ())), None
    )


def schema_faults(schema):
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
    for bound in BOUNDS & schema.keys():
        yield f"For '{schema.get('type')}' type, property '{bound}' is not supported"
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for part in [*named, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from schema_faults(part)


def turns(system, messages, key):
    def text(content):
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())

    roles = {"model": "assistant", "developer": "system"}
    rest = [{"role": roles.get(m["role"], m["role"]), "content": text(m.get(key))} for m in messages]
    return [{"role": "system", "content": text(system)}, *rest] if system else rest


def form_of(given):
    return given and (given.get("json_schema", given).get("schema") or "json")


class Anthropic:
    path = "/messages"

    def read(self, body):
        messages = turns(body.get("system"), body["messages"], "content")
        form = form_of(body.get("output_config", {}).get("format"))
        return Call("anthropic", messages, body["max_tokens"], body.get("temperature"), False, form)

    def write(self, reply, rules):
        thinking = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}] if reply.thought else []
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": rules.model.partition("/")[2],
            "content": thinking + ([{"type": "text", "text": reply.text}] if reply.text else []),
            "stop_reason": {"stop": "end_turn", "length": "max_tokens"}.get(reply.reason, reply.reason),
            "usage": {"input_tokens": reply.read, "output_tokens": reply.written},
        }

    def error(self, refusal):
        kind = {429: "rate_limit_error", 529: "overloaded_error"}.get(refusal.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": refusal.message}}


class Gemini:
    path = ":generateContent"

    def read(self, body):
        config = body.get("generationConfig", {})
        messages = turns(body.get("systemInstruction", {}).get("parts"), body["contents"], "parts")
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        form = schema or ("json" if "responseMimeType" in config else None)
        limit, logprobs = config.get("maxOutputTokens"), "responseLogprobs" in config
        return Call("gemini", messages, limit, config.get("temperature"), logprobs, form)

    def write(self, reply, rules):
        content = {"role": "model", **({"parts": [{"text": reply.text}]} if reply.text else {})}
        reason = {"stop": "STOP", "length": "MAX_TOKENS"}.get(reply.reason, reply.reason)
        return {
            "candidates": [{"content": content, "finishReason": reason}],
            "usageMetadata": {
                "promptTokenCount": reply.read,
                "candidatesTokenCount": tokens(reply.text),
                "thoughtsTokenCount": reply.thought,
                "totalTokenCount": reply.read + reply.written,
            },
        }

    def error(self, refusal):
        status = {429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}.get(refusal.status, "INVALID_ARGUMENT")
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": refusal.retry_delay}
        details = [retry] if refusal.retry_delay else []
        return {"error": {"code": refusal.status, "message": refusal.message, "status": status, "details": details}}


class Chat:
    path = "/chat/completions"

    def read(self, body):
        limit, form = body.get("max_tokens") or body.get("max_completion_tokens"), form_of(body.get("response_format"))
        messages = turns(None, body["messages"], "content")
        return Call("chat", messages, limit, body.get("temperature"), bool(body.get("logprobs")), form)

    def write(self, reply, rules):
        message = {"role": "assistant", "content": reply.text, **({"reasoning": "Hm."} if reply.thought else {})}
        if reply.reason == "refusal":
            message |= {"content": None, "refusal": reply.text}
        if reply.tool:
            function = {"name": reply.tool.name, "arguments": json.dumps(reply.tool.arguments)}
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        reason = "stop" if reply.reason == "refusal" else reply.reason
        return {
            "id": "1",
            "model": rules.model.partition("/")[2],
            "system_fingerprint": "fp_ollama" if rules.context else "fp_1",
            "choices": [{"index": 0, "finish_reason": reason, "message": message}],
            "usage": {"prompt_tokens": reply.read, "completion_tokens": reply.written},
        }

    def error(self, refusal):
        error = {"message": refusal.message, "type": "invalid_request_error", "code": None}
        return {"error": error | ({"metadata": refusal.metadata} if refusal.metadata else {})}


class Responses(Chat):
    path = "/responses"

    def read(self, body):
        messages = turns(body.get("instructions"), body["input"], "content")
        form, logprobs = form_of(body.get("text", {}).get("format")), "top_logprobs" in body
        return Call("responses", messages, body.get("max_output_tokens"), body.get("temperature"), logprobs, form)

    def write(self, reply, rules):
        refused = reply.reason == "refusal"
        part = {"type": "refusal", "refusal": reply.text} if refused else {"type": "output_text", "text": reply.text}
        message = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}] if reply.text else []
        cause = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.reason)
        return {
            "id": "resp_1",
            "model": rules.model.partition("/")[2],
            "status": "incomplete" if cause else "completed",
            "incomplete_details": cause and {"reason": cause},
            "output": [{"type": "reasoning", "id": "rs_1", "summary": []}, *message],
            "usage": {
                "input_tokens": reply.read,
                "output_tokens": reply.written,
                "output_tokens_details": {"reasoning_tokens": reply.thought},
            },
        }


APIS = (Anthropic(), Gemini(), Chat(), Responses())
