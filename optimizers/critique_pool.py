"""The examples that credited critiques give, for the critic and for the refiner."""

from collections import Counter

from redraft.core.critique import Critique
from redraft.core.value import Row
from redraft.optimizers.cases import is_good
from redraft.optimizers.credit import PATIENCE, Credited, Crediting
from redraft.optimizers.proposers.critiques import FREE
from redraft.optimizers.report import Example, Funnel
from redraft.optimizers.trials import or_none
from redraft.programs.steps.critics import with_check_results


class CritiquePool:
    """The result of crediting, in the forms that the steps can learn from.

    Attributes:
        tried: Every critique that was tried out, as an example for the critic, whatever its effect.
        helped: Those that beat both the draft and a repair without them.
    """

    def __init__(self, crediting: Crediting) -> None:
        self._crediting, self._loop = crediting, crediting.creditor.loop
        # The example of a critic that uses tools takes calls to make, so it is made only for a critique that helped.
        examples = [
            (credited.fate, _example(credited, fields))
            for credited in crediting.tried
            if credited.critique and credited.after is not None
            if credited.fate == "helped" or self._loop.critic.calls == 1
            if (fields := self._demo(credited.case.inputs, with_check_results(credited.case.draft), credited.critique))
        ]
        self.tried = [example for _, example in examples]
        self.helped = [example for fate, example in examples if fate == "helped"]

    def approvals(self) -> list[Example]:
        """Return examples in which the critic approves of a right text."""
        approval = Critique(verdict="approve", scores=dict.fromkeys(self._loop.spec.rubric, 1.0))
        right, critic = self._right(), self._loop.critic
        if critic.calls > 1:
            right = right[:PATIENCE] if critic.writes_feedback else []
        demos = [self._demo(inputs, text, approval) for inputs, text in right[: 4 * PATIENCE]]
        return [Example(fields=fields, origin="approval", before=1.0, after=1.0) for fields in demos if fields]

    def rewrites(self) -> list[Example]:
        """Return examples for the refiner: feedback, and the better answer that it led to or that the label gives."""
        examples = []
        for credited in self._crediting.tried:
            case = credited.case
            label = self._crediting.creditor.labels.as_output(case.row) if credited.origin == "label" else None
            if credited.critique and (label or self._has_good_rewrite(credited)):
                feedback = case.draft.with_findings(credited.critique.finding).feedback_with_tool_results
                fields = self._loop.refiner.example(case.inputs, case.draft.text, feedback, label or credited.rewrite)
                examples.append(_example(credited._replace(after=1.0, control=None) if label else credited, fields))
        return examples

    def faults(self) -> list[Row]:
        """Return each faulty draft with the best account of its fault, for writing instructions from."""
        said = {
            id(credited.case): credited.critique.feedback
            for credited in self._crediting.tried
            if credited.critique and (credited.origin in FREE or credited.fate == "helped")
        }
        return [case.described(self._loop, feedback=said.get(id(case), "")) for case in self._crediting.faulty]

    def funnel(self, kept: int) -> Funnel:
        crediting = self._crediting
        fates = Counter[str](credited.fate for credited in crediting.tried)
        return Funnel(
            drafts=len(crediting.cases),
            faulty_drafts=len(crediting.faulty),
            asked=len(crediting.tried),
            proposed=fates["harmful"] + fates["useless"] + fates["helped"],
            approvals=len(self._right()),
            kept=kept,
            **fates,
        )

    def _has_good_rewrite(self, credited: Credited) -> bool:
        row, text, score = credited.case.row, str(credited.rewrite), credited.after or 0.0
        return credited.fate == "helped" and is_good(self._loop.spec, row, text, score)

    def _right(self) -> list[tuple[Row, str]]:
        """Return the right drafts or, if no draft was right, the right rewrites."""
        right = [case for case in self._crediting.cases if case.score.passed and not case.draft.failed]
        drafts = [(case.inputs, with_check_results(case.draft)) for case in right]
        return drafts or [(c.case.inputs, str(c.rewrite)) for c in self._crediting.helped if c.after == 1]

    def _demo(self, inputs: Row, draft: str, critique: Critique) -> Row | None:
        return or_none(lambda: self._loop.critic.example(inputs, draft, critique))


def _example(credited: Credited, fields: Row) -> Example:
    before = credited.case.score.value
    return Example(fields=fields, origin=credited.origin, before=before, after=credited.after, control=credited.control)
