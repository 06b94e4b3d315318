"""`--method auto`: tune Self-Refine, lend its prompts to the other methods, and race them all on dev."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from redraft.core.usage import Budget
from redraft.evaluation.report import Report
from redraft.models.meter import metering
from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.loop import with_prompts
from redraft.optimizers.optimizer import freeze_drafts
from redraft.optimizers.plan import DEFAULT_CALLS, FEWEST_ROWS
from redraft.optimizers.race import Entrant, choose, comparable_scores, crown, record
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.registry import METHODS

CALLS_PER_INPUT = 16
TUNING_SHARE = 1 / 3
RUNGS = 3


class MethodRace(CritiqueOptimizer):
    """`rivals` are the other methods, each already held to the cost per input."""

    default_calls = 3 * DEFAULT_CALLS

    def __init__(self, metric: Callable[..., Any], *, rivals: Sequence[Program], **options: Any) -> None:
        super().__init__(metric, **options)
        self.rivals = rivals

    def _search(self, trials: Trials, student: Program, train_rows: int) -> None:
        freeze_drafts(trials, student, train_rows)
        racing = {"draft", student.name, *(rival.name for rival in self.rivals)}
        if too_dear := [name for name in METHODS if name not in racing]:
            trials.notes.append(
                f"These need more calls an input than allowed, and did not race: {', '.join(too_dear)}."
            )
        with metering(Budget(max_calls=int(TUNING_SHARE * trials.calls_left) * trials.typical_call.calls)) as meter:
            part = dataclasses.replace(trials, meter=meter, dev=trials.dev[: max(FEWEST_ROWS, len(trials.dev) // 2)])
            super()._search(part, student, train_rows)
        tuned = self.best or student
        # The draft and the tuned loop run to the end: a winner must beat them on the same rows.
        incumbents = [Entrant("draft", tuned.with_settings(rounds=0))]
        incumbents += [Entrant(tuned.name, tuned)] if tuned.settings.rounds else []
        running = [Entrant(rival.name, with_prompts(rival, tuned)) for rival in self.rivals]
        entrants: list[Entrant] = []
        reports: list[Report] = []
        for rungs_left in range(RUNGS, 0, -1):
            trials.announce(f"Racing {len(incumbents) + len(running)} methods on dev")
            field, done = [*incumbents, *running], reports[0].n if reports else 0
            rows = done + self._run_on(trials, field, done, trials.calls_left / rungs_left)
            if rows < max(done, FEWEST_ROWS):
                continue
            for entrant, report in zip(entrants, reports, strict=True):
                if not any(entrant is other for other in field):
                    record(trials, "method", entrant, report, "dropped early")
            entrants, reports = field, trials.run([entrant.program for entrant in field], trials.dev[:rows])
            self.best = entrants[choose(entrants, reports)].program
            scores = comparable_scores(reports)
            order = sorted(range(len(incumbents), len(field)), key=lambda index: -sum(scores[index]))
            running = [field[index] for index in order[: (len(order) + 1) // 2]]
        if reports:
            self.best = crown(trials, "method", entrants, reports).program
        else:
            trials.notes.append("The budget left no room to race the methods, so this is Self-Refine.")

    def _run_on(self, trials: Trials, field: Sequence[Entrant], start: int, calls: float) -> int:
        """As many further rows as fit. Methods differ too much in cost to plan that beforehand."""
        programs, rows = [entrant.program for entrant in field], 0
        for batch in trials.in_batches(trials.dev[start:], sum(program.most_calls for program in programs), calls):
            trials.run(programs, batch)
            rows += len(batch)
        return rows
