"""The critique optimizer: the critic's examples are chosen by what each critique did to the answer.

DSPy's optimizers credit a whole run, so any critique from a run that ended well can become an example.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redraft.optimizers.drafter import tune_drafter
from redraft.optimizers.harvest import Harvest
from redraft.optimizers.instructions import propose_instructions
from redraft.optimizers.loop import loop_of, with_loop
from redraft.optimizers.optimizer import Optimizer, freeze_drafts
from redraft.optimizers.plan import HARVEST_SHARE, POOL_PER_DEMO
from redraft.optimizers.policy import policy_calls, tune_policy
from redraft.optimizers.proposals import Case, proposers
from redraft.optimizers.race import Entrant, race, with_prompt
from redraft.optimizers.record import Funnel
from redraft.optimizers.sets import example_sets
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine


class CritiqueOptimizer(Optimizer):
    """`critiques` are your own: train inputs, each with a `draft` and a `critique`. They must earn their place.

    The other arguments are those of `Optimizer`.
    """

    name = "critique"

    def __init__(
        self, metric: Callable[..., Any], *, critiques: Sequence[Mapping[str, Any]] = (), **options: Any
    ) -> None:
        super().__init__(metric, **options)
        self.critiques = critiques
        self._harvest: Harvest | None = None

    def _search(self, trials: Trials, student: Program, train_rows: int) -> None:
        whole_budget = trials.calls_left
        program, self._harvest = student, None
        # 1. Draft once, so that every comparison is paired and the budget goes to the critic.
        cases = freeze_drafts(trials, program, train_rows)
        if "draft" in self.tune:
            calls = trials.calls_left / (3 if len(self.tune) > 1 and student.settings.rounds else 1)
            program = tune_drafter(trials, program, cases, demos=self.demos, tokens=self.demo_tokens, calls=calls)
            self.best = program
            cases = freeze_drafts(trials, program, train_rows)
        if student.settings.rounds == 0:
            return
        if program.critic:
            self._tune_loop(trials, program, cases, whole_budget)

        # 5. Replay every depth, threshold and pick over one record of the winner.
        self.best = tune_policy(trials, self.best or program, student)

    def _tune_loop(self, trials: Trials, method: Program, cases: list[Case], whole_budget: float) -> None:
        program: Program = loop_of(method)

        def lead(loop: Program) -> None:
            self.best = with_loop(method, loop)

        # 2 and 3. Propose critiques, and credit each by the rewrite that follows it.
        trials.announce("Trying critiques on train drafts")
        harvest = self._harvest = Harvest(program, trials, cases)
        if {"critique", "refine"} & set(self.tune):
            calls = min(max(HARVEST_SHARE * whole_budget, 12), trials.calls_left / 2)
            harvest.gather(
                proposers(program, self.teacher, self.seed), self.critiques, calls, POOL_PER_DEMO * self.demos
            )

        # 4. Race sets of examples, and new instructions, at one round.
        steps = [step for step in ("critique", "refine") if step in self.tune]
        for position, step in enumerate(steps):
            challengers = self._critics(harvest, method) if step == "critique" else self._refiners(harvest, program)
            kept_back = min(policy_calls(method, len(trials.dev)), trials.calls_left / 3)
            calls = (trials.calls_left - kept_back) / (len(steps) - position)
            winner = race(trials, step, Entrant("untuned", program), challengers, calls=calls, on_lead=lead)
            program = winner.program
            lead(program)

    def _critics(self, harvest: Harvest, method: Program) -> list[Entrant]:
        program, rng = harvest.program, harvest.trials.rng
        sets = example_sets(harvest.critiques(), harvest.approvals(), most=self.demos, tokens=self.demo_tokens, rng=rng)
        entrants = [Entrant(name, with_prompt(program, "critique", chosen), examples=chosen) for name, chosen in sets]
        lead = sets[0][1] if sets else []
        instructions = propose_instructions(harvest, self.teacher) if method.has_plain_critic else []
        for number, text in enumerate(instructions, 1):
            name = f"instruction {number}" + (f" with {sets[0][0]}" if sets else "")
            entrants.insert(3 * number - 1, Entrant(name, with_prompt(program, "critique", lead, text), text, lead))
        if program.assignment.checks and type(method) is SelfRefine:
            entrants.insert(0, Entrant("the checks alone", program.with_settings(ask_critic=False)))
        return entrants

    def _refiners(self, harvest: Harvest, program: Program) -> list[Entrant]:
        sets = example_sets(harvest.rewrites(), [], most=self.demos, tokens=self.demo_tokens, rng=harvest.trials.rng)
        return [Entrant(name, with_prompt(program, "refine", chosen), examples=chosen) for name, chosen in sets]

    def _funnel(self) -> Funnel | None:
        if self._harvest is None or self.best is None or self.best.critic is None:
            return None
        origins = [demo["evidence"]["origin"] for demo in self.best.critic.predict.demos if "evidence" in demo]
        return self._harvest.funnel(kept=sum(origin != "approval" for origin in origins))
