"""The one look at the test rows: the draft, the untuned loop, the tuned loop, then the fair baselines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from redraft.alignment.cautions import judge_cautions
from redraft.core.errors import ModelError
from redraft.core.usage import Amount, Budget, Spend
from redraft.core.value import Row
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report, RowResult, on_the_same_rows
from redraft.evaluation.runner import Grader, run_rows
from redraft.metrics import MODEL_CALLS
from redraft.models.meter import Meter, metering
from redraft.optimizers.optimizer import can_tune_drafter
from redraft.optimizers.plan import FEWEST_CALLS
from redraft.programs.best_of_n import BestOfN
from redraft.programs.program import Program
from redraft.programs.self_consistency import SelfConsistency
from redraft.programs.self_refine import SelfRefine
from redraft.programs.steps import FixedCritic
from redraft.tasks.task import Task

DrafterTuner = Callable[[Budget], Program]
SELF_JUDGED = (
    "The model judged its own work, which a small one may do no better than chance. "
    "Read the outputs, or give the judge a stronger model."
)


def with_generic_feedback(task: Task, tuned: Program) -> Program:
    """The tuned drafter and refiner, around a critic that always says the same."""
    steps = {"drafter": tuned.drafter, "critic": FixedCritic(), "refiner": tuned.refiner}
    return SelfRefine(task, feedback="self", rounds=max(1, tuned.settings.rounds), **steps)


def _draft_prompt(program: Program) -> list[object]:
    return [(step.signature.instructions, step.demos) for step in program.drafter.predictors()]


@dataclass
class Examination:
    task: Task
    untuned: Program
    tuned: Program
    typical_call: Amount
    threads: int
    announce: Callable[[str], None]
    notes: list[str] = field(default_factory=list)

    def run(self, rows: Sequence[Row], tune_drafter: DrafterTuner | None, search_calls: int) -> HeldOut:
        """With no `tune_drafter`, no baselines are run."""
        self._grade = Grader(self.task.metric)
        if any(use.use in MODEL_CALLS and not getattr(use, "model", None) for use in self.task.definition.metrics):
            self.notes.append(SELF_JUDGED)
        with metering() as meter:
            draft, untuned, tuned = self._main(rows, meter)
            if len(draft.rows) < len(rows):
                self.notes.append(f"The budget covered {len(draft.rows)} of the {len(rows)} test rows.")
            done = [row for row, result in zip(rows, draft.rows, strict=False) if tuned.sound and not result.lost]
            baselines = self._baselines(done, tuned, meter, tune_drafter, search_calls) if tune_drafter and done else []
        return HeldOut(
            draft=draft,
            untuned=untuned,
            tuned=tuned,
            baselines=tuple(baselines),
            rounds=self.tuned.settings.rounds,
            drafter_tuned=_draft_prompt(self.tuned) != _draft_prompt(self.untuned),
            test_rows=len(rows),
            notes=(*self.notes, *judge_cautions(self.task.definition, draft, tuned)),
            spent=Spend(**meter.spent._asdict()),
            usage=meter.usage,
        )

    def _main(self, rows: Sequence[Row], meter: Meter) -> list[Report]:
        """Rows are taken in order, as many at a time as fit at their worst, and each by all three or by none."""
        arms = {"draft": self.untuned.with_settings(rounds=0), "untuned": self.untuned, "tuned": self.tuned}
        most = self.untuned.most_calls + self.tuned.most_calls
        results: dict[str, list[RowResult]] = {name: [] for name in arms}
        while rows and (size := int(min(len(rows), self._calls_left(meter) / most))) > 0:
            self.announce("Testing the draft, the untuned loop and the tuned one")
            # The tuned one goes first, so that its traces show the model's latency and not a shared reply's.
            reports = {name: self._score(name, arms[name], rows[:size]) for name in reversed(arms)}
            if any(report.skipped for report in reports.values()):
                break
            for name, report in reports.items():
                results[name] += report.rows
            rows = rows[size:]
        return on_the_same_rows([Report(name=name, rows=tuple(found)) for name, found in results.items()])

    def _baselines(
        self, rows: Sequence[Row], tuned: Report, meter: Meter, tune_drafter: DrafterTuner, search_calls: int
    ) -> list[Report]:
        self.announce("Testing the fair baselines")
        reports, left_out = [], []
        arms: list[tuple[str, Program, int]] = []
        if self.tuned.refiner:
            generic = with_generic_feedback(self.task, self.tuned)
            arms.append(("generic feedback", generic, generic.settings.rounds))
        samples = max(2, math.ceil(tuned.calls_per_row))
        if (sampler := self._sampler(samples)) and sampler[1].name != self.tuned.name:
            arms.append((*sampler, sampler[1].most_calls - 1))
        for name, program, new_calls in arms:
            if self._calls_left(meter) >= new_calls * len(rows):
                reports.append(self._score(name, program, rows))
            else:
                left_out.append(name)
        each = self.typical_call.calls
        calls = min(search_calls // each, self._calls_left(meter) - len(rows))
        if can_tune_drafter(self.untuned) and calls >= FEWEST_CALLS:
            try:
                drafter = tune_drafter(Budget(max_calls=int(calls) * each))
                reports.append(self._score("tuned drafter", drafter, rows))
                if not drafter.drafter.predict.demos:
                    self.notes.append("No examples helped the drafter on dev, so the tuned drafter is the draft.")
            except ModelError as error:
                self.notes.append(f"The drafter could not be tuned: {error}")
        elif can_tune_drafter(self.untuned):
            left_out.append("tuned drafter")
        left_out += [report.name for report in reports if report.skipped]
        if left_out:
            self.notes.append(f"The budget left no room for these baselines: {', '.join(left_out)}.")
        if unsound := [report.name for report in reports if not (report.skipped or report.sound)]:
            self.notes.append(f"Too many calls failed to score these baselines: {', '.join(unsound)}.")
        return [report for report in reports if report.sound and not report.skipped]

    def _sampler(self, samples: int) -> tuple[str, Program] | None:
        """As many drafts as the tuned loop makes calls, where something can choose among them without the label."""
        if self.tuned.assignment.answer:
            return f"vote of {samples}", SelfConsistency(self.task, drafter=self.tuned.drafter, samples=samples)
        if self.task.definition.checks:
            return f"best of {samples} by the checks", BestOfN(self.task, drafter=self.tuned.drafter, samples=samples)
        return None

    def _score(self, name: str, program: Program, rows: Sequence[Row]) -> Report:
        return run_rows(program, rows, self._grade, threads=self.threads, name=name, group=self.task.definition.group)

    def _calls_left(self, meter: Meter) -> float:
        return meter.calls_left(self.typical_call)
