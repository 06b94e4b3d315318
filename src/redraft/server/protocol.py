"""OpenAI's chat-completions format: the part of a request that we read, and the replies and errors that we write."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from redraft.core.trajectory import Trajectory
from redraft.core.value import Row, explain

END_OF_STREAM = "data: [DONE]\n\n"
# A comment, which clients skip. It keeps proxies from closing a quiet stream.
HEARTBEAT = ": refining\n\n"


class ApiError(Exception):
    """A refusal or a failure, as a client is told of it. `param` is the request's field that is at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Part(BaseModel):
    type: str
    text: str = ""


class Message(BaseModel):
    role: str
    content: list[Part] | str | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `model` and `temperature`, are accepted and have no effect: the variant decides those."""

    messages: list[Message]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    tools: list[Any] | None = None

    @staticmethod
    def read(body: bytes) -> "ChatRequest":
        try:
            request = ChatRequest.model_validate_json(body)
        except ValidationError as error:
            param = next(map(str, error.errors()[0]["loc"]), None)
            raise ApiError(400, "invalid_request", explain(error)[:1000], param) from None
        if request.n not in (None, 1):
            raise ApiError(400, "unsupported_parameter", "n must be 1: a variant picks one output.", "n")
        if request.tools:
            raise ApiError(400, "unsupported_parameter", "A variant can't call a client's tools.", "tools")
        return request

    def last_user_text(self) -> str:
        asked = [message.content for message in self.messages if message.role == "user"]
        if not asked:
            raise ApiError(400, "invalid_input", "No message has the role 'user'.", "messages")
        if not isinstance(content := asked[-1], list):
            return content or ""
        if other := [part.type for part in content if part.type != "text"]:
            raise ApiError(400, "invalid_input", f"Only text is taken, and one part is {other[0]!r}.", "messages")
        return "\n".join(part.text for part in content)


@dataclass(frozen=True)
class Answer:
    """A finished run. `trace_id` is `None` where no trace will be logged."""

    trajectory: Trajectory
    trace_id: str | None


@dataclass(frozen=True)
class Reply:
    """Writes one request's reply, whole or as server-sent events."""

    id: str
    model: str
    with_usage: bool = False
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, answer: Answer) -> Row:
        message = {"role": "assistant", "content": answer.trajectory.output, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return self._head("chat.completion") | {"choices": [choice], "usage": _usage(answer), **_extras(answer)}

    def first_event(self) -> str:
        return event(self._chunk({"role": "assistant", "content": ""}))

    def last_events(self, answer: Answer) -> Iterator[str]:
        yield event(self._chunk({"content": answer.trajectory.output}))
        yield event(self._chunk({}, "stop") | _extras(answer))
        if self.with_usage:
            yield event(self._chunk({}) | {"choices": [], "usage": _usage(answer)} | _extras(answer))
        yield END_OF_STREAM

    def _chunk(self, delta: Row, finish_reason: str | None = None) -> Row:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._head("chat.completion.chunk") | {"choices": [choice]}

    def _head(self, kind: str) -> Row:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model}


def event(data: Row) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _usage(answer: Answer) -> Row:
    used = answer.trajectory.usage
    return {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens, "total_tokens": used.tokens}


def _extras(answer: Answer) -> Row:
    trajectory = answer.trajectory
    checked = trajectory.attempts[trajectory.pick].score
    run = {
        "stop_reason": trajectory.stop_reason,
        "attempts": len(trajectory.attempts),
        "calls": trajectory.usage.calls,
        "checks_passed": checked.passed if checked else None,
    }
    return {"trace_id": answer.trace_id, "redraft": run}
