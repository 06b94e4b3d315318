"""Measuring what each critique does to the score of the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from redraft.core.critique import Critique
from redraft.core.edits import apply_edits, read_edits
from redraft.core.errors import BadReplyError, ModelError
from redraft.core.value import Row
from redraft.evaluation.runner import Grader
from redraft.models.context import using
from redraft.optimizers.cases import Case
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.proposers.critiques import FREE, Proposer, gives_label, revise, users_critiques
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.self_refine import SelfRefine
from redraft.programs.tree import Tree

Fate = Literal["unreadable", "missed_the_fault", "gave_the_label", "harmful", "useless", "helped"]
# A proposer is not asked again once this many of its critiques have failed to help.
PATIENCE = 4
# Scores are sums of floats, and a rounding error is not a gain.
TOLERANCE = 1e-9


def credit(before: float, control: float, after: float) -> Fate:
    """Return a critique's effect. It helped only if its repair beat both the draft and a repair without it."""
    if after < before - TOLERANCE:
        return "harmful"
    return "helped" if after > max(before, control) + TOLERANCE else "useless"


class Credited(NamedTuple):
    """A critique, the rewrite that it led to, and the scores of that rewrite and of a repair without it."""

    case: Case
    origin: str
    fate: Fate
    critique: Critique | None = None
    rewrite: str | None = None
    after: float | None = None
    control: float | None = None


@dataclass
class Creditor:
    """Measures a critique's effect in one round of the `loop`."""

    loop: SelfRefine
    labels: Labels
    grade: Grader

    def case(self, row: Row, text: str) -> Case:
        tree = Tree(self.loop.spec, self.loop.spec.inputs_of(row))
        return Case(row, tree.inputs, tree[tree.add(text)], self.grade(row, text))

    def measure(self, case: Case, origin: str, propose: Proposer) -> Credited | None:
        """Propose a critique and try it out. Return `None` if there was none, or the provider failed."""
        try:
            critique = propose(case)
        except BadReplyError:
            return Credited(case, origin, "unreadable")
        except ModelError:
            return None
        return or_none(lambda: self._try(case, origin, critique)) if critique else None

    def repaired(self, case: Case, critique: Critique | None) -> str:
        """Return the text after one repair. The draft stands after a bad reply, or a repair that checks worse."""
        tree, text = Tree(self.loop.spec, case.inputs, other_fields=[{}]), case.draft.text
        tree.append(case.draft.with_findings(critique.finding) if critique else case.draft, None)
        if critique and self.loop.policy.applies_edits and (edits := read_edits(critique.feedback, text)):
            tree.add(apply_edits(text, edits), 0)
        else:
            repair = self.loop.policy.repairs[0]
            # With no feedback at all, the control is a rewrite that is told nothing.
            tree.rounds.append(repair)
            self.loop.write(tree, repair)
        return tree[-1].text if tree[-1].check_value >= case.draft.check_value else text

    def _try(self, case: Case, origin: str, critique: Critique) -> Credited:
        before = case.score.value
        if critique.approves:
            return Credited(case, origin, "missed_the_fault", critique)
        seen = f"{self.loop.spec.describe(case.inputs)}\n{case.draft.text}\n{critique.evidence}"
        # A critique that reveals the answer is dropped, unless it was made from the label. No critic could learn it.
        if origin != "label" and gives_label(critique.feedback, self.labels.of(case.row).values(), seen):
            return Credited(case, origin, "gave_the_label", critique)
        rewrite = self.repaired(case, critique)
        after = self.grade(case.row, rewrite).value
        if credit(before, before, after) != "helped":
            return Credited(case, origin, credit(before, before, after), critique, rewrite, after)
        control = self.grade(case.row, self.repaired(case, None)).value
        return Credited(case, origin, credit(before, control, after), critique, rewrite, after, control)


