"""The loop's policy: how deep it goes, when it stops, and which attempt it returns."""

from typing import Literal

from pydantic import Field

from redraft.core.value import Value
from redraft.tasks.schema import Feedback

Pick = Literal["last", "best"]


class Settings(Value):
    feedback: Feedback = "self"
    rounds: int = Field(default=3, ge=0, le=100)
    pick: Pick = "last"
    stop_score: float | None = Field(default=None, gt=0, le=1)
    stop_similarity: float = Field(default=0.98, gt=0, le=1)
    history_tokens: int = Field(default=600, ge=0)
    ask_critic: bool = True
