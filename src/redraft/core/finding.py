"""A reviewer's opinion of one attempt."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat

from redraft.core.score import Score, Unit, combine
from redraft.core.value import Value

# The sources that redraft's own reviewers use. A check's or a user's reviewer's source is its name.
TYPE = "type"
CRITIC = "critic"
LIKELIHOOD = "likelihood"
AGREEMENT = "agreement"
PREFERENCE = "preference"
COMPARISON = "comparison"
RATING = "rating"
# These come from a model call, and so may differ between two attempts with the same text.
MODEL_REVIEWERS = (CRITIC, LIKELIHOOD, PREFERENCE, COMPARISON, RATING)
# The inputs of `p_correct` that are not one reviewer's finding.
BIAS, CHECKS, FIX, SHOWN_FIRST = "bias", "checks", "fix", "shown first"
# The repair that asks a stronger model. Its step, its attempts' note and its input of `p_correct` have this name too.
ESCALATE = "escalate"
RESERVED_SOURCES = (TYPE, AGREEMENT, BIAS, CHECKS, FIX, SHOWN_FIRST, ESCALATE, *MODEL_REVIEWERS)


class Finding(Value):
    """What one reviewer found in one attempt.

    Attributes:
        source: The reviewer's name.
        value: From 0 to 1, where 1 means that the reviewer found no fault.
        message: Where the fault is, and what would be right. The refiner is shown this.
        fix: The whole corrected output, if the reviewer knows one. The loop tries it as an attempt.
        weight: A check's weight among the checks. It is 0 for every other reviewer.
        required: Whether this is a check that the task marks as one that must hold.
        parts: Named scores behind the value, such as the critic's mark for each criterion.
        evidence: What the finding is based on, such as a tool's output.
        p_approve: The probability that the model critic gave to approving, if it reported one.
    """

    source: str = ""
    value: Unit
    message: str = ""
    fix: str | None = None
    weight: NonNegativeFloat = 0
    required: bool = False
    parts: dict[str, Unit] = {}
    evidence: str = ""
    p_approve: Unit | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def passed(self) -> bool:
        return self.value == 1

    @property
    def objects(self) -> bool:
        """Whether the finding asks for a repair. A value with no message only helps to rank the attempts."""
        return not self.passed and bool(self.message)


def checks_score(checks: Sequence[Finding]) -> Score:
    """Return the weighted mean of the checks' findings, with every failure's message."""
    return combine([(check.source, check.weight, Score(check.value, check.message, check.parts)) for check in checks])
