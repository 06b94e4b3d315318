"""The base class of every method. A method overrides `build` (its steps), `grow` (its attempts) and `pick`."""

from collections.abc import Sequence
from typing import Any, Self

from redraft.core.errors import BadReplyError, BudgetSpentError, InputError
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.metrics import PROPOSE_FIXES
from redraft.programs.runnable import Runnable, Source, roles_in
from redraft.programs.saving import SavedSettings
from redraft.programs.settings import Costs, Settings
from redraft.programs.steps.own_drafter import require_outputs
from redraft.programs.steps.select import finalists, review_total
from redraft.programs.steps.step import Models
from redraft.programs.tree import Tree


class Program(Runnable):
    """A method, built for a task. `critic` and `refiner` replace its own steps. `Runnable` has the other options."""

    def __init__(
        self, task: Source, model: Models = None, *, critic: Any = None, refiner: Any = None, **options: Any
    ) -> None:
        # This attribute is set first, so that DSPy loads the settings before the prompts that depend on them.
        self.saved_settings = SavedSettings(self)
        super().__init__(task, model, **options)
        self.build(self.step_models)
        for name, part in {"critic": critic, "refiner": refiner}.items():
            if part is not None and getattr(self, name) is None:
                raise InputError(f"{self.name} has no {name}.")
            setattr(self, name, getattr(self, name) if part is None else part)
        self.apply_settings()

    def build(self, models: Models) -> None:
        """Create the steps that the method needs besides its drafter."""

    def grow(self, tree: Tree) -> StopReason:
        """Add attempts to the tree, and return why no more were made."""
        raise NotImplementedError

    def pick(self, tree: Tree) -> int:
        """Rank the attempts by the checks, then the reviewers, then the method's rating. The earliest wins a tie."""
        best = finalists(tree.attempts, tree.standing)
        return max(best, key=lambda index: (review_total(tree[index]), tree[index].rating or 0.0))

    def draft(self, tree: Tree, sample: int = 0, **options: Any) -> str:
        if tree.given is not None and sample == 0:
            return tree.given
        text: str = self.drafter(tree.inputs, sample, **options)
        if self.refiner is not None and self.settings.rounds:
            require_outputs(self.spec, text)
        return text

    def make_attempts(self, tree: Tree) -> StopReason:
        """Run `grow`. A bad reply or a spent budget is raised only if there is no attempt to return yet."""
        stop: StopReason = "round_limit"
        try:
            if self.settings.rounds or self.is_chain:
                stop = self.grow(tree)
            else:
                tree.add(self.draft(tree))
        except BadReplyError as error:
            stop = "bad_reply"
            tree.bad_replies.append(str(error))
        except BudgetSpentError:
            stop = "budget"
            if not tree.attempts:
                raise
        if not tree.attempts:
            raise BadReplyError(tree.bad_replies[0])
        return stop

    def calibrated(self, inputs: Sequence[Row]) -> Self:
        """Return a copy whose data-dependent settings, if it has any, are measured on these training inputs."""
        return self

    @property
    def most_calls(self) -> int:
        """The most model calls that one input can take."""
        scorers = (*self.spec.running_checks, *self.spec.reviewers)
        has_fixes = bool(self.reviewers) or any(not one.reads_text or one.name in PROPOSE_FIXES for one in scorers)
        check, critique = sum(scorer.model_calls for scorer in scorers), getattr(self.critic, "calls", 1)
        costs = Costs(int(self.drafter.calls), check, critique, self.spec, has_fixes)
        return self.calls_for(costs) if self.settings.rounds else costs.draft + costs.check

    def calls_for(self, costs: Costs) -> int:
        """Return the most model calls that one input can take at these costs, given at least one round."""
        return self.settings.most_calls(costs)

    def configure(self, settings: Settings) -> None:
        """Change the settings in place. A step that has to be rebuilt keeps its prompt, unless that is outdated."""
        changed = {name for name, value in vars(settings).items() if value != getattr(self.settings, name)}
        self.settings, self.spec = settings, self.spec.with_feedback(settings.feedback)
        for role in roles_in(self):
            role.spec = self.spec
        if changed & {"feedback", *settings.rebuilds}:
            self._build_again(outdated={settings.rebuilds.get(name) for name in changed})
        self.apply_settings()

    @property
    def steps(self) -> dict[str, Any]:
        """Every step, by its name. The drafter, the critic and the refiner may be the user's own modules."""
        main = {"draft": self.drafter, "critique": self.critic, "refine": self.refiner}
        return {name: step for name, step in main.items() if step is not None} | {r.name: r for r in roles_in(self)}

    def _build_again(self, outdated: set[str | None]) -> None:
        critic, refiner, before = self.critic, self.refiner, self.prompts
        self.build(self.step_models)
        for name, step in self.prompts.items():
            if name in before and name not in outdated:
                step.predict, step.model = before[name].predict, before[name].model
                step.nearest, step.adapter = before[name].nearest, before[name].adapter
        self.critic = self.critic if type(self.critic) is type(critic) else critic
        self.refiner = self.refiner if type(self.refiner) is type(refiner) else refiner

    def apply_settings(self) -> None:
        """Update whatever the method derives from its settings. This runs after `build`, and after any change."""
