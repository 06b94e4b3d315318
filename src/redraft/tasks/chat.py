"""A conversation in chat format as a row, with the columns `system`, `prompt` and `reply`."""

import json
from typing import Any

from redraft.core.errors import InputError
from redraft.core.value import Row

_KEYS = ("messages", "conversations", "conversation")
_CONTENT_KEYS = {"content", "value", "tool_calls", "function_call", "refusal"}
# ShareGPT's names, and OpenAI's newer name for the system.
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def chat_key(record: Row) -> str | None:
    """Return the key that holds a list of turns, if there is one."""
    return next((key for key in _KEYS if isinstance(record.get(key), list) and turns_in(record[key])), None)


def turns_in(value: Any) -> list[Row]:
    """Return the turns of a conversation or of a single message. Any other value has none."""
    turns = value if isinstance(value, list) else [value]
    is_chat = all(isinstance(turn, dict) and _role(turn) and _CONTENT_KEYS & turn.keys() for turn in turns)
    return turns if is_chat else []


def chat_columns(place: str, turns: list[Row], *, labelled: bool) -> Row:
    """`reply` is the last assistant turn. `prompt` is the one user turn before it, or else a transcript of them all.

    Where no label is needed, a conversation that ends with the user is all prompt.
    """
    said = [(_role(turn), _text(place, turn)) for turn in turns]
    columns = {"system": "\n\n".join(text for role, text in said if role == "system")}
    said = [(role, text) for role, text in said if role != "system"]
    replies = [index for index, (role, _) in enumerate(said) if role == "assistant"]
    reply = {}
    if replies and (labelled or replies[-1] == len(said) - 1):
        said, reply = said[: replies[-1]], {"reply": said[replies[-1]][1]}
    return {**columns, "prompt": transcript(said), **reply}


def transcript(said: list[tuple[str, str]]) -> str:
    return said[0][1] if len(said) == 1 else "\n".join(f"{role.capitalize()}: {text}" for role, text in said)


def _role(turn: Row) -> str:
    role = turn.get("role") or turn.get("from")
    return _ROLES.get(role.lower(), role.lower()) if isinstance(role, str) else ""


def _text(place: str, turn: Row) -> str:
    content: Any = turn.get("content", turn.get("value"))
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise InputError(f"{place}: a message holds more than text, such as an image. Only text can be read.")
        return "\n".join(part["text"] for part in content)
    content = content or turn.get("tool_calls") or ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
