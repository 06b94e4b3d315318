"""Self-Refine (Madaan et al. 2023, arXiv 2303.17651): draft, then critique and refine until a rule says stop.

Unlike the paper's code, it stops on a typed verdict and never on a label, and a bad reply loses nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError
from redraft.core.trajectory import Attempt, StopReason
from redraft.models.judge import NoVerdictError, wins
from redraft.programs import rules
from redraft.programs.program import Program
from redraft.programs.settings import LoopSettings
from redraft.programs.similarity import Similarity, word_similarity
from redraft.programs.steps import Critic, Models, Refiner
from redraft.programs.tree import Tree
from redraft.signatures.draft import requirements
from redraft.tasks.assignment import Assignment
from redraft.tasks.task import Task

THRESHOLDS = (0.9, 0.8, 0.6)


class SelfRefine(Program):
    """`critic` and `refiner` replace a step. `stop_when` is a stop rule of your own, asked after each attempt."""

    name = "self-refine"
    settings_type = LoopSettings
    settings: LoopSettings
    is_chain = True

    def __init__(
        self,
        task: Task | Assignment,
        model: Models = None,
        *,
        critic: Any = None,
        refiner: Any = None,
        similarity: Similarity = word_similarity,
        stop_when: Callable[[Sequence[Attempt]], bool] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(task, model, **settings)
        self.critic = critic or Critic(self.assignment, self.by_step(model))
        self.refiner = refiner or Refiner(self.assignment, self.by_step(model))
        self.similarity = similarity
        self.stop_when = stop_when

    def grow(self, tree: Tree) -> StopReason:
        """One chain of rewrites. With `start_over`, a chain that is stuck gives its rounds to a new draft."""
        while True:
            try:
                if stop := self._chain(tree):
                    return stop
            except BadReplyError as error:
                tree.lost_rounds += 1
                if not self._may_start_over(tree):
                    raise
                tree.bad_replies.append(str(error))

    def pick(self, tree: Tree) -> int:
        return rules.pick(tree.attempts, self.settings, tree.standing)

    def stop_after_writing(self, tree: Tree) -> StopReason | None:
        if self.stop_when and self.stop_when(tree.attempts):
            return "own_rule"
        return rules.stop_after_writing(tree.attempts, tree.rounds_spent, self.settings, self.similarity)

    def critique(self, tree: Tree) -> Critique:
        critique: Critique = self.critic(tree.inputs, tree[-1].text)
        return critique

    def calls_to_grow(self) -> int:
        critique = getattr(self.critic, "calls", 1) * self._asks_critic
        each_round = critique + 1 + self._calls_to_check + 2 * (self.settings.pick == "pairwise")
        if self.settings.start_over:
            each_round = max(each_round, self._calls_to_write)
        return int(self._calls_to_write + self.settings.rounds * each_round + critique * self._rates_last)

    def policies(self) -> list[dict[str, Any]]:
        rated = bool(self.assignment.rubric) and self.settings.ask_critic
        picks = ("best", "last") if rated and self.settings.pick != "pairwise" else (self.settings.pick,)
        thresholds = [self.settings.stop_score]
        if rated or self.assignment.checks:
            thresholds += [value for value in THRESHOLDS if value < (self.settings.stop_score or 1)]
        return [{"pick": pick, "stop_score": threshold} for pick in picks for threshold in thresholds]

    def detours(self) -> list[dict[str, Any]]:
        return [{"start_over": not self.settings.start_over}] if self._sees_progress else []

    def _chain(self, tree: Tree) -> StopReason | None:
        """A draft and its rewrites. With no reason to stop, the loop starts over."""
        first = tree.add(self.draft(tree, sample=tree.rounds_spent + 1))
        while not (stop := self.stop_after_writing(tree)):
            if self._may_start_over(tree) and rules.gained_nothing(tree.attempts):
                return None
            if self._asks_critic:
                self._criticise(tree)
            if stop := rules.stop_after_critique(tree[-1], self.settings):
                return stop
            tree.add(self.refiner(tree.inputs, tree.attempts[first:], self.settings.history_tokens), parent=tree.last)
            if self.settings.pick == "pairwise" and not self._preferred(tree):
                return "not_preferred"
        if self._may_start_over(tree) and stop in ("repeated", "unchanged"):
            return None
        if self._rates_last and stop in ("round_limit", "unchanged"):
            self._criticise(tree)
        return stop

    def _may_start_over(self, tree: Tree) -> bool:
        """Never from a text that the user gave, which is what they want improved."""
        has_rounds = tree.rounds_spent < self.settings.rounds
        return self.settings.start_over and self._sees_progress and has_rounds and tree.given is None

    def _criticise(self, tree: Tree) -> None:
        try:
            tree.update(tree.last, critique=self.critique(tree))
        except BadReplyError as error:
            if not tree[-1].score:
                raise
            tree.bad_replies.append(str(error))  # The checks' messages are feedback enough to go on.

    def _preferred(self, tree: Tree) -> bool:
        """Whether the rewrite checks better than the text before it or, in both orders, the judge prefers it."""
        tree.standing = list(range(tree.last))
        best = rules.finalists(tree.attempts, [tree.last - 1, tree.last])
        if len(best) == 2 and tree[-1].text != tree[-2].text:
            lm = self.critic.lm if isinstance(self.critic, Critic) else self.lm
            task_input = self.assignment.describe(tree.inputs)
            try:
                kept = wins(lm, requirements(self.assignment), task_input, tree[-1].text, tree[-2].text) == 2
            except NoVerdictError as error:
                raise BadReplyError(str(error)) from None  # The text before stands.
        else:
            kept = best == [tree.last]
        tree.standing = [] if kept else tree.standing
        return kept

    @property
    def _sees_progress(self) -> bool:
        """Whether the checks alone decide if a rewrite gained."""
        return bool(self.assignment.checks) and self.settings.pick != "pairwise"

    @property
    def _asks_critic(self) -> bool:
        return self.settings.ask_critic or not self.assignment.checks

    @property
    def _rates_last(self) -> bool:
        """To be the critic's best, the last attempt needs a critique too."""
        return self.settings.pick == "best" and self.settings.rounds > 0 and self._asks_critic
