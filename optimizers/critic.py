"""Teaching the critic, and then the refiner, in one round of the loop."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import TYPE_CHECKING

from redraft.core.value import Row
from redraft.optimizers.faults import fault_shares, train_cases
from redraft.optimizers.halving import successive_halving
from redraft.optimizers.harvest import Harvest
from redraft.optimizers.loop import loop_of, with_prompt
from redraft.optimizers.plan import MOST_CANDIDATES, can_retrieve
from redraft.optimizers.proposers.critiques import label_critique, proposers
from redraft.optimizers.proposers.instructions import propose_instruction
from redraft.optimizers.proposers.sets import example_sets
from redraft.optimizers.record import Example, tuned_examples
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.program import Program
from redraft.programs.steps.step import Step
from redraft.signatures.reflect import CoachReviewer

if TYPE_CHECKING:
    from redraft.optimizers.critique import CritiqueOptimizer

# Helpful critiques to look for. More would only make more sets than can be compared.
ENOUGH = 10
FAULTS_SHOWN = 6
# Shares of this stage's calls.
DRAFTING, CREDITING, REFINER = 0.25, 0.3, 0.25
CHECKS_ALONE, KNOWN_VALUES = "the checks alone", "known values"
# With checks, the critic has two jobs to choose from: find what they miss, or explain their failures.
PASSING, FAILING = "on drafts that pass the checks", "on drafts that fail the checks"
JOBS: dict[str, Row] = {
    PASSING: {"review_passing": True, "ask_critic": False},
    FAILING: {"review_passing": False, "ask_critic": True},
}


class CriticSearch:
    def __init__(self, trials: Trials, method: Program, optimizer: "CritiqueOptimizer") -> None:
        self.trials, self.method, self.optimizer = trials, method, optimizer
        name = "the best so far" if tuned_examples(method.critic) else "untuned critic"
        asks = getattr(method.settings, "ask_critic", True)
        without_critic = KNOWN_VALUES if vars(method.settings).get("known_values") else CHECKS_ALONE
        self.incumbent = Contender(name if asks else without_critic, loop_of(method))
        failing, unseen = fault_shares(trials)
        # The job with more faults to work on comes first. A fault that no check sees is the critic's alone to fix.
        room = {PASSING: 2 * unseen, FAILING: failing}
        has_jobs = method.spec.checks and hasattr(method.settings, "review_passing")
        self.jobs = [job for job in sorted(room, key=lambda job: -room[job]) if has_jobs and room[job]]
        job = JOBS[self.jobs[0]] if self.jobs else {} if method.spec.checks else {"ask_critic": True}
        self.harvest = Harvest(loop_of(method).with_settings(**job), trials, [])
        asked = failing if method.spec.checks and self.jobs[:1] != [PASSING] else 1.0
        self.calls_per_row = asked * (method.critic.calls + 0.5)

    def tune(self, rows: Sequence[Row], calls: float) -> list[Contender]:
        """The best loop. If that has no critic, also the best that has one: a threshold may yet make it pay."""
        trials, tune, best = self.trials, self.optimizer.tune, [self.incumbent]
        floor = trials.calls_left - calls
        if "critique" in tune or "refine" in tune:
            self._credit_critiques(rows, calls)
        if "critique" in tune:
            critics = self._critics()
            share = 1 - REFINER if "refine" in tune and self._rewrites() else 1
            calls = share * (trials.calls_left - floor)
            best = successive_halving(trials, "critique", self.incumbent, critics, calls, self.calls_per_row)
            best = best[: 2 if best[0].name in (CHECKS_ALONE, KNOWN_VALUES) else 1]
        if "refine" in tune and (refiners := list(islice(self._refiners(best[-1]), 3))):
            best[-1] = successive_halving(trials, "refine", best[-1], refiners, trials.calls_left - floor, 0.5)[0]
        return best

    def _credit_critiques(self, rows: Sequence[Row], calls: float) -> None:
        trials, harvest, optimizer = self.trials, self.harvest, self.optimizer
        floor = trials.calls_left - calls
        harvest.cases = train_cases(trials, self.method, rows, ENOUGH + 2, DRAFTING * calls)
        if optimizer.may_apply_edits and any(label_critique(trials, self.method, case) for case in harvest.faulty):
            harvest.loop = harvest.loop.with_settings(apply_edits=True)
        trials.announce("Trying critiques on train drafts")
        calls = min(max(CREDITING * calls, 12), (trials.calls_left - floor) / 2)
        if optimizer.harvest is None:  # People's words are tried in the first generation.
            harvest.try_users(optimizer.critiques, calls / 2)
            harvest.try_comments(optimizer.comments, calls / 2, ENOUGH)
        harvest.gather(proposers(trials, harvest.loop, optimizer.teacher, optimizer.seed), calls, ENOUGH)

    def _critics(self) -> list[Contender]:
        """Sets of examples, in turn with other changes to the first set, so that a small budget tries each kind."""
        loop, allowance = self.harvest.loop, self.optimizer.allowance("critique")
        known = [*self.harvest.critiques(), *self.harvest.approvals(), *tuned_examples(loop.critic)]
        pool = self._fitted([example for example in known if example.origin != "approval"], "critique")
        approvals = self._fitted([example for example in known if example.origin == "approval"], "critique")
        sets = islice(example_sets(pool, approvals, allowance, self.trials.rng), MOST_CANDIDATES)
        found = [Contender(name, with_prompt(loop, "critique", chosen), examples=chosen) for name, chosen in sets]
        lead = found[0] if found else Contender("no examples", loop)
        others = list(self._variations(lead, [*pool, *approvals[: len(pool)]]))
        mixed = [contender for pair in zip_longest(found, others) for contender in pair if contender]
        return [lead, *mixed] if self.jobs and not found else mixed

    def _variations(self, lead: Contender, pool: list[Example]) -> Iterator[Contender]:
        def changed(name: str, program: Program, instructions: str = "") -> Contender:
            return Contender(f"{lead.name}, {name}", program, instructions, lead.examples)

        method, faults = self.method, self.harvest.faults()[:FAULTS_SHOWN] if self.method.has_plain_critic else []
        if text := propose_instruction(self.trials, lead.program.critic, CoachReviewer, faults, self.optimizer.teacher):
            yield changed("with a lesson", with_prompt(lead.program, "critique", None, text), text)
        if self.harvest.loop.settings.apply_edits:
            yield changed("edits left to the refiner", lead.program.with_settings(apply_edits=False))
        for job in self.jobs[1:]:
            yield changed(job, lead.program.with_settings(**JOBS[job]))
        nearest = self.optimizer.allowance("critique").room_for(pool, len(lead.examples))
        if can_retrieve(method.critic) and len(pool) > 2 * nearest > 0:
            program = with_prompt(lead.program, "critique", pool, nearest=nearest)
            yield Contender(f"the nearest {nearest} of {len(pool)}", program, examples=pool)
        # With checks, the repair has been chosen already.
        for change in () if method.spec.checks else method.settings.to_run(method.spec):
            yield changed(change["repair"], lead.program.with_settings(**change))

    def _refiners(self, incumbent: Contender) -> Iterator[Contender]:
        is_bypassed = vars(incumbent.program.settings)["apply_edits"]
        pool = [] if is_bypassed else self._fitted(self._rewrites(), "refine")
        for name, chosen in example_sets(pool, [], self.optimizer.allowance("refine"), self.trials.rng):
            program = with_prompt(incumbent.program, "refine", chosen)
            yield Contender(f"{incumbent.name}, refiner's {name}", program, examples=chosen)

    def _rewrites(self) -> list[Example]:
        """None where the refiner is the user's own, or the chosen repairs never call it."""
        settings = self.harvest.loop.settings
        is_used = "rewrite" in settings.repair or (settings.review_passing and "resample" in settings.repair)
        return self.harvest.rewrites() if is_used and isinstance(self.method.refiner, Step) else []

    def _fitted(self, examples: Sequence[Example], step: str) -> list[Example]:
        """A critic's example may show a part of the draft. A refiner's must show all that its output rewrites."""
        inputs = [*self.method.critic.demo(self.trials.train[0]), *(["draft"] if step == "critique" else [])]
        return self.optimizer.allowance(step).fitted(examples, inputs, self.method.spec.brief, step, self.trials.notes)
