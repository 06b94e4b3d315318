"""What a program returns: the attempts that it made, and the one that it picked."""

from typing import Literal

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
]


class Attempt(Value):
    """One text. `parent` is the index of the attempt that it rewrites; `score` is the checks'."""

    text: str
    parent: int | None = None
    critique: Critique | None = None
    score: Score | None = None

    @property
    def feedback(self) -> str:
        """All that a refiner is told about this text: the checks' words, then the critic's."""
        from_checks = self.score.feedback if self.score and not self.score.passed else ""
        from_critic = self.critique.feedback if self.critique else ""
        return "\n".join(dict.fromkeys(filter(None, [from_checks, from_critic])))


class Trajectory(Value):
    """A tree of attempts. `bad_replies` names each reply that was empty, cut off or unreadable."""

    attempts: tuple[Attempt, ...]
    pick: int
    stop_reason: StopReason
    bad_replies: tuple[str, ...] = ()
    usage: Usage = Usage()

    @property
    def output(self) -> str:
        return self.attempts[self.pick].text
