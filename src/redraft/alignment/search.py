"""The search for a judge's prompt. Each change is kept only if it orders the dev ratings better.

1. The form of the question: marks on the rubric, yes or no, one mark, or a reason and then yes or no.
2. Guidelines, which the model writes from the train ratings that it got most wrong, and from people's comments.
3. Those ratings as examples.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from redraft.alignment.agreement import Readings, calibrate, concordance
from redraft.alignment.ratings import Kind, Ratings, Verdict
from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, RejectedError
from redraft.core.replies import without_thinking
from redraft.core.text import counted, describe, estimate_tokens
from redraft.core.threads import in_order
from redraft.core.usage import Amount
from redraft.metrics.aligned import Form, JudgePrompt, Rating
from redraft.models.judge import NoVerdictError
from redraft.models.meter import current_meter
from redraft.models.metered import MeteredLM
from redraft.models.verdict import reply_to

# The likeliest to win comes first, as a cap may end the search.
FORMS: dict[Kind, tuple[Form, ...]] = {
    "thumbs": ("yes-no", "explained"),
    "marks": ("mark", "explained"),
    "pairs": ("yes-no", "mark", "explained"),
}
MOST_EXAMPLES = 8
# With the text to judge, these fit a context of 4,096 tokens.
EXAMPLE_TOKENS = 2400
LESSON_TOKENS = 2400
LESSON_CHARACTERS = 500
GUIDELINE_TOKENS = 300
WRITE_GUIDELINES = (
    "People rated texts that were written for this task: {brief}\n"
    "Work out what they reward and what they punish. Write at most five short rules by which a judge would rate new "
    "texts as they do. Keep the rules general: name no topic of these texts. Reply with the rules alone, one a line."
)


def most_candidates(kind: Kind) -> int:
    """The untuned judge, each form, guidelines and examples."""
    return 1 + len(FORMS[kind]) + 2


class Candidate(NamedTuple):
    """A judge's prompt, with its readings of the dev ratings and how well they are ordered."""

    name: str
    prompt: JudgePrompt
    concordance: float
    readings: Readings


