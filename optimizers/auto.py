"""`--method auto`: tune Self-Refine, lend its prompts to the other methods, and race them all on dev."""

from collections.abc import Callable, Sequence
from typing import Any

from redraft.core.usage import Budget
from redraft.models.meter import metering
from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.halving import leader, successive_halving
from redraft.optimizers.loop import with_prompts
from redraft.optimizers.plan import DEFAULT_CALLS, FEWEST_ROWS
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.program import Program
from redraft.programs.registry import METHODS

CALLS_PER_INPUT = 16
TUNING_SHARE = 0.4


class MethodRace(CritiqueOptimizer):
    """`rivals` are the other methods, each already held to the cost per input."""

    default_calls = 3 * DEFAULT_CALLS

    def __init__(self, metric: Callable[..., Any], *, rivals: Sequence[Program], **options: Any) -> None:
        super().__init__(metric, **options)
        self.rivals = rivals

    def _search(self, trials: Trials, student: Program, dev_rows: int) -> list[Contender]:
        racing = {"draft", student.name, *(rival.name for rival in self.rivals)}
        if too_dear := [name for name in METHODS if name not in racing]:
            trials.notes.append(
                f"These need more calls an input than allowed, and did not race: {', '.join(too_dear)}."
            )
        whole = trials.meter
        with metering(
            Budget(max_calls=int(TUNING_SHARE * trials.calls_left) * trials.typical_call.calls)
        ) as trials.meter:
            finalists = super()._search(trials, student, max(FEWEST_ROWS, int(TUNING_SHARE * dev_rows)))
        trials.meter = whole
        loop = leader(trials, finalists[1:] or finalists)[0]
        rivals = [Contender(rival.name, with_prompts(rival, loop.program)) for rival in self.rivals]
        tuned = Contender(student.name, loop.program, results=loop.results)
        # Every method gets a first rung, whatever it costs: they differ too much in cost to plan for.
        return [*finalists, successive_halving(trials, "method", tuned, rivals, 0.9 * trials.calls_left, 0)[0]]
