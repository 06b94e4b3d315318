"""The requests and replies of `/v1/responses`, which DSPy's `openai/` models use by default."""

from collections.abc import Iterator
from typing import Any

from pydantic import field_validator

from redraft.core.value import Row
from redraft.server.protocol import Answer, ApiError, ApiRequest, Message, Reply, event


class ResponsesRequest(ApiRequest):
    input: list[Message]
    instructions: str | None = None
    previous_response_id: Any = None
    conversation: Any = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_messages(cls, given: Any) -> Any:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @field_validator("previous_response_id", "conversation")
    @classmethod
    def _refuse_stored_turns(cls, given: Any) -> None:
        if given:
            raise ValueError("this server stores no conversations. Send the earlier turns in `input`.")

    def turns(self) -> list[Row]:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return [*system, *(message.as_turn() for message in self.input)]

    def reply(self, request_id: str, model: str) -> Reply:
        return ResponsesReply(request_id, model)


class ResponsesReply(Reply):
    def whole(self, answer: Answer) -> Row:
        used = answer.trajectory.usage
        part = {"type": "output_text", "text": answer.trajectory.output, "annotations": []}
        item = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "status": "completed"}
        usage: Row = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
        usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
        usage |= {"output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": used.tokens}
        return self._head("completed") | {"output": [item | {"content": [part]}], "usage": usage, **answer.extras()}

    def first_event(self) -> str:
        return _event(0, "response.created", {"response": self._head("in_progress")})

    def last_events(self, answer: Answer) -> Iterator[str]:
        (item,) = (response := self.whole(answer))["output"]
        (part,) = item["content"]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events: Row = {
            "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
            "content_part.added": {**place, "part": part | {"text": ""}},
            "output_text.delta": {**place, "delta": part["text"], "logprobs": []},
            "output_text.done": {**place, "text": part["text"], "logprobs": []},
            "content_part.done": {**place, "part": part},
            "output_item.done": {"output_index": 0, "item": item},
            "completed": {"response": response},
        }
        for number, (kind, fields) in enumerate(events.items(), 1):
            yield _event(number, f"response.{kind}", fields)

    def error_event(self, error: ApiError) -> str:
        # The API documents the error's fields at the top level, and OpenAI's client raises only for a nested one.
        return _event(1, "error", error.body["error"] | error.body)

    def _head(self, status: str) -> Row:
        head = {"id": self.id, "object": "response", "created_at": self.created, "model": self.model, "status": status}
        return head | {"output": [], "tools": [], "tool_choice": "none", "parallel_tool_calls": False}


def _event(number: int, kind: str, fields: Row) -> str:
    return f"event: {kind}\n{event({**fields, 'type': kind, 'sequence_number': number})}"
