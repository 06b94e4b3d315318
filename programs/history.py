"""What has happened so far for one input. A policy decides from this alone, in a live run and in a replay."""

from dataclasses import dataclass, field

from redraft.core.attempt import Attempt
from redraft.core.finding import ESCALATE


@dataclass(kw_only=True)
class History:
    """The attempts so far, and the rounds that were spent on them.

    Attributes:
        answers: Each attempt's text in a canonical form. Two attempts agree if their answers are equal.
        rounds: The repair that each round made, or `None` for a round that had no feedback to act on.
        written: The index of the latest attempt that a model wrote. Any attempts after it are reviewers' fixes.
        similarity: How alike that attempt is to the one before it, from 0 to 1.
        lost_last_round: Whether the latest reply was unusable, and so gave no attempt.
        escalated: The indexes of the attempts that the stronger model wrote, and of the fixes of those.
        compared: The two attempts that the critic has compared, in the order that it was shown them.
        given: The user's own first draft, if they handed one in.
    """

    attempts: list[Attempt] = field(default_factory=list)
    answers: list[object] = field(default_factory=list)
    rounds: list[str | None] = field(default_factory=list)
    written: int = 0
    similarity: float = 0.0
    lost_last_round: bool = False
    escalated: tuple[int, ...] = ()
    compared: tuple[int, ...] = ()
    given: str | None = None

    def __getitem__(self, index: int) -> Attempt:
        return self.attempts[index]

    @property
    def last(self) -> int:
        return len(self.attempts) - 1

    def append(self, attempt: Attempt, answer: object) -> int:
        """Add an attempt, and return its index."""
        self.attempts.append(attempt)
        self.answers.append(answer)
        if self.rounds[-1:] == [ESCALATE]:
            self.escalated += (self.last,)
        if not attempt.fixed_by:
            self.written, self.lost_last_round = self.last, False
        return self.last

    def has(self, text: str) -> bool:
        return any(attempt.text == text for attempt in self.attempts)

    @property
    def repeated(self) -> bool:
        """Whether the model's latest text equals an earlier attempt."""
        return any(attempt.text == self[self.written].text for attempt in self.attempts[: self.written])

    @property
    def gained_nothing(self) -> bool:
        """Whether the model's latest text is a revision that checks no better than the text that it revises."""
        parent = self[self.written].parent
        return parent is not None and self[self.written].check_value <= self[parent].check_value