@dataclass
class JudgeSearch:
    """Tries prompts on the dev ratings. `announce` is told of each stage."""

    ratings: Ratings
    lm: MeteredLM
    threads: int
    announce: Callable[[str], None]
    candidates: list[Candidate] = field(default_factory=list)
    finished: bool = False
    # Why each call that gave nothing usable was lost, by the stage that made it.
    lost: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def best(self) -> Candidate:
        """Among equals the earliest, which is the simplest."""
        return max(self.candidates, key=lambda candidate: candidate.concordance)

    def run(self, untuned: JudgePrompt) -> None:
        """The untuned judge is the first candidate. A cap ends the search, and leaves the best so far."""
        self._try("untuned", untuned)
        with suppress(BudgetSpentError):
            for form in FORMS[self.ratings.kind]:
                if self.best.concordance < 1:
                    self._try(form, untuned.but(form=form))
            if self.best.concordance < 1:
                self._learn_from_mistakes()
            self.finished = True

    def read(self, stage: str, prompt: JudgePrompt, verdicts: Sequence[Verdict]) -> Readings:
        """Return the judge's reading of each text, or `None` where the call was lost."""
        self.announce(stage)
        lost = self.lost[stage]

        def reading(rating: Rating) -> float | None:
            try:
                return prompt.read(self.lm, rating.inputs, rating.output).value
            except (NoVerdictError, ContextOverflowError, RejectedError) as error:
                lost.append(str(error))
                return None

        values = iter(list(in_order(reading, chain.from_iterable(verdicts), self.threads)))
        return [list(islice(values, len(verdict))) for verdict in verdicts]

    def _learn_from_mistakes(self) -> None:
        hardest = self._hardest_first()
        # The rubric form takes no examples, so these build on the best of the others.
        base = max(self.candidates[1:], key=lambda candidate: candidate.concordance)
        if guidelines := self._write_guidelines(base.prompt.brief, hardest):
            guided = self._try(f"{base.name}, guidelines", base.prompt.but(guidelines=guidelines))
            base = guided if guided.concordance > base.concordance else base
        if self.best.concordance < 1 and (examples := _examples(hardest)):
            self._try(f"{base.name}, {counted(len(examples), 'example')}", base.prompt.but(examples=examples))

    def _try(self, name: str, prompt: JudgePrompt) -> Candidate:
        meter, calls = current_meter(), sum(map(len, self.ratings.dev))
        if meter and meter.calls_left(Amount(calls=1)) < calls:
            raise BudgetSpentError("the cap leaves too few calls to score a judge on all of dev")
        readings = self.read(f"Trying a judge on dev: {name}", prompt, self.ratings.dev)
        score = concordance(self.ratings.kind, self.ratings.dev, readings)
        self.candidates.append(Candidate(name, prompt, score, readings))
        return self.candidates[-1]

    def _hardest_first(self) -> list[Verdict]:
        """The train verdicts by how far the best judge is from them. Good and bad ratings take turns."""
        train = self.ratings.train
        readings = self.read("Finding the judge's mistakes on train", self.best.prompt, train)
        scale = calibrate(train, readings)

        def error(verdict: Verdict, read: Sequence[float | None]) -> float:
            return sum(abs(r.value - scale(x)) for r, x in zip(verdict, read, strict=True) if x is not None)

        ranked = [verdict for verdict, _ in sorted(zip(train, readings, strict=True), key=lambda pair: -error(*pair))]
        if self.ratings.kind == "pairs":
            # Or the judge would learn that the verdicts alternate.
            return [pair[::-1] if number % 2 else pair for number, pair in enumerate(ranked)]
        good, bad = ([verdict for verdict in ranked if (verdict[0].value > 0.5) == side] for side in (True, False))
        turns = (pair[::-1] if number % 2 else pair for number, pair in enumerate(zip_longest(good, bad)))
        return [verdict for pair in turns for verdict in pair if verdict]

    def _write_guidelines(self, brief: str, hardest: list[Verdict]) -> str:
        self.announce(stage := "Writing guidelines")
        lessons: list[str] = []
        # A comment says why, which a rating alone does not.
        for verdict in sorted(hardest, key=lambda verdict: not any(rating.comment for rating in verdict)):
            if estimate_tokens("".join([*lessons, lesson := self._lesson(verdict)])) <= LESSON_TOKENS:
                lessons.append(lesson)
        request = "\n\n".join([*lessons, "Write the rules."])
        try:
            response = reply_to(self.lm, WRITE_GUIDELINES.format(brief=brief), [request], GUIDELINE_TOKENS)
            text = without_thinking(response.text or "")
        except (BadReplyError, ContextOverflowError, RejectedError) as error:
            self.lost[stage].append(str(error))
            return ""
        return text.rpartition("\n")[0].strip() if response.finish_reason == "length" else text

    def _lesson(self, verdict: Verdict) -> str:
        lines = [_shortened(describe(verdict[0].inputs, verdict[0].inputs))]
        for rating in verdict:
            names = ("worse", "better") if self.ratings.kind == "pairs" else ("bad", "good")
            rated = f"{1 + 4 * rating.value:.2g} of 5" if self.ratings.kind == "marks" else names[int(rating.value)]
            lines.append(f"Rated {rated}: {_shortened(rating.output)}")
            if rating.comment:
                lines.append(f"Their comment: {_shortened(rating.comment)}")
        return "\n".join(lines)


def _examples(hardest: list[Verdict]) -> tuple[Rating, ...]:
    """The ratings of the first verdicts that fit. A text is shown whole or not at all."""
    chosen: list[Rating] = []
    tokens = 0
    for verdict in hardest:
        size = sum(estimate_tokens(describe(r.inputs, r.inputs) + r.output + r.comment) for r in verdict)
        if len(chosen) + len(verdict) <= MOST_EXAMPLES and tokens + size <= EXAMPLE_TOKENS:
            chosen += verdict
            tokens += size
    return tuple(chosen)


def _shortened(text: str) -> str:
    return text if len(text) <= LESSON_CHARACTERS else f"{text[:LESSON_CHARACTERS]} [...]"
