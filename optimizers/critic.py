"""Teaching the critic, and then the refiner, in one round of the loop."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from redraft.core.value import Row
from redraft.optimizers.faults import fault_shares, train_cases
from redraft.optimizers.halving import successive_halving
from redraft.optimizers.harvest import Harvest
from redraft.optimizers.loop import loop_of, with_prompt
from redraft.optimizers.plan import MOST_CANDIDATES
from redraft.optimizers.proposers.critiques import proposers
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
CHECKS_ALONE = "the checks alone"
FAULTS_SHOWN = 6
DRAFTING, CREDITING, REFINER = 0.25, 0.3, 0.25


class CriticSearch:
    def __init__(self, trials: Trials, method: Program, optimizer: "CritiqueOptimizer") -> None:
        self.trials, self.method, self.optimizer = trials, method, optimizer
        name = "the best so far" if tuned_examples(method.critic) else "untuned critic"
        self.incumbent = Contender(
            name if getattr(method.settings, "ask_critic", True) else CHECKS_ALONE, loop_of(method)
        )
        # With checks, the critic has two jobs to choose from: explain their failures, or find what they miss.
        failing, unseen = fault_shares(trials)
        self.jobs: list[Row] = [{}]
        if method.spec.checks and hasattr(method.settings, "review_passing"):
            jobs: list[Row] = [{"review_passing": True, "ask_critic": False}] * bool(unseen) + [
                {"ask_critic": True}
            ] * bool(failing)
            self.jobs = (jobs if unseen >= failing / 2 else jobs[::-1]) or [{}]
        self.harvest = Harvest(loop_of(method).with_settings(**self.jobs[0]), trials, [])
        asked = 1.0 if self.jobs[0].get("review_passing") or not method.spec.checks else failing
        self.calls_per_row = asked * (method.critic.calls + 0.5)

    def tune(self, rows: Sequence[Row], calls: float) -> list[Contender]:
        """The best loop. If that has no critic, also the best that has one: a threshold may yet make it pay."""
        trials, tune = self.trials, self.optimizer.tune
        floor = trials.calls_left - calls
        if not {"critique", "refine"} & set(tune):
            return [self.incumbent]
        self.harvest.cases = train_cases(trials, self.method, rows, ENOUGH + 2, DRAFTING * calls)
        trials.announce("Trying critiques on train drafts")
        crediting = min(max(CREDITING * calls, 12), (trials.calls_left - floor) / 2)
        self.harvest.try_users(() if self.optimizer.harvest else self.optimizer.critiques, crediting / 2)
        self.harvest.try_comments(() if self.optimizer.harvest else self.optimizer.comments, crediting / 2, ENOUGH)
        self.harvest.gather(
            proposers(trials, self.harvest.loop, self.optimizer.teacher, self.optimizer.seed), crediting, ENOUGH
        )
        finalists = [self.incumbent]
        if "critique" in tune:
            share = 1 - REFINER * ("refine" in tune and bool(self.harvest.rewrites()))
            finalists = successive_halving(
                trials,
                "critique",
                self.incumbent,
                self._critics(),
                share * (trials.calls_left - floor),
                self.calls_per_row,
            )
        finalists = finalists[: 2 if finalists[0].name == CHECKS_ALONE else 1]
        if "refine" in tune and (refiners := self._refiners(finalists[-1])):
            finalists[-1] = successive_halving(
                trials, "refine", finalists[-1], refiners, trials.calls_left - floor, 0.5
            )[0]
        return finalists

    def _critics(self) -> list[Contender]:
        loop, harvest, allowance = self.harvest.loop, self.harvest, self.optimizer.allowance("critique")
        known = tuned_examples(loop.critic)
        pool = self._fitted([*harvest.critiques(), *(e for e in known if e.origin != "approval")], "critique")
        approvals = self._fitted([*harvest.approvals(), *(e for e in known if e.origin == "approval")], "critique")
        sets = list(itertools.islice(example_sets(pool, approvals, allowance, self.trials.rng), MOST_CANDIDATES))
        found = [Contender(name, with_prompt(loop, "critique", chosen), examples=chosen) for name, chosen in sets]
        lead = found[0] if found else Contender("no examples", loop)
        others = [
            Contender(
                f"{lead.name}, {_job_name(job)}",
                lead.program.with_settings(**{"review_passing": False, **job}),
                examples=lead.examples,
            )
            for job in self.jobs[1:]
        ]
        if self.method.has_plain_critic and (
            text := propose_instruction(
                self.trials, loop.critic, CoachReviewer, harvest.faults()[:FAULTS_SHOWN], self.optimizer.teacher
            )
        ):
            others.insert(
                0,
                Contender(
                    f"{lead.name}, with a lesson",
                    with_prompt(lead.program, "critique", None, text),
                    text,
                    lead.examples,
                ),
            )
        everything = [*pool, *approvals[: len(pool)]]
        if len(everything) > 2 * (nearest := allowance.room_for(everything, len(lead.examples))) > 0:
            program = with_prompt(loop, "critique", everything, nearest=nearest)
            others.append(Contender(f"the nearest {nearest} of {len(everything)}", program, examples=everything))
        if not self.method.spec.checks:
            changes = self.method.settings.to_run(self.method.spec)
            others += [
                Contender(f"{lead.name}, {c['repair']}", lead.program.with_settings(**c), examples=lead.examples)
                for c in changes
            ]
        # In turn, so that a small budget still tries one of each kind.
        mixed = [contender for pair in itertools.zip_longest(found, others) for contender in pair if contender]
        return mixed if found or not self.jobs[0] else [lead, *mixed]

    def _refiners(self, incumbent: Contender) -> list[Contender]:
        if not isinstance(self.method.refiner, Step):
            return []
        sets = example_sets(
            self._fitted(self.harvest.rewrites(), "refine"), [], self.optimizer.allowance("refine"), self.trials.rng
        )
        return [
            Contender(
                f"{incumbent.name}, refiner's {name}", with_prompt(incumbent.program, "refine", chosen), examples=chosen
            )
            for name, chosen in itertools.islice(sets, 3)
        ]

    def _fitted(self, examples: Sequence[Example], step: str) -> list[Example]:
        """A critic's example may show a part of the draft. A refiner's must show all that its output rewrites."""
        inputs = [*self.method.critic.demo(self.trials.train[0]), *(["draft"] if step == "critique" else [])]
        return self.optimizer.allowance(step).fitted(examples, inputs, step, self.trials.notes)


def _job_name(job: Row) -> str:
    return "on drafts that pass the checks" if job.get("review_passing") else "on drafts that fail the checks"