@dataclass
class Crediting:
    """Proposes critiques of the faulty train drafts in `cases`, within the stage's calls, and credits each one."""

    creditor: Creditor
    trials: Trials
    cases: list[Case]
    tried: list[Credited] = field(default_factory=list)

    @property
    def faulty(self) -> list[Case]:
        """The wrong drafts that the critic reads. Those that pass the checks come first, as only it can find them."""
        wrong = sorted((case for case in self.cases if not case.score.passed), key=lambda case: case.draft.failed)
        return [case for case in wrong if self.creditor.loop.policy.critic_reviews or case.draft.failed]

    @property
    def helped(self) -> list[Credited]:
        return [credited for credited in self.tried if credited.fate == "helped"]

    def try_users(self, written: Sequence[Mapping[str, Any]]) -> None:
        """Try the critiques that the user wrote, on up to half of the stage's calls."""
        own = users_critiques(self.creditor.loop, self.trials.train, written)
        if len(own) < len(written):
            self.trials.notes.append(
                f"{len(written) - len(own)} of your {len(written)} critiques are not of train rows, and were not used. "
                "To decide which rows are train, give the task a [data] table."
            )

        def measure(entry: tuple[Row, str, Critique]) -> Credited | None:
            row, draft, critique = entry
            return self.creditor.measure(self.creditor.case(row, draft), "user", lambda _: critique)

        self._try_each(measure, own, calls=self.trials.calls_left / 2)

    def try_comments(self, comments: Sequence[Comment], enough: int) -> None:
        """Try each comment on the output that it is about, until `enough` have helped or half the calls are spent."""

        def measure(comment: Comment) -> Credited | None:
            case = or_none(lambda: self.creditor.case(comment.row, comment.draft))
            return self.creditor.measure(case, "comment", lambda _: revise(comment.text)) if case else None

        floor = self.trials.calls_left / 2
        while comments and len(self._helped_cases()) < enough:
            batch, comments = comments[:PATIENCE], comments[PATIENCE:]
            self._try_each(measure, batch, calls=self.trials.calls_left - floor)

    def gather(self, proposers: dict[str, Proposer], enough: int) -> None:
        """Critique a few faulty drafts at a time, until `enough` have a helpful critique or the calls are spent.

        The model is asked for a critique only if none that is free has helped.
        """

        def measure(pair: tuple[Case, str]) -> Credited | None:
            return self.creditor.measure(*pair, proposers[pair[1]])

        waiting = self.faulty
        while waiting and len(self._helped_cases()) < enough:
            batch, waiting = waiting[:PATIENCE], waiting[PATIENCE:]
            for is_free in (True, False):
                names = [name for name in proposers if (name in FREE) == is_free and self._worth_asking(name)]
                pairs = [(case, name) for case in batch if id(case) not in self._helped_cases() for name in names]
                self._try_each(measure, pairs, calls_to_propose=0 if is_free else self.creditor.loop.critic.calls)

    def measure_again(self) -> None:
        """If the model or the metric is random, keep only the critiques that help in a second measurement too."""
        metric, is_greedy = self.creditor.grade.metric, self.creditor.loop.lm.is_greedy
        helped = [index for index, credited in enumerate(self.tried) if credited.fate == "helped"]
        if not helped or (is_greedy and all(metric(c.row, c.draft.text) == c.score for c in self.cases[:PATIENCE])):
            return

        def second_opinion(index: int) -> Fate:
            case, _, _, critique, rewrite, _, control = self.tried[index]
            with using(again=True):
                text = str(rewrite) if is_greedy else self.creditor.repaired(case, critique)
            return credit(metric(case.row, case.draft.text).value, control or 0.0, metric(case.row, text).value)

        fates: dict[int, Fate] = dict.fromkeys(helped, "useless")
        for batch in self.trials.in_batches(helped, self._calls_to_repair, self.trials.calls_left / 4):
            second = self.trials.map(lambda index: or_none(lambda: second_opinion(index)), batch)
            fates |= {index: fate or "helped" for index, fate in zip(batch, second, strict=True)}
        for index, fate in fates.items():
            self.tried[index] = self.tried[index]._replace(fate=fate)

    def _try_each(
        self,
        measure: Callable[[Any], Credited | None],
        items: Sequence[Any],
        calls_to_propose: int = 0,
        calls: float | None = None,
    ) -> None:
        for batch in self.trials.in_batches(items, calls_to_propose + 2 * self._calls_to_repair, calls):
            self.tried += filter(None, self.trials.map(measure, batch))

    @property
    def _calls_to_repair(self) -> int:
        loop = self.creditor.loop
        return int(loop.drafter.calls) + sum(check.model_calls for check in loop.spec.checks)

    def _helped_cases(self) -> set[int]:
        return {id(credited.case) for credited in self.helped}

    def _worth_asking(self, origin: str) -> bool:
        fates = [credited.fate for credited in self.tried if credited.origin == origin]
        return len(fates) < (2 * PATIENCE if origin in FREE else PATIENCE) or "helped" in fates
