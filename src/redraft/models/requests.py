"""What a request is known by in the journal, and how large it is."""

import json
from collections.abc import Iterator
from typing import Any

from dspy import lm15

from redraft.core.files import digest
from redraft.models.dspy_internals import part_to_dict

# What a chat template may add around a message.
TOKENS_PER_TURN = 32
# Providers scale an image down, and charge for its size in pixels and not in bytes.
TOKENS_PER_IMAGE = 5_000
# A guess for sound, video and documents, whose length is not known until the provider has read them.
TOKENS_PER_FILE = 50_000
_MEDIA_TOKENS = {"image": TOKENS_PER_IMAGE} | dict.fromkeys(("audio", "video", "document", "binary"), TOKENS_PER_FILE)


def key_fields(request: lm15.Request) -> list[Any]:
    """The parts of a request that decide its reply, in a form that stays the same when DSPy is upgraded."""
    config = request.config
    settings = {name: getattr(config, name) for name in config.__dataclass_fields__ if name != "cache"}
    given = {name: value for name, value in settings.items() if value not in (None, ())}
    contents = [_content(part) for message in request.messages for part in message.parts]
    system = [_content(part) for part in request.system] if isinstance(request.system, tuple) else request.system or ""
    return [[message.role for message in request.messages], [system, *contents], given, request.tools]


def prompt_text(request: lm15.Request) -> str:
    return "\n".join(part.text for part in _parts(request) if part.type == "text")


def most_input_tokens(request: lm15.Request) -> int:
    """An upper bound on the prompt's tokens: one for each byte, including the tools and the reply's schema."""
    extras = sum(len(repr(extra).encode()) for extra in (request.tools, request.config.response_format) if extra)
    return extras + sum(TOKENS_PER_TURN + _most_tokens(part) for part in _parts(request))


def _parts(request: lm15.Request) -> Iterator[Any]:
    yield from request.system if isinstance(request.system, tuple) else [lm15.TextPart(request.system or "")]
    for message in request.messages:
        yield from message.parts


def _content(part: Any) -> Any:
    return part.text if part.type == "text" else {part.type: digest(part_to_dict(part))}


def _most_tokens(part: Any) -> int:
    if part.type == "text":
        return len(part.text.encode())
    if part.type == "tool_result":
        return sum(map(_most_tokens, part.content))
    return _MEDIA_TOKENS.get(part.type) or len(json.dumps(part_to_dict(part)))
