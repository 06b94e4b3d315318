"""The critique optimizer: one search over the whole refiner, with a critic taught by the critiques that helped.

DSPy's optimizers credit a whole run, so any critique from a run that ended well can become an example. Here each
critique is credited by what it did to the answer.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redraft.core.value import Row
from redraft.optimizers.baselines import baselines_of
from redraft.optimizers.critic import CriticSearch
from redraft.optimizers.drafter import DrafterSearch
from redraft.optimizers.faults import fault_shares, focus_on_faults
from redraft.optimizers.halving import leader, successive_halving
from redraft.optimizers.loop import with_loop, with_prompts
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.policy import tune_policy
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.record import tuned_examples
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.program import Program

# Each stage's share of the calls that are left when it starts.
FINDING_FAULTS, DRAFTER, REPAIR, CRITIC, POLICY = 0.3, 0.42, 0.25, 0.68, 0.6
GENERATIONS = 3


class CritiqueOptimizer(Optimizer):
    """Tunes a program, or each program inside a DSPy module, against a metric.

    `critiques` are your own: train inputs, each with a `draft` and a `critique`. They must earn their place.
    The other arguments are those of `Optimizer`.
    """

    name = "critique"

    def __init__(
        self, metric: Callable[..., Any], *, critiques: Sequence[Mapping[str, Any]] = (), **options: Any
    ) -> None:
        super().__init__(metric, **options)
        self.critiques = critiques
        # From the task's ratings. A compile sets them.
        self.comments: Sequence[Comment] = ()

    def _search(self, trials: Trials, student: Program, dev_rows: int) -> list[Contender]:
        # 1. Teach the drafter. Its drafts are then frozen, so every later comparison is paired.
        plain = drafts = Contender("draft", student.with_settings(rounds=0), examples=tuned_examples(student.drafter))
        focus_on_faults(trials, plain, dev_rows, FINDING_FAULTS * trials.calls_left)
        drafter = DrafterSearch(trials, student, self.allowance("draft"), self.teacher)
        if "draft" in self.tune:
            drafts = drafter.tune(plain, (DRAFTER if student.settings.rounds else 1) * trials.calls_left)
            self.best = drafts.program
            focus_on_faults(trials, drafts, dev_rows, FINDING_FAULTS * trials.calls_left)
        trials.score([drafts], trials.focus, trials.calls_left / 2)
        if not student.settings.rounds:
            return [drafts]
        untuned = method = with_prompts(student, drafts.program, ["draft"])

        # 2. Where checks find faults, see which repair their messages serve best.
        finalists = [drafts, *self._tune_repair(trials, untuned, REPAIR * trials.calls_left)]
        method = finalists[1].program if len(finalists) > 1 else untuned

        # 3. Tune the loop on the faults that remain. While the budget lasts, do so again on other train rows.
        rows = drafter.unshown(drafts)
        for _ in range(GENERATIONS):
            calls, seen = trials.calls_left, len(self.harvest.cases) if self.harvest else 0
            finalists += self._tune_loop(trials, method, rows[seen:])
            best, score = leader(trials, finalists[1:] or finalists)
            can_learn = self.harvest and self.harvest.has_helped and len(rows) > len(self.harvest.cases) > seen
            if not (can_learn and score < 1 and 2 * trials.calls_left > calls):
                break
            method = with_prompts(method, best.program)

        # 4. All that the report will show is a candidate too.
        self.baselines = baselines_of(trials, untuned, finalists)
        return finalists

    def _tune_loop(self, trials: Trials, method: Program, rows: Sequence[Row]) -> list[Contender]:
        """Credit critiques and compare prompts in one round, then replay every depth, threshold and pick."""
        loops, finalists = [("", method)], []
        if method.critic:
            critic = CriticSearch(trials, method, self)
            loops = [(c.name, with_loop(method, c.program)) for c in critic.tune(rows, CRITIC * trials.calls_left)]
            self.harvest = critic.harvest.after(self.harvest)
        for name, program in loops:
            if policies := tune_policy(trials, program, POLICY * trials.calls_left, name):
                finalists += policies[:2]
                self.best = policies[0].program
        return finalists

    def _tune_repair(self, trials: Trials, method: Program, calls: float) -> list[Contender]:
        """At full depth and with no critic, so that only the rows that fail a check cost anything."""
        changes, (failing, _) = method.settings.to_run(method.spec), fault_shares(trials)
        if not (changes and failing and method.spec.checks and method.has_plain_critic):
            return []
        alone = method.with_settings(ask_critic=False)
        names = [", ".join(key if value is True else value for key, value in change.items()) for change in changes]
        contenders = [
            Contender(f"the checks alone, {name.replace('_', ' ')}", alone.with_settings(**change))
            for name, change in zip(["rewrite", *names], [{}, *changes], strict=True)
        ]
        cost = failing * (alone.settings.rounds + 1) / 2
        best = successive_halving(trials, "repair", contenders[0], contenders[1:], calls, cost)[0]
        self.best = best.program
        return [best]
