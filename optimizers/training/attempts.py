"""Generating attempts at a train row lazily, the cheapest first."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from redraft.core.attempt import Attempt
from redraft.core.errors import BadReplyError, BudgetSpentError
from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.evaluation.runner import Metric
from redraft.optimizers.proposers.critiques import revise
from redraft.programs.program import Program
from redraft.programs.steps.step_scores import split_steps
from redraft.programs.steps.writers import Refiner

HINTED_TRIES = 2
CUT_OFF = "cut off"
# A reply such as "The answer is 18" only repeats the hint, and has no reasoning to learn from.
FEWEST_WORDS_OF_A_RATIONALE = 7
_TALK_OF_HELP = re.compile(
    r"\b(?:hint|feedback|critique|draft|result will be|(?:given|provided|expected|known) (?:answer|result)"
    r"|you (?:told|said|say|gave|mention|suggest|point)|(?:am|are|was|were|been) told)",
    re.I,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class ScoredText(NamedTuple):
    text: str
    score: Score
    origin: str


def best(attempts: Iterable[ScoredText]) -> ScoredText | None:
    """Return the attempt with the highest score. Stop generating as soon as one has full marks."""
    found = None
    for attempt in attempts:
        if found is None or attempt.score.value > found.score.value:
            found = attempt
        if found.score.passed:
            break
    return found


class Writer(NamedTuple):
    """Generates scored attempts. `label` is the column with the right answer, and only `hinted` reads it."""

    program: Program
    grade: Metric
    label: str | None
    drafts: int
    seed: int

    def attempts(self, row: Row) -> Iterator[ScoredText]:
        """Yield the program's own attempts, then sampled drafts, then attempts that were given a hint."""
        seen = []
        for texts in (self.run(row), self.sampled(row)):
            for attempt in texts:
                seen.append(attempt)
                yield attempt
        yield from self.hinted(row, best(attempt for attempt in seen if attempt.origin != CUT_OFF))

    def run(self, row: Row) -> Iterator[ScoredText]:
        with suppress(BadReplyError):
            trajectory = self.program(**self.program.spec.inputs_of(row))
            if trajectory.stop_reason == "budget":
                raise BudgetSpentError("the budget ran out")
            for attempt in trajectory.attempts:
                if attempt.parent is None or not self._speaks_of_help(row, attempt.text):
                    yield from self._scored(row, attempt.text, "draft" if attempt.parent is None else "refined")

    def sampled(self, row: Row, *, greedy_too: bool = False) -> Iterator[ScoredText]:
        """Yield sampled drafts. One that was cut off scores 0, so that DPO teaches a small model not to ramble."""
        inputs = self.program.spec.inputs_of(row)
        for n in range(not greedy_too, self.drafts):
            try:
                yield from self._scored(row, self.program.drafter(inputs, n and n + self.seed * self.drafts), "draft")
            except BadReplyError as error:
                if text := error.cut_off_text.strip():
                    yield ScoredText(text, Score(0.0), CUT_OFF)

    def hinted(self, row: Row, failure: ScoredText | None) -> Iterator[ScoredText]:
        """Yield attempts with a hint: the right answer if there is one, or else the metric's feedback on `failure`."""
        spec = self.program.spec
        inputs = spec.inputs_of(row)
        refiner = self.program.refiner or Refiner(spec, self.program.lm)
        for sample in range(HINTED_TRIES):
            with suppress(BadReplyError):
                if self.label and spec.answer:
                    # A worked solution ends in its answer, as "#### 18".
                    answer = as_text(row[self.label]).rpartition("####")[2].strip()
                    text = self.program.drafter(inputs, sample, hint=f"(The result will be {answer}. Work it out.)")
                    had_steps = failure is not None and len(split_steps(failure.text)) > 1
                    if had_steps and len(text.split()) < FEWEST_WORDS_OF_A_RATIONALE:
                        continue
                    if _opens_with(answer, text, spec.describe(row)):
                        continue
                elif failure and (critique := revise(failure.score.feedback)):
                    text = refiner(inputs, [Attempt(text=failure.text, findings=(critique.finding,))], 0, sample)
                else:
                    return
                if self._speaks_of_help(row, text):
                    continue
                for attempt in self._scored(row, text, "hinted"):
                    failure = best(filter(None, [failure, attempt]))
                    yield attempt

    def _speaks_of_help(self, row: Row, text: str) -> bool:
        """Whether the text mentions a hint or feedback. The trained model gets neither, so it must not learn that."""
        asked = f"{self.program.spec.brief} {self.program.spec.describe(row)}".lower()
        return any(talk.lower() not in asked for talk in _TALK_OF_HELP.findall(text))

    def _scored(self, row: Row, text: str, origin: str) -> Iterator[ScoredText]:
        """Yield the text with its score, unless it does not parse as the task's output type."""
        if not self.program.spec.parse(text)[1]:
            yield ScoredText(text, self.grade(row, text), origin)


def _opens_with(answer: str, text: str, question: str) -> bool:
    """Whether a solution's first number is its answer, which means that it was copied from the hint."""
    steps = split_steps(text)
    return len(steps) > 1 and _NUMBER.findall(steps[0])[:1] == [answer] and answer not in _NUMBER.findall(question)
