"""One output that a program tried, with what the reviewers found in it."""

from typing import Self

from redraft.core.critique import Critique
from redraft.core.finding import CRITIC, LIKELIHOOD, RATING, TYPE, Finding, checks_score
from redraft.core.score import Score, Unit
from redraft.core.value import Value

# The note on a pipeline's one attempt. It is not a draft, because the pipeline's refiners have already run.
END_RESULT = "the pipeline's end result"


class Attempt(Value):
    """One output text. All opinions of it are in `findings`, and the properties below are views of those.

    Attributes:
        parent: The index of the attempt that this one revises, or `None` for a new draft.
        fixed_by: The reviewer that proposed this text, or "" if a model wrote it.
        note: A label for display, such as the debate agent that wrote it.
        p_correct: The estimated probability that the text is right, if a compile fitted that estimate.
        tool_results: The tool calls, with their results, of the agent that wrote this text or the draft it revises.
    """

    text: str
    parent: int | None = None
    findings: tuple[Finding, ...] = ()
    fixed_by: str = ""
    note: str = ""
    p_correct: Unit | None = None
    tool_results: str = ""

    def finding(self, source: str) -> Finding | None:
        """Return the finding of a reviewer that is not a check."""
        return next((finding for finding in self.findings if finding.source == source and not finding.weight), None)

    def with_findings(self, *findings: Finding) -> Self:
        """Return a copy with these findings, each of which replaces an earlier one from the same reviewer."""
        sources = {finding.source for finding in findings}
        kept = [finding for finding in self.findings if finding.weight or finding.source not in sources]
        return self.model_copy(update={"findings": (*kept, *findings)})

    @property
    def feedback(self) -> str:
        """All that a refiner is told about this text, with the checks' messages first."""
        critic = self.finding(CRITIC)
        said = [finding.message for finding in self.findings if finding.objects and finding is not critic]
        if critic:
            said += [critic.evidence, critic.message]
        return "\n".join(dict.fromkeys(filter(None, said)))

    @property
    def feedback_with_tool_results(self) -> str:
        """The feedback, after the tool results that a rewrite must agree with."""
        return "\n".join(filter(None, [self.tool_results, self.feedback]))

    @property
    def invalid(self) -> bool:
        """Whether the text is not of the task's output type."""
        return bool(self.findings) and self.findings[0].source == TYPE

    @property
    def failed(self) -> bool:
        """Whether the text fails a check or is not of the output type."""
        return any(finding.weight and finding.value < 1 for finding in self.findings)

    @property
    def failed_required(self) -> tuple[str, ...]:
        """The names of the required checks that the text fails."""
        return tuple(finding.source for finding in self.findings if finding.required and not finding.passed)

    @property
    def score(self) -> Score | None:
        """The checks' weighted mean with their messages, or `None` if no check ran."""
        checks = [finding for finding in self.findings if finding.weight]
        return checks_score(checks) if checks else None

    @property
    def check_value(self) -> float:
        """The first key that attempts are ranked by: -1 if invalid, else the checks' mean, or 1 with no checks.

        A text that fails a required check is between -1 and 0, and lower for each further one that it fails.
        """
        if not self.failed:
            return 1.0
        if self.invalid:
            return -1.0
        mean = sum(f.weight * f.value for f in self.findings) / sum(f.weight for f in self.findings)
        broken = len(self.failed_required)
        return 1 / (1 + broken - mean) - 1 if broken else mean

    @property
    def critique(self) -> Critique | None:
        """The model critic's verdict, if it was asked."""
        finding = self.finding(CRITIC)
        return Critique.from_finding(finding) if finding else None

    @property
    def confidence(self) -> float | None:
        """The probability of the text's least likely token, if the model reported it."""
        finding = self.finding(LIKELIHOOD)
        return finding.value if finding else None

    @property
    def rating(self) -> float | None:
        """The method's own reward for the text, such as the step scorer's."""
        finding = self.finding(RATING)
        return finding.value if finding else None

    @property
    def step_scores(self) -> tuple[float, ...]:
        """The step scorer's value for each step of the text."""
        finding = self.finding(RATING)
        return tuple(finding.parts.values()) if finding else ()
