"""The critique optimizer: one search over the whole refiner, with a critic taught by the critiques that helped.

DSPy's optimizers credit a whole run, so any critique from a run that ended well can become an example. Here each
critique is credited by what it did to the answer.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redraft.core.text import counted
from redraft.core.value import Row
from redraft.optimizers.baselines import baselines_of
from redraft.optimizers.critic import CriticSearch
from redraft.optimizers.drafter import DrafterSearch
from redraft.optimizers.faults import failing_rows, focus_on_faults
from redraft.optimizers.halving import conclude, leader, shared_rows, successive_halving
from redraft.optimizers.loop import with_loop, with_prompts
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.policy import tune_policy
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.proposers.known_values import known_values
from redraft.optimizers.record import tuned_examples
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.program import Program
from redraft.programs.settings import LoopSettings
from redraft.programs.steps.step import Step

# Each stage's share of the calls that are left when it starts.
FINDING_FAULTS, DRAFTER, REPAIR, CRITIC, POLICY = 0.3, 0.42, 0.25, 0.68, 0.6
GENERATIONS = 3
# What a further generation must leave for each dev row, or the baselines could not be compared.
BASELINE_CALLS = 2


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
        self.may_apply_edits = _has_the_usual_repair(student)
        untuned = method = with_prompts(student, drafts.program, ["draft"])

        # 2. Try the feedback that needs no critic: the checks' messages, and the values that the labels hold.
        finalists = [drafts]
        for stage in (self._tune_repair, self._try_known_values):
            if best := stage(trials, method, finalists[-1], REPAIR * trials.calls_left):
                finalists.append(best)
                self.best = method = best.program

        # 3. Tune the loop on the faults that remain. While the budget lasts, do so again on other train rows.
        rows = drafter.unshown(drafts)
        for _ in range(GENERATIONS):
            calls, seen = trials.calls_left, len(self.harvest.cases) if self.harvest else 0
            found, known = self._tune_loop(trials, method, rows[seen:]), list(map(_identity, finalists))
            finalists += [contender for contender in found if _identity(contender) not in known]
            loop, score = leader(trials, finalists[1:] or finalists)
            can_learn = self.harvest and self.harvest.has_helped and len(rows) > len(self.harvest.cases) > seen
            spent, spare = calls - trials.calls_left, trials.calls_left - BASELINE_CALLS * len(trials.focus)
            if not (can_learn and score < 1 and spare > spent):
                break
            method = with_prompts(method, loop.program)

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

    def _tune_repair(self, trials: Trials, method: Program, drafts: Contender, calls: float) -> Contender | None:
        """At full depth and with no critic, on the rows that fail a check: no other row tells two repairs apart."""
        changes, failing = method.settings.to_run(method.spec), failing_rows(trials)
        if not (changes and failing and method.spec.checks and method.has_plain_critic):
            return None
        alone = method.with_settings(ask_critic=False)
        names = [", ".join(key if value is True else value for key, value in change.items()) for change in changes]
        usual, *others = [
            Contender(f"the checks alone, {name.replace('_', ' ')}", alone.with_settings(**change))
            for name, change in zip(["rewrite", *names], [{}, *changes], strict=True)
        ]
        best = successive_halving(trials, "repair", usual, others, calls, (alone.rounds + 1) / 2, failing)[0]
        trials.replay([best])
        trials.score([best], failing, calls / 2)
        return best

    def _try_known_values(self, trials: Trials, method: Program, best: Contender, calls: float) -> Contender | None:
        """They cost no call, and few dev rows may hold none of them, so they stay unless they do harm."""
        may_learn = self.may_apply_edits and "critique" in self.tune and self.demos != 0
        if not (may_learn and (known := known_values(trials, method.spec))):
            return None
        known |= vars(method.settings)["known_values"]
        program = method.with_settings(known_values=known, ask_critic=False)
        challenger = Contender(counted(len(known), "known value"), program)
        trials.replay([challenger])
        trials.score([challenger], shared_rows(trials, [best]), calls)
        rows = shared_rows(trials, [challenger, best])
        return challenger if rows and conclude(trials, "repair", [challenger, best], rows)[0] is challenger else None


def _identity(contender: Contender) -> tuple[str, Row]:
    """A generation that finds nothing better ends with the same finalists as the one before."""
    return contender.name, contender.program.dump_state()


def _has_the_usual_repair(program: Program) -> bool:
    """A repair or a refiner that the user chose is not bypassed."""
    settings, is_ours = program.settings, program.has_plain_critic and isinstance(program.refiner, Step)
    return is_ours and isinstance(settings, LoopSettings) and (settings.apply_edits or settings.repair == ("rewrite",))
