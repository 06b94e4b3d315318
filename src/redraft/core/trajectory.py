"""What a program returns: the attempts that it made, and the one that it picked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Self

import dspy
from pydantic import Field, PrivateAttr

from redraft.core.attempt import END_RESULT, Attempt
from redraft.core.text import counted
from redraft.core.usage import Usage
from redraft.core.value import Row, Value
from redraft.core.viewable import Viewable, clipped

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
    "no_feedback",
    "finished",  # A pipeline ran to its end. Each of its refiners stopped for a reason of its own.
]


class Trajectory(Viewable, Value, dspy.Prediction):
    """A `dspy.Prediction` of the task's output fields, with the tree of attempts that led to it.

    `value` is the output as the task's output type, or `None` if it is not valid. With no type, it is the text.
    `bad_replies` names each reply that was empty, cut off or unreadable.
    """

    attempts: tuple[Attempt, ...]
    pick: int
    stop_reason: StopReason
    bad_replies: tuple[str, ...] = ()
    usage: Usage = Usage()
    value: Any = Field(default=None, exclude=True)
    outputs: Row = Field(default_factory=dict, exclude=True, repr=False)
    _completions: Any = PrivateAttr(None)
    _lm_usage: Any = PrivateAttr(None)

    @property
    def output(self) -> str:
        return self.attempts[self.pick].text

    @property
    def p_correct(self) -> float | None:
        """The estimated probability that the result is right, or `None` if no compile has fitted that estimate."""
        return self.attempts[self.pick].p_correct

    @property
    def failed_required(self) -> tuple[str, ...]:
        """The names of the required checks that the result still fails."""
        return self.attempts[self.pick].failed_required

    def depth(self, index: int) -> int:
        """How many rewrites lie between a draft and this attempt. A reviewer's fix is not a rewrite."""
        attempt = self.attempts[index]
        return 0 if attempt.parent is None else (not attempt.fixed_by) + self.depth(attempt.parent)

    @property
    def is_end_result(self) -> bool:
        """Whether the only attempt is the end result of a pipeline, and not a draft."""
        return self.attempts[0].note == END_RESULT

    def summary_line(self) -> str:
        invalid = ", not valid" if self.attempts[self.pick].invalid else ""
        broken = f", fails the required {' and '.join(self.failed_required)}" if self.failed_required else ""
        return (
            f"{clipped(self.output, 200)!r}, attempt {self.pick + 1} of {len(self.attempts)}"
            f"{invalid}{broken}, {self.stop_reason}, {counted(self.usage.calls, 'call')}"
        )

    def to_records(self) -> list[Row]:
        return [
            {
                "text": attempt.text,
                "parent": attempt.parent,
                "picked": index == self.pick,
                "valid": not attempt.invalid,
                "checks": attempt.score.value if attempt.score else None,
                "approved": attempt.critique.approves if attempt.critique else None,
                "feedback": attempt.feedback,
                "rating": attempt.rating,
                "p_correct": attempt.p_correct,
                "fixed_by": attempt.fixed_by,
                "note": attempt.note,
            }
            for index, attempt in enumerate(self.attempts)
        ]

    # The rest makes a frozen pydantic model act as DSPy's predictions do.

    @property
    def _store(self) -> Row:
        return self.outputs

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return iter(self.outputs)

    def copy(self, **fields: Any) -> Self:
        return self.model_copy(update={"outputs": self.outputs | fields})

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            outputs = vars(self).get("outputs", {})
            return outputs[name] if name in outputs else super().__getattr__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name.startswith("_") or name in type(self).model_fields:
                super().__setattr__(name, value)
            else:
                self.outputs[name] = value
