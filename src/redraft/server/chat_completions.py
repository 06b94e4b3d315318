"""The requests and replies of `/v1/chat/completions`."""

from collections.abc import Iterator
from dataclasses import dataclass

from redraft.core.value import Row
from redraft.server.protocol import Answer, ApiRequest, Message, Reply, event


class ChatRequest(ApiRequest):
    messages: list[Message]
    stream_options: Row | None = None

    def turns(self) -> list[Row]:
        return [message.as_turn() for message in self.messages]

    def reply(self, request_id: str, model: str) -> Reply:
        return ChatReply(request_id, model, streams_usage=bool((self.stream_options or {}).get("include_usage")))


@dataclass
class ChatReply(Reply):
    streams_usage: bool = False

    def whole(self, answer: Answer) -> Row:
        message = {"role": "assistant", "content": answer.trajectory.output, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return self._head("chat.completion") | {"choices": [choice], "usage": _usage(answer), **answer.extras()}

    def first_event(self) -> str:
        return event(self._chunk({"role": "assistant", "content": ""}))

    def last_events(self, answer: Answer) -> Iterator[str]:
        yield event(self._chunk({"content": answer.trajectory.output}))
        yield event(self._chunk({}, "stop") | answer.extras())
        if self.streams_usage:
            yield event(self._chunk({}) | {"choices": [], "usage": _usage(answer)} | answer.extras())
        yield "data: [DONE]\n\n"

    def _chunk(self, delta: Row, finish_reason: str | None = None) -> Row:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._head("chat.completion.chunk") | {"choices": [choice]}

    def _head(self, kind: str) -> Row:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model}


def _usage(answer: Answer) -> Row:
    used = answer.trajectory.usage
    return {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens, "total_tokens": used.tokens}
