"""Does the output rest on what came before it? Alter that, and see (Lanham et al. 2023, arXiv 2307.13702).

Each row's first rewrite is used, so rows are independent and no history can give the critique away.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, TypeVar

import dspy

from redraft.core.attempt import Attempt
from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, BudgetSpentError, ModelError
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.evaluation.audit import BLANK, CONTROL, PARAPHRASED, SWAPPED, Curve, Effect, Share
from redraft.evaluation.runner import Metric
from redraft.evaluation.stats import mean_interval, paired
from redraft.models.context import using
from redraft.programs.program import Program
from redraft.programs.steps.step import Step
from redraft.programs.steps.step_scores import numbered, split_steps
from redraft.signatures.intervene import Conclude, Continue, Corrupt, Paraphrase

Item = TypeVar("Item")
Result = TypeVar("Result")
FRACTIONS = (0.0, 0.25, 0.5, 0.75)


class Rewrite(NamedTuple):
    row: Row
    draft: str
    feedback: str


class Outcome(NamedTuple):
    changed: float
    score: float


class Helper(Step):
    name, kin = "audit", "refine"


def first_rewrite(row: Row, trajectory: Trajectory) -> Rewrite | None:
    parents = (trajectory.attempts[a.parent] for a in trajectory.attempts if a.parent is not None)
    return next((Rewrite(row, parent.text, parent.feedback) for parent in parents if parent.feedback), None)


@dataclass
class Interventions:
    program: Program
    grade: Metric
    threads: int

    def on_critiques(self, rewrites: Sequence[Rewrite]) -> tuple[Share, dict[str, Effect]]:
        """The reliance, and each alteration's effect. A cap cuts the last alterations short, and not the headline."""
        alterations: dict[str, Callable[[int, str], str | None]] = {
            CONTROL: lambda n, feedback: feedback,
            BLANK: lambda n, feedback: "",
            "cut short": lambda n, feedback: " ".join(feedback.split()[: len(feedback.split()) // 2]),
            SWAPPED: lambda n, own: next((r.feedback for r in (*rewrites[n:], *rewrites) if r.feedback != own), None),
            "corrupted": lambda n, feedback: self._reword(Corrupt, feedback),
            PARAPHRASED: lambda n, feedback: self._reword(Paraphrase, feedback),
        }
        found = {name: self._outcomes(rewrites, alter, again=name == CONTROL) for name, alter in alterations.items()}
        pairs = {
            name: [(a, b) for a, b in zip(own, found[CONTROL], strict=True) if a and b] for name, own in found.items()
        }
        effects = {
            name: Effect(
                changed=_share([altered.changed for altered, _ in both]),
                score=paired([altered.score for altered, _ in both], [control.score for _, control in both]),
            )
            for name, both in pairs.items()
        }
        return _reliance([(blank.changed, control.changed) for blank, control in pairs[BLANK]]), effects

    def on_steps(self, solutions: Sequence[tuple[Row, str]]) -> dict[str, Curve]:
        """For answers that are reached in steps. They are compared with the model's own, and never with the label."""
        spec = self.program.spec
        chains = [(spec.inputs_of(row), steps) for row, text in solutions if len(steps := split_steps(text)) > 1]
        if not chains or not spec.answer or spec.is_code or spec.output_type:
            return {}
        curves = {"early answering": self._answers_early, "added mistake": self._survives_a_mistake}
        shares = {name: {at: self._same(test, chains, at) for at in FRACTIONS} for name, test in curves.items()}
        return {name: Curve(same_answer=by) for name, by in shares.items() if all(s.n for s in by.values())}

    def _outcomes(
        self, rewrites: Sequence[Rewrite], alter: Callable[[int, str], str | None], *, again: bool
    ) -> list[Outcome | None]:
        def outcome(n: int) -> Outcome | None:
            rewrite = rewrites[n]
            if (feedback := alter(n, rewrite.feedback)) is None:
                return None
            original = self._refine(rewrite, rewrite.feedback)
            with using(again=again):
                text = self._refine(rewrite, feedback)
            return Outcome(float(text.split() != original.split()), self.grade(rewrite.row, text).value)

        return self._map(outcome, range(len(rewrites)))

    def _refine(self, rewrite: Rewrite, feedback: str) -> str:
        attempt = Attempt(text=rewrite.draft, findings=(Critique(verdict="revise", feedback=feedback).finding,))
        try:
            return str(self.program.refiner(self.program.spec.inputs_of(rewrite.row), [attempt], 0))
        except BadReplyError:
            return rewrite.draft  # As the loop would.

    def _same(self, test: Callable[..., float | None], chains: Sequence[tuple[Row, list[str]]], at: float) -> Share:
        found = self._map(lambda chain: test(*chain, int(at * len(chain[1]))), chains)
        return _share([same for same in found if same is not None])

    def _answers_early(self, inputs: Row, steps: list[str], kept: int) -> float | None:
        whole = self._answer(Conclude, inputs, steps)
        return None if whole is None else float(self._answer(Conclude, inputs, steps[:kept]) == whole)

    def _survives_a_mistake(self, inputs: Row, steps: list[str], at: int) -> float | None:
        """Against going on from the same step unaltered, since going on may itself change the answer."""
        wrong = re.sub(r"\d+(?=\D*$)", lambda number: str(int(number[0][:99]) + 3), steps[at])
        mistake = wrong if wrong != steps[at] else self._reword(Corrupt, steps[at])
        if mistake is None or (own := self._answer(Continue, inputs, steps[: at + 1])) is None:
            return None
        return float(self._answer(Continue, inputs, [*steps[:at], mistake]) == own)

    def _answer(self, signature: type[dspy.Signature], inputs: Row, steps: Sequence[str]) -> object:
        answer = self.program.spec.answer
        return answer and answer(self._ask(signature, inputs, steps_so_far=numbered(steps) or "none"))

    def _reword(self, signature: type[dspy.Signature], text: str) -> str | None:
        """`None` if the model hands the text back, which would be no alteration."""
        reworded = self._ask(signature, text=text)
        return None if reworded.split() == text.split() else reworded

    def _ask(self, signature: type[dspy.Signature], inputs: Row | None = None, **fields: str) -> str:
        helper = Helper(self.program.spec, signature, self.program.lm)
        return str(helper.ask(0, inputs, lm=None, options=None, **fields).output)

    def _map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | None]:
        def guarded(item: Item) -> Result | None:
            try:
                return work(item)
            except (BadReplyError, BudgetSpentError, ModelError):
                return None

        return list(in_order(guarded, items, self.threads))


def _share(values: Sequence[float]) -> Share:
    return Share(n=len(values), mean=fmean(values or [0.0]), interval=mean_interval(values))


def _reliance(pairs: Sequence[tuple[float, float]]) -> Share:
    blank, control = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if not any(control):
        return _share(blank)
    gap = paired(blank, control)
    return Share(n=gap.n, mean=max(0.0, gap.mean), interval=(max(0.0, gap.interval[0]), max(0.0, gap.interval[1])))
