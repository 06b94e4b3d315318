"""Crediting each critique by what it did to the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, ModelError
from redraft.core.value import Row
from redraft.optimizers.proposals import Case, Proposer, gives_label, users_critiques
from redraft.optimizers.record import Example, Funnel
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.program import Program
from redraft.programs.tree import attempt_of

Fate = Literal["unreadable", "missed_the_fault", "gave_the_label", "harmful", "useless", "helped"]
# A source that has helped none of this many drafts is asked no more.
PATIENCE = 4
# Scores are sums of floats, and a rounding error is no gain.
TOLERANCE = 1e-9


def credit(before: float, control: float, after: float) -> Fate:
    """A critique helped only if the rewrite that followed it beat both the draft and a rewrite with no feedback."""
    if after < before - TOLERANCE:
        return "harmful"
    return "helped" if after > max(before, control) + TOLERANCE else "useless"


class Trial(NamedTuple):
    case: Case
    origin: str
    fate: Fate
    critique: Critique | None = None
    rewrite: str | None = None
    after: float | None = None
    control: float | None = None


@dataclass
class Harvest:
    """Proposes critiques of the train drafts and tries each one out."""

    program: Program
    trials: Trials
    cases: list[Case]
    tried: list[Trial] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._refiner = self.program.refiner.deepcopy()
        lm = getattr(self._refiner, "lm", None)
        self._model_is_random = lm is not None and (bool(lm.kwargs.get("temperature")) or lm.reasons)
        if lm is not None and lm.kwargs.get("temperature") and not lm.reasons:
            self._refiner.model = lm.copy(temperature=0.0)

    @property
    def faulty(self) -> list[Case]:
        # A draft that passes its checks never reaches the critic.
        return [c for c in self.cases if not c.score.passed and not (c.draft.score and c.draft.score.passed)]

    def gather(
        self, sources: dict[str, Proposer], written: Sequence[Mapping[str, Any]], calls: float, enough: int
    ) -> None:
        """A few faulty drafts at a time, until `enough` have a helpful critique or `calls` are spent."""
        floor = self.trials.calls_left - calls
        own = [
            (self.case(row, draft), critique)
            for row, draft, critique in users_critiques(self.program, self.trials.train, written)
        ]
        if len(own) < len(written):
            self.trials.notes.append(
                f"{len(written) - len(own)} of your {len(written)} critiques are not of train rows, and were not used. "
                "To decide which rows are train, give the task a [data] table."
            )
        for batch in self.trials.in_batches(own, 2, calls / 2):
            tried = self.trials.map(lambda entry: or_none(lambda: self._try(entry[0], "user", entry[1])), batch)
            self.tried += filter(None, tried)
        waiting = self.faulty
        while waiting:
            active = [name for name in sources if self._worth_asking(name)] or list(sources)
            affordable = int((self.trials.calls_left - floor) // (1 + (1 + self.program.critic.calls) * len(active)))
            size = min(affordable, PATIENCE if waiting == self.faulty else 2 * PATIENCE)
            if size < 1:
                break
            pairs = [(case, name) for name in active for case in waiting[:size]]
            proposed = self.trials.map(lambda pair: self.propose(*pair, sources[pair[1]]), pairs)
            self.tried += filter(None, proposed)
            helped = {id(trial.case) for trial in self.tried if trial.fate == "helped"}
            waiting = waiting[size:] if len(helped) < enough else []
        self._measure_again()

    def critiques(self) -> list[Example]:
        return [
            self._example(trial, **fields)
            for trial in self.tried
            if trial.fate == "helped" and trial.critique
            if (fields := self._demo(trial.case.inputs, trial.case.draft.text, trial.critique))
        ]

    def approvals(self) -> list[Example]:
        approval = Critique(verdict="approve", scores=dict.fromkeys(self.program.assignment.rubric, 1.0))
        right, critic = self._right(), self.program.critic
        if critic.calls > 1:
            # Its example holds evidence, which takes calls to gather.
            right = right[:PATIENCE] if critic.writes_feedback else []
        demos = [self._demo(inputs, text, approval) for inputs, text in right]
        return [Example(fields=fields, origin="approval", before=1.0, after=1.0) for fields in demos if fields]

    def rewrites(self) -> list[Example]:
        """Examples for the refiner: feedback that it followed to a better answer."""
        return [
            self._example(
                t, draft=t.case.draft.text, feedback=t.case.draft.but(critique=t.critique).feedback, output=t.rewrite
            )
            for t in self.tried
            if t.fate == "helped"
        ]

    def funnel(self, kept: int) -> Funnel:
        fates = Counter[str](trial.fate for trial in self.tried)
        return Funnel(
            drafts=len(self.cases),
            faulty_drafts=len(self.faulty),
            asked=len(self.tried),
            proposed=fates["harmful"] + fates["useless"] + fates["helped"],
            approvals=len(self._right()),
            kept=kept,
            **fates,
        )

    def _right(self) -> list[tuple[Row, str]]:
        """The right drafts; where no draft was right, the rewrites that were."""
        right = [(case.inputs, case.draft.text) for case in self.cases if case.score.passed]
        return right or [(t.case.inputs, str(t.rewrite)) for t in self.tried if t.fate == "helped" and t.after == 1]

    def _demo(self, inputs: Row, draft: str, critique: Critique) -> Row | None:
        return or_none(lambda: self.program.critic.example(inputs, draft, critique))

    def _worth_asking(self, origin: str) -> bool:
        fates = [trial.fate for trial in self.tried if trial.origin == origin]
        # The metric's feedback costs no call to propose.
        return origin == "metric" or len(fates) < PATIENCE or "helped" in fates

    def propose(self, case: Case, origin: str, propose: Proposer) -> Trial | None:
        try:
            critique = propose(case)
        except BadReplyError:
            return Trial(case, origin, "unreadable")
        except ModelError:
            return None
        return or_none(lambda: self._try(case, origin, critique)) if critique else None

    def _try(self, case: Case, origin: str, critique: Critique) -> Trial:
        if critique.approves:
            return Trial(case, origin, "missed_the_fault", critique)
        seen = f"{self._describe(case.inputs)}\n{case.draft.text}"
        if gives_label(critique.feedback, self.trials.labels(case.row), f"{seen}\n{critique.evidence}"):
            return Trial(case, origin, "gave_the_label", critique)
        before = case.score.value
        rewrite = self._rewrite(case, critique)
        after = before if rewrite is None else self.trials.grade(case.row, rewrite).value
        if credit(before, before, after) != "helped":
            return Trial(case, origin, credit(before, before, after), critique, rewrite, after)
        try:
            control = self.trials.grade(case.row, self._refiner(case.inputs, [case.draft], 0)).value
        except BadReplyError:
            control = before  # The loop would have kept the draft.
        except ModelError:
            return Trial(case, origin, "useless", critique, rewrite, after)
        return Trial(case, origin, credit(before, control, after), critique, rewrite, after, control)

    def _rewrite(self, case: Case, critique: Critique | None, sample: int = 0) -> str | None:
        attempts = [case.draft.but(critique=critique)]
        # A refiner of the user's own need not know of samples.
        return or_none(lambda: self._refiner(case.inputs, attempts, 0, **({"sample": sample} if sample else {})))

    def _measure_again(self) -> None:
        """Where the model or the metric is random, one lucky draw is no proof: a second must agree."""
        metric = self.trials.grade.metric
        helped = [index for index, trial in enumerate(self.tried) if trial.fate == "helped"]
        if not helped:
            return
        metric_is_random = any(metric(c.row, c.draft.text).value != c.score.value for c in self.cases[:PATIENCE])
        if not (metric_is_random or self._model_is_random):
            return

        def second_opinion(trial: Trial) -> Trial:
            rewrite = self._rewrite(trial.case, trial.critique, sample=1) if self._model_is_random else trial.rewrite
            before = metric(trial.case.row, trial.case.draft.text).value
            after = before if rewrite is None else metric(trial.case.row, rewrite).value
            return trial._replace(fate=credit(before, trial.control or 0.0, after))

        unconfirmed = set(helped)
        for batch in self.trials.in_batches(helped, 1, self.trials.calls_left / 4):
            for index, trial in zip(
                batch, self.trials.map(lambda i: second_opinion(self.tried[i]), batch), strict=True
            ):
                self.tried[index] = trial
                unconfirmed.remove(index)
        for index in unconfirmed:
            self.tried[index] = self.tried[index]._replace(fate="useless")

    def case(self, row: Row, text: str) -> Case:
        assignment = self.program.assignment
        return Case(row, assignment.inputs_of(row), attempt_of(assignment, row, text), self.trials.grade(row, text))

    def _describe(self, inputs: Row) -> str:
        return self.program.assignment.describe(inputs)

    def _example(self, trial: Trial, **fields: Any) -> Example:
        return Example(
            fields={"task_input": self._describe(trial.case.inputs), **fields},
            origin=trial.origin,
            before=trial.case.score.value,
            after=trial.after,
            control=trial.control,
        )
