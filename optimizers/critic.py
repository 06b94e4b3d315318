"""Teaching the critic, and the refiner with it, in one round of the loop."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from typing import Any

from redraft.core.text import counted
from redraft.core.value import Row
from redraft.models.connect import Model
from redraft.optimizers.candidates import STUDENT, Candidate, Prompt
from redraft.optimizers.cases import Case, find_faults
from redraft.optimizers.choose import NO_EVIDENCE
from redraft.optimizers.compare import race
from redraft.optimizers.credit import Crediting, Creditor
from redraft.optimizers.critique_pool import CritiquePool
from redraft.optimizers.loop import loop_of
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.proposers.critiques import proposers
from redraft.optimizers.proposers.instructions import propose_instruction
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.proposers.sets import Allowance, can_retrieve, example_sets
from redraft.optimizers.repairs import has_open_policy
from redraft.optimizers.report import Example, tuned_examples
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import LoopSettings
from redraft.programs.steps.step import Step

ONE_ROUND = "one round"
# Helpful critiques to look for. More would only make more sets than can be compared.
ENOUGH = 10
MOST_SETS = 6
FAULTS_SHOWN = 6
# With checks, the critic has two jobs to choose from: find the faults that they miss, or explain their failures.
REVIEWING: Row = {"review_passing": True, "ask_critic": False}
EXPLAINING: Row = {"review_passing": False, "ask_critic": True}
NO_CRITIC: Row = {"review_passing": False, "ask_critic": False}


def can_drop_critic(program: Program) -> bool:
    """Whether the search may leave the critic out. It may not if that is the user's own, or is the method itself."""
    is_ours = program.has_plain_critic and isinstance(program.critic, Step)
    return is_ours and isinstance(program.settings, LoopSettings)


