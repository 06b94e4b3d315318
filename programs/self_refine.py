"""Self-Refine (Madaan et al. 2023, arXiv 2303.17651): draft, then critique and refine until a rule says stop.

Unlike the paper's code, it stops on a typed verdict and never on a label, and a bad reply loses nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError
from redraft.core.trajectory import AGAINST_KNOWN_VALUES, Attempt, StopReason
from redraft.programs.program import Program
from redraft.programs.runnable import Source
from redraft.programs.settings import LoopSettings
from redraft.programs.steps import known_values, repairs, select, stop
from redraft.programs.steps.critics import Critic
from redraft.programs.steps.similarity import Similarity, word_similarity
from redraft.programs.steps.step import Models
from redraft.programs.steps.writers import Refiner
from redraft.programs.tree import Tree


class SelfRefine(Program):
    """The loop, for a DSPy signature, a string such as "question -> answer", a DSPy module that drafts, or a `Task`.

    Each part can be your own: `drafter`, `critic`, `refiner`, `repair`, `stop_when` and `select`.
    """

    name = "self-refine"
    settings_type = LoopSettings
    settings: LoopSettings
    is_chain = True
    stop_rules: Sequence[stop.StopRule] = stop.RULES

    def grow(self, tree: Tree) -> StopReason:
        self.attempt(tree, "resample")
        while not (reason := self.stop(tree)):
            repair = repairs.next_repair(self, tree)
            if self.needs_critique(tree, repair):
                self.criticise(tree)
                if reason := stop.approved(self, tree):
                    return reason
            self.attempt(tree, repair)
        if self.settings.rates_every_attempt(bool(self.spec.checks)) and reason in ("round_limit", "unchanged"):
            self.criticise(tree)
        return reason

    def pick(self, tree: Tree) -> int:
        finalists = select.finalists(tree.attempts, tree.standing)
        selector = self.select or select.SELECTORS[self.settings.pick]
        return finalists[selector([tree[index] for index in finalists])]

    def attempt(self, tree: Tree, repair: str) -> None:
        """Add an attempt, which the checks then score. A bad reply costs the round."""
        try:
            if text := repairs.by_the_edits(self, tree):
                tree.add(text, parent=tree.last)
            else:
                tree.add(self.repairs[repair](self, tree), parent=None if repair == "resample" else tree.last)
        except BadReplyError as error:
            tree.lose_round(error)
            return
        if objection := known_values.objection(self.settings.known_values, self.spec, tree.inputs, tree[-1].text):
            tree.update(tree.last, critique=objection, note=AGAINST_KNOWN_VALUES)

    def stop(self, tree: Tree) -> StopReason | None:
        reason = "bad_reply" if tree.lost_last_round else self.first_reason(tree)
        if reason in stop.CONTENT and tree[-1].note == AGAINST_KNOWN_VALUES:
            return stop.round_limit(self, tree)
        return None if reason in stop.STUCK and repairs.has_another_way(self, tree) else reason

    def first_reason(self, tree: Tree) -> StopReason | None:
        return next((reason for rule in self.stop_rules if (reason := rule(self, tree))), None)

    def needs_critique(self, tree: Tree, repair: str) -> bool:
        """The critic is asked for its verdict where no check has given one, and for its feedback where that is read."""
        if not tree.attempts or tree[-1].critique:
            return False
        is_read = repair not in repairs.IGNORE_FEEDBACK
        if tree[-1].failed:
            return is_read and (self.settings.ask_critic or not self.spec.checks)
        return is_read or self.settings.ask_critic or bool(tree[-1].score)

    def criticise(self, tree: Tree) -> None:
        try:
            tree.update(tree.last, critique=self.critique(tree))
        except BadReplyError as error:
            if not tree[-1].failed:
                raise
            tree.bad_replies.append(str(error))  # The checks' messages are feedback enough to go on.

    def critique(self, tree: Tree) -> Critique:
        critique: Critique = self.critic(tree.inputs, tree[-1].text)
        return critique

    def __init__(
        self,
        task: Source,
        model: Models = None,
        *,
        repair: repairs.Repair | str | Sequence[repairs.Repair | str] = "rewrite",
        stop_when: Callable[[Sequence[Attempt]], bool] | None = None,
        select: select.Selector | None = None,
        similarity: Similarity = word_similarity,
        **settings: Any,
    ) -> None:
        names, self.repairs = repairs.named(repair)
        self.stop_when, self.select, self.similarity = stop_when, select, similarity
        super().__init__(task, model, repair=names, **settings)
        known_values.require_fields(self.settings.known_values, self.spec)

    def build(self, models: Models) -> None:
        self.critic, self.refiner = Critic(self.spec, models), Refiner(self.spec, models)
        self.repairs = {
            name: repairs.built(name, self, models) for name in ("resample", "rewrite", *self.settings.repair)
        }

    @property
    def own_parts(self) -> list[str]:
        own = {"stop_when": self.stop_when, "select": self.select, "similarity": self.similarity is not word_similarity}
        own |= {name: name not in repairs.REPAIRS for name in self.repairs}
        return [*super().own_parts, *(name for name, is_own in own.items() if is_own)]
