"""`--method auto`: tune Self-Refine, copy its prompts to the other methods, and compare them all on dev rows."""

from collections.abc import Callable, Sequence
from typing import Any

from redraft.optimizers.candidates import Candidate
from redraft.optimizers.compare import race
from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.estimate import fit_estimate, with_estimate
from redraft.optimizers.loop import with_prompts
from redraft.optimizers.plan import DEFAULT_CALLS
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.registry import METHODS

CALLS_PER_INPUT = 16


class MethodRace(CritiqueOptimizer):
    """Chooses the best method. `rivals` are the other methods, each limited to the allowed calls for one input."""

    default_calls = 3 * DEFAULT_CALLS

    def __init__(self, metric: Callable[..., Any], *, rivals: Sequence[Program], **options: Any) -> None:
        super().__init__(metric, **options)
        self.rivals = rivals

    def stages(self, student: Program) -> list[str]:
        return [*super().stages(student), "methods"]

    def search_for(self, student: Program, trials: Trials) -> Candidate:
        racing = {"draft", student.name, *(rival.name for rival in self.rivals)}
        if too_expensive := [name for name in METHODS if name not in racing]:
            trials.notes.append(
                f"These methods need more calls per input than allowed, and were skipped: {', '.join(too_expensive)}."
            )
        loop = self.keep(super().search_for(student, trials))
        trials.begin("methods", "Comparing the methods on dev rows")
        # The loop's own estimate was fitted on other drafters' attempts, and may count a critic that the others lack.
        estimate = fit_estimate(trials, student, loop, trials.trained_reviewers)
        trials.programs |= {rival.name: with_prompts(rival, loop.build(student)) for rival in self.rivals}
        rivals = [with_estimate(Candidate(rival.name, base=rival.name), rival, estimate) for rival in self.rivals]
        trials.table[named := loop.but(student.name)] = trials.table[loop]
        return race(trials, "method", named, rivals, every_one=True)