@dataclass
class CriticSearch:
    """Finds the critic's examples and instructions, and the refiner's examples. `tune` names the steps that may change.

    `users_critiques` and `comments` are people's critiques, which have to help like any others.
    """

    trials: Trials
    student: Program
    labels: Labels
    tune: Collection[str]
    allowances: Mapping[str, Allowance]
    teacher: Model | None
    seed: int
    users_critiques: Sequence[Mapping[str, Any]] = ()
    comments: Sequence[Comment] = ()
    pool: CritiquePool | None = field(default=None, init=False)

    def teach(self, drafter: Candidate) -> Candidate | None:
        """Return the prompts and settings of the best critic, or `None` if none beats a round with no critic."""
        trials = self.trials
        trials.programs[ONE_ROUND] = loop_of(self.student)
        untuned = replace(drafter, name="untuned critic", base=ONE_ROUND, settings={})
        critics: list[Candidate] = []
        if {"critique", "refine"} & set(self.tune):
            trials.begin("critiques", "Drafting train rows")
            cases = find_faults(trials, trials.program(drafter), ENOUGH + 2, trials.calls_left / 2)
            untuned, *other_jobs = self._jobs(untuned, cases)
            trials.announce("Trying critiques on train drafts")
            loop = untuned.but("", apply_edits=True) if self._can_edit(cases) else untuned
            critics = [*self._critics(loop, self._credit(loop, cases)), *other_jobs]
        trials.begin("critics", "Comparing critics on dev rows")
        if not can_drop_critic(self.student):
            return self._for_student(race(trials, "critique", untuned, critics) if critics else untuned)
        default = untuned.but("no critic", **NO_CRITIC)
        # A critic must also beat a rewrite that is told nothing, which takes half of the calls.
        control = [default.but("a rewrite with no feedback", repair=("improve",))] * has_open_policy(self.student)
        challengers = [trials.needing(one, NO_EVIDENCE) for one in (*critics[:2], untuned, *control, *critics[2:])]
        if (best := race(trials, "critique", default, challengers)) is not default:
            return self._for_student(best)
        # A critic that gives marks may still gain with a stop score or with `pick="best"`, which the next stage tries.
        raters = [one for one in challengers if self.student.spec.rubric and "repair" not in one.settings]
        best = max(raters, key=lambda one: len(trials.table[one]), default=default)
        return None if best is default else self._for_student(best)

    def _for_student(self, critic: Candidate) -> Candidate:
        """Return the user's method with the prompts and the settings that were found in one round."""
        settings = {name: value for name, value in critic.settings.items() if name in vars(self.student.settings)}
        return replace(critic, base=STUDENT, settings=settings)

    def _jobs(self, untuned: Candidate, cases: Sequence[Case]) -> list[Candidate]:
        """Return the untuned critic in each job that it may have, the one with the most faults to work on first."""
        if not (self.student.spec.checks and can_drop_critic(self.student)):
            return [untuned.but(untuned.name, ask_critic=True) if can_drop_critic(self.student) else untuned]
        failing = sum(case.draft.failed for case in cases)
        unseen = sum(not (case.score.passed or case.draft.failed) for case in cases)
        jobs = [
            untuned.but("untuned critic, on drafts that pass the checks", **REVIEWING),
            untuned.but("untuned critic, on drafts that fail the checks", **EXPLAINING),
        ]
        # A fault that no check sees counts twice, as only the critic can find it.
        return jobs[: 1 + bool(failing)] if 2 * unseen >= max(1, failing) else jobs[::-1][: 1 + bool(unseen)]

    def _can_edit(self, cases: Sequence[Case]) -> bool:
        """Whether critiques should be applied as edits. A repair or a refiner that the user chose is not bypassed."""
        is_open = has_open_policy(self.student) and isinstance(self.student.refiner, Step)
        return is_open and any(self.labels.difference(case) for case in cases if not case.score.passed)

    def _credit(self, candidate: Candidate, cases: list[Case]) -> CritiquePool:
        loop = self.trials.program(candidate)
        assert isinstance(loop, SelfRefine)
        crediting = Crediting(Creditor(loop, self.labels, self.trials.grade), self.trials, cases)
        crediting.try_users(self.users_critiques)
        crediting.try_comments(self.comments, ENOUGH)
        crediting.gather(proposers(self.labels, loop, self.teacher, self.seed), ENOUGH)
        self.trials.begin("critics", "Proposing critics")
        crediting.measure_again()
        self.pool = CritiquePool(crediting)
        return self.pool

    def _critics(self, loop: Candidate, pool: CritiquePool) -> list[Candidate]:
        """Return sets of examples in turn with other changes to the best set, so a small budget tries each kind."""
        known = [*pool.helped, *pool.approvals(), *tuned_examples(self.student.critic)] * ("critique" in self.tune)
        critiques = self._fitted([example for example in known if example.origin != "approval"], "critique")
        approvals = self._fitted([example for example in known if example.origin == "approval"], "critique")
        sets = islice(example_sets(critiques, approvals, self.allowances["critique"], self.trials.rng), MOST_SETS)
        found = [
            loop.but(
                f"critic with {counted(len(chosen), 'example')} (selection {n})", prompts={"critique": Prompt(chosen)}
            )
            for n, chosen in enumerate(sets, 1)
        ]
        lead = found[0] if found else loop.but("critic with no examples", apply_edits=False)
        others = list(self._variations(lead, pool, [*critiques, *approvals[: len(critiques)]]))
        return [candidate for pair in zip_longest(found, others) for candidate in pair if candidate]

    def _variations(self, lead: Candidate, pool: CritiquePool, examples: list[Example]) -> Iterator[Candidate]:
        student, prompt = self.student, lead.prompts.get("critique", Prompt())
        rewriting = lead.but(f"{lead.name}, whose edits the refiner makes", apply_edits=False)
        if lead.settings.get("apply_edits"):
            yield rewriting
        if "critique" in self.tune and student.has_plain_critic:
            faults = pool.faults()[:FAULTS_SHOWN]
            if text := propose_instruction(self.trials, student.critic, faults, self.labels, self.teacher):
                yield lead.but(
                    f"{lead.name} and new instructions", prompts={"critique": prompt._replace(instructions=text)}
                )
        rewrites = self._fitted(pool.rewrites(), "refine") if "refine" in self.tune else []
        for chosen in islice(example_sets(rewrites, [], self.allowances["refine"], self.trials.rng), 1):
            yield rewriting.but(f"{lead.name} and a refiner with examples", prompts={"refine": Prompt(chosen)})
        nearest = self.allowances["critique"].room_for(examples, len(prompt.examples or ()))
        if can_retrieve(student.critic) and len(examples) > 2 * nearest > 0:
            name = f"critic with the {nearest} most similar of {len(examples)} examples"
            yield lead.but(name, prompts={"critique": Prompt(examples, nearest=nearest)})
        if has_open_policy(student):
            # A task that revises one of its inputs should keep most of that text.
            repair, what = ("edits", "small edits") if student.spec.start else ("hint", "a new draft")
            yield rewriting.but(f"{lead.name}, followed by {what}", repair=(repair,))

    def _fitted(self, examples: Sequence[Example], step: str) -> list[Example]:
        """Shorten long examples. A critic's may show a part of the draft, but a refiner's must show all of it."""
        inputs = [*self.student.critic.demo(self.trials.train[0]), *(["draft"] if step == "critique" else [])]
        return self.allowances[step].fitted(examples, inputs, self.student.spec.brief, step, self.trials.notes)
