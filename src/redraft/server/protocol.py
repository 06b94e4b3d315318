"""What OpenAI's chat-completions and Responses APIs share: messages, errors and server-sent events."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError, field_validator

from redraft.core.trajectory import Trajectory
from redraft.core.value import Row, explain

# A comment, which clients skip. It keeps proxies from closing a quiet stream.
HEARTBEAT = ": refining\n\n"


class ApiError(Exception):
    """A refusal or a failure, as a client is told of it. `param` is the request's field that is at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        # The model's calls have had their retries, which OpenAI's clients would multiply.
        self.headers = {"x-should-retry": "false"} if status >= 500 else {}
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Part(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str


class Message(BaseModel):
    role: str
    content: list[Part] = []
    tool_calls: list[Any] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]

    def as_turn(self) -> Row:
        """Return the message as it would be in a row of data."""
        text = "\n".join(part.text for part in self.content)
        return {**self.model_dump(exclude_none=True), "content": text}


@dataclass(frozen=True)
class Answer:
    """A finished run. `trace_id` is `None` where no trace will be logged."""

    trajectory: Trajectory
    trace_id: str | None

    def extras(self) -> Row:
        """Return the fields that redraft adds to OpenAI's reply."""
        trajectory = self.trajectory
        checked = trajectory.attempts[trajectory.pick].score
        run = {
            "stop_reason": trajectory.stop_reason,
            "attempts": len(trajectory.attempts),
            "calls": trajectory.usage.calls,
            "checks_passed": checked.passed if checked else None,
            "failed_required": trajectory.failed_required,
        }
        return {"trace_id": self.trace_id, "redraft": run}


@dataclass
class Reply(ABC):
    """Writes one request's reply, whole or as server-sent events."""

    id: str
    model: str
    created: int = field(default_factory=lambda: int(time.time()))

    @abstractmethod
    def whole(self, answer: Answer) -> Row: ...

    @abstractmethod
    def first_event(self) -> str: ...

    @abstractmethod
    def last_events(self, answer: Answer) -> Iterator[str]: ...

    def error_event(self, error: ApiError) -> str:
        return event(error.body)


class ApiRequest(BaseModel, ABC):
    """Other fields, such as `model` and `temperature`, are accepted and have no effect: the variant decides those."""

    stream: bool | None = None
    n: int | None = None
    tools: list[Any] | None = None
    tool_choice: Any = None

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            request = cls.model_validate_json(body)
        except ValidationError as error:
            param = next(map(str, error.errors()[0]["loc"]), None)
            raise ApiError(400, "invalid_request", explain(error)[:1000], param) from None
        if request.n not in (None, 1):
            raise ApiError(400, "unsupported_parameter", "n must be 1: a variant picks one output.", "n")
        if request.tools and request.tool_choice != "none":
            advice = "A variant can't call a client's tools. Leave them out, or set tool_choice to 'none'."
            raise ApiError(400, "unsupported_parameter", advice, "tools")
        return request

    @abstractmethod
    def turns(self) -> list[Row]: ...

    @abstractmethod
    def reply(self, request_id: str, model: str) -> Reply: ...


def event(data: Row) -> str:
    return f"data: {json.dumps(data)}\n\n"
