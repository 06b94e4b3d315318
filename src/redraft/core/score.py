"""What checks and metrics return."""

from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from redraft.core.value import Value

# A sum of weights may miss 0 or 1 by this much, in single precision too.
ROUNDING = 1e-6


def _rounded(value: Any) -> Any:
    if isinstance(value, Real):
        if 1 - ROUNDING <= float(value) <= 1 + ROUNDING:
            return 1.0
        if -ROUNDING <= float(value) < 0:
            return 0.0
    return value


Unit = Annotated[float, Field(ge=0, le=1), BeforeValidator(_rounded)]


class Score(Value):
    """A value in 0..1, the reason for it, and optional named parts."""

    value: Unit
    feedback: str = ""
    parts: dict[str, Unit] = {}

    def __init__(self, value: float, feedback: str = "", parts: dict[str, float] | None = None) -> None:
        fields: dict[str, Any] = {"value": value, "feedback": feedback, "parts": parts or {}}
        super().__init__(**fields)

    @property
    def passed(self) -> bool:
        return self.value == 1


def combine(scores: Sequence[tuple[str, float, Score]]) -> Score:
    """The weighted mean of (name, weight, score), with every failure's message and each score's own parts."""
    if len(scores) == 1:
        return scores[0][2]
    value = sum(weight * score.value for _, weight, score in scores) / sum(w for _, w, _ in scores)
    parts: dict[str, float] = {}
    for position, (name, _, score) in enumerate(scores, 1):
        key = f"{name}_{position}" if name in parts else name
        parts |= {key: score.value} | {f"{key}: {part}": share for part, share in score.parts.items()}
    messages = [score.feedback for _, _, score in scores if score.feedback and not score.passed]
    if not all(score.passed for _, _, score in scores):
        value = min(value, 1 - 2 * ROUNDING)  # A failure of little weight is still a failure.
    return Score(value, "\n".join(dict.fromkeys(messages)), parts)
