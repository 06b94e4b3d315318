"""Crediting each critique by what it did to the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, ModelError
from redraft.core.value import Row
from redraft.models.context import using
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.proposers.critiques import FREE, Proposer, gives_label, revise, users_critiques
from redraft.optimizers.trials import Case, Trials, or_none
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
class Crediting:
    """Proposes critiques of the train drafts, and tries each one out in one round of the `loop`."""

    loop: SelfRefine
    trials: Trials
    cases: list[Case]
    tried: list[Trial] = field(default_factory=list)

    @property
    def faulty(self) -> list[Case]:
        """The wrong drafts that can reach the critic. Those that no check catches come first, as only it can."""
        wrong = sorted((case for case in self.cases if not case.score.passed), key=lambda case: case.draft.failed)
        reads_all = self.loop.settings.review_passing or not self.loop.spec.checks
        return [case for case in wrong if reads_all or case.draft.failed]

    @property
    def has_helped(self) -> bool:
        return bool(self._helped())

    def try_users(self, written: Sequence[Mapping[str, Any]], calls: float) -> None:
        own = users_critiques(self.loop, self.trials.train, written)
        if len(own) < len(written):
            self.trials.notes.append(
                f"{len(written) - len(own)} of your {len(written)} critiques are not of train rows, and were not used. "
                "To decide which rows are train, give the task a [data] table."
            )

        def attempt(entry: tuple[Row, str, Critique]) -> Trial | None:
            row, draft, critique = entry
            return self.propose(self.case(row, draft), "user", lambda _: critique)

        self._try_each(attempt, own, 2 * self._calls_to_repair, calls)

    def try_comments(self, comments: Sequence[Comment], calls: float, enough: int) -> None:
        """Try each comment on the output that it is about, until `enough` have helped or `calls` are spent."""

        def attempt(comment: Comment) -> Trial | None:
            case = or_none(lambda: self.case(comment.row, comment.draft))
            return self.propose(case, "comment", lambda _: revise(comment.text)) if case else None

        floor = self.trials.calls_left - calls
        while comments and len(self._helped_cases()) < enough:
            batch, comments = comments[:PATIENCE], comments[PATIENCE:]
            self._try_each(attempt, batch, 2 * self._calls_to_repair, self.trials.calls_left - floor)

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
                left = self.trials.calls_left - floor
                self._try_each(lambda pair: self.propose(pair[0], pair[1], sources[pair[1]]), pairs, most, left)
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

    def _try_each(self, attempt: Callable[[Any], Trial | None], items: Sequence[Any], each: int, calls: float) -> None:
        for batch in self.trials.in_batches(items, each, calls):
            self.tried += filter(None, self.trials.map(attempt, batch))

    def _try(self, case: Case, origin: str, critique: Critique) -> Trial:
        spec, before = self.loop.spec, case.score.value
        if critique.approves:
            return Trial(case, origin, "missed_the_fault", critique)
        seen = f"{spec.describe(case.inputs)}\n{case.draft.text}\n{critique.evidence}"
        # No critic could learn to hand over an answer. A label's difference is made to show what would be right.
        labels = () if origin == "label" else self.trials.labels(case.row, spec.inputs).values()
        if gives_label(critique.feedback, labels, seen):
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
        metric, is_greedy = self.trials.grade.metric, self.loop.lm.is_greedy
        helped = [index for index, trial in enumerate(self.tried) if trial.fate == "helped"]
        if not helped or (is_greedy and all(metric(c.row, c.draft.text) == c.score for c in self.cases[:PATIENCE])):
            return

        def second_opinion(index: int) -> Fate:
            case, _, _, critique, rewrite, _, control = self.tried[index]
            with using(again=True):
                text = str(rewrite) if is_greedy else self._repaired(case, critique)
            return credit(metric(case.row, case.draft.text).value, control or 0.0, metric(case.row, text).value)

        fates: dict[int, Fate] = dict.fromkeys(helped, "useless")
        for batch in self.trials.in_batches(helped, self._calls_to_repair, self.trials.calls_left / 4):
            second = self.trials.map(lambda index: or_none(lambda: second_opinion(index)), batch)
            fates |= {index: fate or "helped" for index, fate in zip(batch, second, strict=True)}
        for index, fate in fates.items():
            self.tried[index] = self.tried[index]._replace(fate=fate)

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

    def _worth_asking(self, origin: str) -> bool:
        fates = [trial.fate for trial in self.tried if trial.origin == origin]
        return len(fates) < (2 * PATIENCE if origin in FREE else PATIENCE) or "helped" in fates
