"""The examples that credited critiques yield, for the critic and the refiner."""

from collections import Counter
from dataclasses import dataclass, field

from redraft.core.critique import Critique
from redraft.core.value import Row
from redraft.optimizers.credit import PATIENCE, Crediting, Trial
from redraft.optimizers.proposers.critiques import FREE
from redraft.optimizers.proposers.labels import label_output
from redraft.optimizers.record import Example, Funnel
from redraft.optimizers.trials import Case, or_none
from redraft.programs.program import Program


@dataclass
class Harvest(Crediting):
    pool: list[Example] = field(default_factory=list)

    def after(self, earlier: "Harvest | None") -> "Harvest":
        """This generation's record with the earlier ones'."""
        if earlier is None:
            return self
        lists = (earlier.cases + self.cases, earlier.tried + self.tried, earlier.pool + self.pool)
        return Harvest(self.loop, self.trials, *lists)

    def critiques(self) -> list[Example]:
        """Examples for the critic: the critiques that helped. `pool` is left with those that did not, too."""
        proposed = [trial for trial in self.tried if trial.after is not None]
        demos = [
            (t, self._demo(t.case.inputs, t.case.draft.text, t.critique))
            for t in proposed
            if t.critique and (t.fate == "helped" or self.loop.critic.calls == 1)
        ]
        examples = [(trial.fate, _example(trial, fields)) for trial, fields in demos if fields]
        self.pool = [example for _, example in examples]
        return [example for fate, example in examples if fate == "helped"]

    def approvals(self) -> list[Example]:
        approval = Critique(verdict="approve", scores=dict.fromkeys(self.loop.spec.rubric, 1.0))
        right, critic = self._right(), self.loop.critic
        if critic.calls > 1:
            # Its example holds evidence, which takes calls to gather.
            right = right[:PATIENCE] if critic.writes_feedback else []
        demos = [self._demo(inputs, text, approval) for inputs, text in right[: 4 * PATIENCE]]
        return [Example(fields=fields, origin="approval", before=1.0, after=1.0) for fields in demos if fields]

    def rewrites(self) -> list[Example]:
        """Examples for the refiner: feedback, and the better answer that it led to or that the label gives."""
        examples = []
        for trial in self.tried:
            case = trial.case
            label = label_output(self.trials, self.loop.spec, case.row) if trial.origin == "label" else None
            if trial.fate == "helped" or label:
                feedback = case.draft.but(critique=trial.critique).feedback
                fields = self.loop.refiner.example(case.inputs, case.draft.text, feedback, label or trial.rewrite)
                examples.append(_example(trial._replace(after=1.0, control=None) if label else trial, fields))
        return examples

    def faults(self) -> list[Row]:
        """Each faulty draft with the best account of its fault, for writing instructions from."""
        said = {
            id(t.case): t.critique.feedback
            for t in self.tried
            if t.critique and (t.origin in FREE or t.fate == "helped")
        }
        return [describe_fault(self.loop, case, said.get(id(case), "")) for case in self.faulty]

    def funnel(self, kept: int) -> Funnel:
        fates = Counter[str](trial.fate for trial in self.tried)
        proposed = fates["harmful"] + fates["useless"] + fates["helped"]
        counts = {"drafts": len(self.cases), "faulty_drafts": len(self.faulty), "approvals": len(self._right())}
        return Funnel(asked=len(self.tried), proposed=proposed, kept=kept, **counts, **fates)

    def _right(self) -> list[tuple[Row, str]]:
        """The right drafts; where no draft was right, the rewrites that were."""
        right = [(case.inputs, case.draft.text) for case in self.cases if case.score.passed]
        return right or [(trial.case.inputs, str(trial.rewrite)) for trial in self._helped() if trial.after == 1]

    def _demo(self, inputs: Row, draft: str, critique: Critique) -> Row | None:
        return or_none(lambda: self.loop.critic.example(inputs, draft, critique))


def describe_fault(program: Program, case: Case, fault: str = "") -> Row:
    fault = fault or case.score.feedback or f"It scored {case.score.value:.2f} of 1."
    return {"Input": program.spec.describe(case.inputs), "Draft": case.draft.text, "What was really wrong": fault}


def _example(trial: Trial, fields: Row) -> Example:
    return Example(
        fields=fields, origin=trial.origin, before=trial.case.score.value, after=trial.after, control=trial.control
    )
