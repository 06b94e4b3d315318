"""Self-Refine (Madaan et al. 2023, arXiv 2303.17651): draft, then review and repair until the policy says stop.

Unlike the paper's code, this loop never sees a label, takes feedback from checks and other reviewers as well as from
the model, and keeps its attempts when a reply is unusable.
"""

from collections.abc import Callable, Sequence
from typing import Any

from redraft.core.attempt import Attempt
from redraft.core.critique import Critique
from redraft.core.edits import apply_edits, read_edits
from redraft.core.errors import BadReplyError, InputError
from redraft.core.finding import COMPARISON, CRITIC, ESCALATE, SHOWN_FIRST, Finding
from redraft.core.trajectory import StopReason
from redraft.programs.estimating import EstimatingProgram, try_fixes
from redraft.programs.policy import policy_for
from redraft.programs.reviewers.comparer import Comparer
from redraft.programs.reviewers.known_values import KnownValues
from redraft.programs.reviewers.preference import review_preference
from redraft.programs.runnable import Source
from redraft.programs.settings import Costs, LoopSettings
from redraft.programs.steps import repairs
from redraft.programs.steps.critics import Critic, with_check_results
from redraft.programs.steps.select import Selector, finalists
from redraft.programs.steps.similarity import Similarity, word_similarity
from redraft.programs.steps.step import Models
from redraft.programs.steps.writers import Refiner
from redraft.programs.tree import Tree


