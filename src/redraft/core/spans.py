"""Timed spans of a program's run, kept in memory until a tracker is given them as a trace."""

import time
from contextvars import ContextVar
from typing import Any, Literal

from pydantic import BaseModel, Field

from redraft.core.usage import Amount, Spend


class Span(BaseModel):
    """One part of a run: a module, a step or a model call. Times are nanoseconds since the epoch.

    `reused` marks a model call that the journal, or an equal call of the same job, answered.
    """

    name: str
    kind: Literal["module", "step", "model"] = "module"
    start: int = Field(default_factory=time.time_ns)
    end: int | None = None
    inputs: Any = None
    outputs: Any = None
    error: str | None = None
    spend: Spend | None = None
    reused: bool = False
    children: list["Span"] = []


# Unset unless a run is being recorded.
OPEN_SPAN: ContextVar[Span | None] = ContextVar("redraft_open_span", default=None)


def record_model_call(
    model: str, step: str, request: Any, reply: str, amount: Amount, *, start: int, reused: bool
) -> None:
    """Adds a call that has just ended to the open span, if there is one. `request` is DSPy's `lm15.Request`."""
    if (parent := OPEN_SPAN.get()) is None:
        return
    if parent.kind == "step" and step != "other":
        parent.name = step
    system = [{"role": "system", "content": str(request.system)}] if request.system else []
    turns = [{"role": turn.role, "content": "\n".join(map(_text_of, turn.parts))} for turn in request.messages]
    parent.children.append(
        Span(
            name=model,
            kind="model",
            start=start,
            end=time.time_ns(),
            inputs={"messages": [*system, *turns]},
            outputs={"choices": [{"message": {"role": "assistant", "content": reply}}]},
            spend=Spend(**amount._asdict()),
            reused=reused,
        )
    )


def _text_of(part: Any) -> str:
    """An image or a file is named, and not copied into every trace."""
    return getattr(part, "text", None) or f"[{type(part).__name__}]"
