"""What a program returns: the attempts that it made, and the one that it picked."""

from typing import Any, Literal

from pydantic import Field

from redraft.core.critique import Critique
from redraft.core.score import Score
from redraft.core.usage import Usage
from redraft.core.value import Value

StopReason = Literal[
    "approved",
    "checks_passed",
    "score_reached",
    "repeated",
    "unchanged",
    "round_limit",
    "own_rule",
    "bad_reply",
    "budget",
    "sampled",
    "agreed",
    "confident",
    "no_gain",
    "not_preferred",
]


class Attempt(Value):
    """One text. `parent` is the index of the attempt that it rewrites; `score` is the checks'.

    `invalid`: it is not of the task's output type. `rating` is the method's own opinion of it, from 0 to 1.
    """

    text: str
    parent: int | None = None
    critique: Critique | None = None
    score: Score | None = None
    invalid: bool = False
    rating: float | None = None
    step_scores: tuple[float, ...] = ()
    note: str = ""

    @property
    def feedback(self) -> str:
        """All that a refiner is told about this text: the checks' words, then the critic's."""
        from_checks = self.score.feedback if self.score and not self.score.passed else ""
        from_critic = [self.critique.evidence, self.critique.feedback] if self.critique else []
        return "\n".join(dict.fromkeys(filter(None, [from_checks, *from_critic])))


class Trajectory(Value):
    """A tree of attempts. `bad_replies` names each reply that was empty, cut off or unreadable.

    `value` is the output as the task's output type, or `None` if it is not valid. With no type, it is the text.
    """

    attempts: tuple[Attempt, ...]
    pick: int
    stop_reason: StopReason
    bad_replies: tuple[str, ...] = ()
    usage: Usage = Usage()
    value: Any = Field(default=None, exclude=True)

    @property
    def output(self) -> str:
        return self.attempts[self.pick].text

    def depth(self, index: int) -> int:
        """How many rewrites lie between a draft and this attempt."""
        parent = self.attempts[index].parent
        return 0 if parent is None else 1 + self.depth(parent)