class SelfRefine(EstimatingProgram):
    """The loop, for a DSPy signature, a string such as "question -> answer", a DSPy module that drafts, or a `Task`.

    Each part can be your own: `drafter`, `critic`, `refiner`, `reviewers`, `repair`, `stop_when` and `select`.
    `LoopSettings` lists the other arguments, and `policy.py` says what they mean.
    """

    name = "self-refine"
    settings_type = LoopSettings
    settings: LoopSettings
    is_chain = True
    comparer: Comparer | None = None

    def grow(self, tree: Tree) -> StopReason:
        self.review(tree, self.write(tree, "draft"))
        for repair in self.policy.repairs:
            if self.stop_reason(tree):
                break
            self.review(tree, self.refine(tree, repair))
        reason = self.stop_reason(tree) or "round_limit"
        self.compare(tree)
        return reason

    def review(self, tree: Tree, new: int | None) -> None:
        """Try the fixes that the free reviewers proposed for a new attempt, and then ask the critic if need be."""
        if new is None or not self.policy.repairs:
            return
        if self.policy.rank_by == "pairwise" and new:
            best_so_far = max(range(new), key=lambda index: self.policy.rank(tree, index))
            review_preference(tree, best_so_far, new, getattr(self.critic, "lm", None) or self.lm)
        try_fixes(tree, new)
        # The critic costs a call, so it is not asked if the free reviewers' findings already stop the loop.
        if self.policy.asks_critic(tree, self.stop_reason(tree)):
            current = self.policy.current(tree)
            fix = self.criticize(tree, current)
            # The critic's fix is one more attempt. Where the checks can't rank it, the critic's verdict on it does.
            if fix and not tree.has(fix):
                fixed = tree.add(fix, current, fixed_by=CRITIC)
                if not (tree[fixed].failed or tree[current].failed):
                    self.criticize(tree, fixed)

    def refine(self, tree: Tree, planned: str) -> int | None:
        """Spend one round on a repair. Return the new attempt's index, or `None` if the round gave none."""
        repair = self.policy.repair_for(tree, planned)
        tree.rounds.append(repair)
        return self.write(tree, repair) if repair else None

    def compare(self, tree: Tree) -> None:
        """If the best two answers are close, record which of them the critic thinks is right."""
        if self.comparer and (pair := self.policy.close_pair(tree)):
            chance = self.comparer(tree.inputs, *(tree[index].text for index in pair))
            if chance is not None:
                tree.compared = pair
                tree.record(pair[0], Finding(source=COMPARISON, value=chance, parts={SHOWN_FIRST: 1}))
                tree.record(pair[1], Finding(source=COMPARISON, value=1 - chance))

    def stop_reason(self, tree: Tree) -> StopReason | None:
        if tree.attempts and self.stop_when and self.stop_when(tree.attempts):
            return "own_rule"
        return self.policy.stop_reason(tree)

    def pick(self, tree: Tree) -> int:
        if self.select is None:
            return self.policy.pick(tree)
        best = finalists(tree.attempts)
        if (chosen := self.select([tree[index] for index in best])) not in range(-len(best), len(best)):
            raise InputError(f"select returned {chosen!r}. It must return an index into the {len(best)} it was given.")
        return best[chosen]

    def write(self, tree: Tree, repair: str) -> int | None:
        """Add the text that a repair, or the first draft, gives. Return its index, or `None` for an unusable reply."""
        current = self.policy.current(tree) if tree.attempts else None
        try:
            text = self.repairs[repair](self, tree if current is None else tree.up_to(current))
        except BadReplyError as error:
            tree.bad_replies.append(str(error))
            tree.lost_last_round = True
            return None
        parent = None if repair in repairs.NEW_DRAFTS else current
        new = tree.add(text, parent, note=repair if repair == ESCALATE else "")
        tree.similarity = self.similarity(tree[parent].text, text) if parent is not None and tree.gained_nothing else 0
        return new

    def criticize(self, tree: Tree, index: int) -> str | None:
        """Record the critic's finding on an attempt. Return its fix, if it wrote edits and the policy applies them."""
        try:
            critique = self.critique(tree, index)
        except BadReplyError as error:
            if not tree[index].feedback:
                raise
            tree.bad_replies.append(str(error))  # The other reviewers' messages are enough to go on with.
            return None
        text, fix = tree[index].text, None
        if self.policy.applies_edits and not critique.approves and (edits := read_edits(critique.feedback, text)):
            fix = apply_edits(text, edits)
        tree.record(index, critique.finding.but(fix=fix))
        return fix

    def critique(self, tree: Tree, index: int) -> Critique:
        critique: Critique = self.critic(tree.inputs, with_check_results(tree[index]))
        return critique

    def __init__(
        self,
        task: Source,
        model: Models = None,
        *,
        repair: repairs.Repair | str | Sequence[repairs.Repair | str] = "rewrite",
        stop_when: Callable[[Sequence[Attempt]], bool] | None = None,
        select: Selector | None = None,
        similarity: Similarity = word_similarity,
        **settings: Any,
    ) -> None:
        names, self.repairs = repairs.named(repair)
        self.stop_when, self.select, self.similarity = stop_when, select, similarity
        super().__init__(task, model, repair=names, **settings)

    def build(self, models: Models) -> None:
        self.critic, self.refiner = Critic(self.spec, models), Refiner(self.spec, models)
        self.repairs = repairs.build(("resample", *self.settings.repair), self.repairs, self.spec, models)

    def apply_settings(self) -> None:
        spec = self.spec
        self.policy = policy = policy_for(
            self.settings,
            has_checks=bool(spec.checks),
            has_reviewers=bool(spec.reviewers),
            is_typed=bool(spec.output_type),
        )
        known_values = [KnownValues(policy.known_values, spec)] if policy.known_values else []
        self.reviewers = (*known_values, *policy.trained)
        self.comparer = (self.comparer or Comparer(spec, self.step_models)) if policy.critic_compares else None
        for name, step in self.prompts.items():
            step.rates_itself = name in policy.rated_steps

    def calls_for(self, costs: Costs) -> int:
        return self.policy.most_calls(costs)

    @property
    def own_parts(self) -> list[str]:
        own = {"stop_when": self.stop_when, "select": self.select, "similarity": self.similarity is not word_similarity}
        own |= {name: name not in ("draft", *repairs.REPAIRS) for name in self.repairs}
        return [*super().own_parts, *(name for name, is_own in own.items() if is_own)]
