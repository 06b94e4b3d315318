"""A method's policy: how deep it goes, when it stops, and which attempt it returns."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from redraft.core.value import Value
from redraft.tasks.schema import Feedback, Pick


def _from_commas(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _from_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str | None, BeforeValidator(_from_path)]
Names = Annotated[tuple[str, ...], BeforeValidator(_from_commas)]
Rounds = Annotated[int, Field(ge=0, le=100)]
Samples = Annotated[int, Field(ge=1, le=256)]


class Settings(Value):
    """What every method has. With no rounds, every method only drafts."""

    feedback: Feedback = "self"
    rounds: Rounds = 1


class LoopSettings(Settings):
    rounds: Rounds = 3
    pick: Pick = "last"
    stop_score: float | None = Field(default=None, gt=0, le=1)
    stop_similarity: float = Field(default=0.98, gt=0, le=1)
    history_tokens: int = Field(default=600, ge=0)
    ask_critic: bool = True
    start_over: bool = False
