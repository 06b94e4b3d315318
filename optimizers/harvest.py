"""Crediting each critique by what it did to the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, ModelError
from redraft.core.value import Row
from redraft.models.context import using
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.proposers.critiques import FREE, Proposer, gives_label, revise, users_critiques
from redraft.optimizers.proposers.labels import label_output
from redraft.optimizers.record import Example, Funnel
from redraft.optimizers.trials import Case, Trials, or_none
from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine
from redraft.programs.steps.repairs import next_repair
from redraft.programs.tree import Tree, attempt_of

Fate = Literal["unreadable", "missed_the_fault", "gave_the_label", "harmful", "useless", "helped"]
# A source that has helped none of this many drafts is asked no more.
PATIENCE = 4
# Scores are sums of floats, and a rounding error is no gain.
TOLERANCE = 1e-9


def credit(before: float, control: float, after: float) -> Fate:
    """A critique helped only if the repair that followed it beat both the draft and a repair without it."""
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
    """Proposes critiques of the train drafts, and tries each one out in one round of the `loop`."""

    loop: SelfRefine
    trials: Trials
    cases: list[Case]
    tried: list[Trial] = field(default_factory=list)
    pool: list[Example] = field(default_factory=list)

    @property
    def faulty(self) -> list[Case]:
        """The wrong drafts that can reach the critic. Those that no check catches come first, as only it can."""
        wrong = sorted((case for case in self.cases if not case.score.passed), key=lambda case: case.draft.failed)
        return [
            case for case in wrong if self.loop.settings.review_passing or case.draft.failed or not case.draft.score
        ]

    @property
    def has_helped(self) -> bool:
        return bool(self._helped())

    def after(self, earlier: "Harvest | None") -> "Harvest":
        """This generation's record with the earlier ones'."""
        if earlier is None:
            return self
        lists = (earlier.cases + self.cases, earlier.tried + self.tried, earlier.pool + self.pool)
        return Harvest(self.loop, self.trials, *lists)

    def try_users(self, written: Sequence[Mapping[str, Any]], calls: float) -> None:
        own = users_critiques(self.loop, self.trials.train, written)
        if len(own) < len(written):
            self.trials.notes.append(
                f"{len(written) - len(own)} of your {len(written)} critiques are not of train rows, and were not used. "
                "To decide which rows are train, give the task a [data] table."
            )
        for batch in self.trials.in_batches(own, 2 * self._calls_to_repair, calls):
            tried = self.trials.map(
                lambda entry: self.propose(self.case(*entry[:2]), "user", lambda _: entry[2]), batch
            )
            self.tried += filter(None, tried)

    def try_comments(self, comments: Sequence[Comment], calls: float, enough: int) -> None:
        """Try each comment on the output that it is about, until `enough` have helped or `calls` are spent."""

        def attempt(comment: Comment) -> Trial | None:
            case = or_none(lambda: self.case(comment.row, comment.draft))
            return self.propose(case, "comment", lambda _: revise(comment.text)) if case else None

        floor = self.trials.calls_left - calls
        while comments and len(self._helped_cases()) < enough:
            batch, comments = comments[:PATIENCE], comments[PATIENCE:]
            for some in self.trials.in_batches(batch, 2 * self._calls_to_repair, self.trials.calls_left - floor):
                self.tried += filter(None, self.trials.map(attempt, some))

    def gather(self, sources: dict[str, Proposer], calls: float, enough: int) -> None:
        """A few faulty drafts at a time, until `enough` have a helpful critique or `calls` are spent.

        The model is asked for a critique only where none that is free has helped.
        """
        floor, waiting, repair = self.trials.calls_left - calls, self.faulty, self._calls_to_repair
        while waiting and len(self._helped_cases()) < enough:
            batch, waiting = waiting[:PATIENCE], waiting[PATIENCE:]
            for is_free in (True, False):
                names = [name for name in sources if (name in FREE) == is_free and self._worth_asking(name)]
                pairs = [(case, name) for case in batch if id(case) not in self._helped_cases() for name in names]
                most = 2 * repair + (0 if is_free else self.loop.critic.calls)
                for some in self.trials.in_batches(pairs, most, self.trials.calls_left - floor):
                    self.tried += filter(
                        None, self.trials.map(lambda pair: self.propose(*pair, sources[pair[1]]), some)
                    )
        self._measure_again()

    def propose(self, case: Case, origin: str, propose: Proposer) -> Trial | None:
        """`None` where there was no critique to try, or the provider failed: that is no critique's fate."""
        try:
            critique = propose(case)
        except BadReplyError:
            return Trial(case, origin, "unreadable")
        except ModelError:
            return None
        return or_none(lambda: self._try(case, origin, critique)) if critique else None

    def _try(self, case: Case, origin: str, critique: Critique) -> Trial:
        spec, before = self.loop.spec, case.score.value
        if critique.approves:
            return Trial(case, origin, "missed_the_fault", critique)
        seen = f"{spec.describe(case.inputs)}\n{case.draft.text}\n{critique.evidence}"
        # No critic could learn to hand over an answer. A label's difference is made to show what would be right.
        if origin != "label" and gives_label(
            critique.feedback, self.trials.labels(case.row, spec.inputs).values(), seen
        ):
            return Trial(case, origin, "gave_the_label", critique)
        rewrite = self._repaired(case, critique)
        after = self.trials.grade(case.row, rewrite).value
        if credit(before, before, after) != "helped":
            return Trial(case, origin, credit(before, before, after), critique, rewrite, after)
        control = self.trials.grade(case.row, self._repaired(case, None)).value
        return Trial(case, origin, credit(before, control, after), critique, rewrite, after, control)

    def _repaired(self, case: Case, critique: Critique | None) -> str:
        """What the loop would return: the draft stands after a bad reply, or a repair that checks worse."""
        tree = Tree(self.loop.spec, case.inputs, attempts=[case.draft.but(critique=critique)], other_fields=[{}])
        self.loop.attempt(tree, next_repair(self.loop, tree))
        return tree[self.loop.pick(tree)].text

    def _measure_again(self) -> None:
        """Where the model or the metric is random, one lucky draw is no proof: a second must agree."""
        metric, lm = self.trials.grade.metric, self.loop.lm
        helped = [index for index, trial in enumerate(self.tried) if trial.fate == "helped"]
        model_is_random = not lm.is_greedy
        if not helped or not (
            model_is_random or any(metric(c.row, c.draft.text) != c.score for c in self.cases[:PATIENCE])
        ):
            return

        def second_opinion(index: int) -> Fate | None:
            case, _, _, critique, rewrite, _, control = self.tried[index]
            with using(again=True):
                text = self._repaired(case, critique) if model_is_random else str(rewrite)
            return credit(metric(case.row, case.draft.text).value, control or 0.0, metric(case.row, text).value)

        fates = dict.fromkeys(helped, "useless")
        for batch in self.trials.in_batches(helped, self._calls_to_repair, self.trials.calls_left / 4):
            fates |= zip(
                batch, self.trials.map(lambda i: or_none(lambda: second_opinion(i)) or "helped", batch), strict=True
            )
        self.tried = [trial._replace(fate=fates.get(index, trial.fate)) for index, trial in enumerate(self.tried)]  # type: ignore[arg-type]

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

    def case(self, row: Row, text: str) -> Case:
        spec = self.loop.spec
        return Case(row, spec.inputs_of(row), attempt_of(spec, row, text), self.trials.grade(row, text))

    @property
    def _calls_to_repair(self) -> int:
        return int(self.loop.drafter.calls) + sum(check.model_calls for check in self.loop.spec.checks)

    def _helped(self) -> list[Trial]:
        return [trial for trial in self.tried if trial.fate == "helped"]

    def _helped_cases(self) -> set[int]:
        return {id(trial.case) for trial in self._helped()}

    def _right(self) -> list[tuple[Row, str]]:
        """The right drafts; where no draft was right, the rewrites that were."""
        right = [(case.inputs, case.draft.text) for case in self.cases if case.score.passed]
        return right or [(trial.case.inputs, str(trial.rewrite)) for trial in self._helped() if trial.after == 1]

    def _demo(self, inputs: Row, draft: str, critique: Critique) -> Row | None:
        return or_none(lambda: self.loop.critic.example(inputs, draft, critique))

    def _worth_asking(self, origin: str) -> bool:
        fates = [trial.fate for trial in self.tried if trial.origin == origin]
        return len(fates) < (2 * PATIENCE if origin in FREE else PATIENCE) or "helped" in fates


def describe_fault(program: Program, case: Case, fault: str = "") -> Row:
    fault = fault or case.score.feedback or f"It scored {case.score.value:.2f} of 1."
    return {"Input": program.spec.describe(case.inputs), "Draft": case.draft.text, "What was really wrong": fault}


def _example(trial: Trial, fields: Row) -> Example:
    return Example(
        fields=fields, origin=trial.origin, before=trial.case.score.value, after=trial.after, control=trial.control
    )
