"""The held-out evaluation: score the draft, the untuned loop, the variant and the baselines on the test rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from redraft.alignment.cautions import judge_cautions
from redraft.core.errors import ModelError
from redraft.core.text import counted
from redraft.core.usage import Amount, Budget, Spend
from redraft.core.value import Row
from redraft.evaluation.heldout import NO_MODEL, START, STRONG_ALONE, TUNED_DRAFTER, HeldOut
from redraft.evaluation.report import Report, on_the_same_rows
from redraft.evaluation.row_result import RowResult
from redraft.evaluation.runner import Grader, run_rows
from redraft.metrics import MODEL_CALLS
from redraft.models.meter import Meter, metering
from redraft.optimizers.baselines import GENERIC, UNTUNED, NoModel, only_samples
from redraft.optimizers.loop import with_prompts
from redraft.optimizers.plan import FEWEST_CALLS
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.runnable import Runnable
from redraft.programs.steps.step import Step
from redraft.tasks.task import Task

FEWEST_ROWS_WITH_SAMPLING = 2
DrafterTuner = Callable[[Budget], Runnable]
SELF_JUDGED = (
    "The model judged its own work, which a small model may do no better than chance. "
    "Read the outputs, or give the judge a stronger model."
)


@dataclass
class HeldOutEvaluation:
    """Tests a tuned program. `untuned` is the program before any tuning, and `candidates` are the search's baselines.

    `start` is the variant that the compile started from, which is scored on every row that the new one is.
    So is `strong_alone`, which drafts on the model that the compile could escalate to.
    `trained` are the reviewers that the search trained on the labels, whose own answers are scored too.
    After `run`, `arms` has the program behind each report, by the report's name.
    """

    task: Task
    untuned: Runnable
    tuned: Runnable
    typical_call: Amount
    threads: int
    announce: Callable[[str], None]
    notes: list[str] = field(default_factory=list)
    candidates: Mapping[str, Runnable] = field(default_factory=dict)
    with_baselines: bool = False
    loop_untried: str = ""
    start: Runnable | None = None
    strong_alone: Runnable | None = None
    trained: Sequence[TrainedReviewer] = ()
    arms: dict[str, Runnable] = field(default_factory=dict)

    def run(self, rows: Sequence[Row], tune_drafter: DrafterTuner | None, search_calls: int) -> HeldOut:
        """Score every program on the rows. `tune_drafter` builds that baseline, if the search skipped the drafter."""
        self._grade = Grader(self.task.metric)
        if any(use.use in MODEL_CALLS and not getattr(use, "model", None) for use in self.task.definition.metrics):
            self.notes.append(SELF_JUDGED)
        plain, drafter = self.untuned.with_settings(rounds=0), self.tuned.with_settings(rounds=0)
        drafter_tuned = _draft_prompts(drafter) != _draft_prompts(plain)
        loop = self.candidates.get(UNTUNED) or with_prompts(self.untuned, self.tuned, ["draft"])
        self.arms = {"tuned": self.tuned, UNTUNED: loop, "draft": plain}
        self.arms |= {TUNED_DRAFTER: drafter} if drafter_tuned else {}
        self.arms |= {START: self.start} if self.start else {}
        self.arms |= {STRONG_ALONE: self.strong_alone} if self.strong_alone else {}
        wanted = {name: own for name, own in self.candidates.items() if name != UNTUNED and self.with_baselines}
        with metering() as meter:
            # Sampling is what refining has to beat, so under a cap it runs on each row together with the loops.
            sampling = {name: program for name, program in wanted.items() if name != GENERIC}
            if self._calls_left(meter) >= FEWEST_ROWS_WITH_SAMPLING * self._most_calls(self.arms | sampling):
                self.arms |= sampling
            tuned, untuned, draft, *baselines = self._ladder(rows, meter)
            start = next((report for report in baselines if report.name == START), None)
            baselines = [report for report in baselines if report is not start]
            if len(draft.rows) < len(rows):
                self.notes.append(f"The budget covered {len(draft.rows)} of the {len(rows)} test rows.")
            done = [row for row, result in zip(rows, draft.rows, strict=False) if tuned.sound and not result.lost]
            baselines = [report for report in baselines if report.name == TUNED_DRAFTER or self._usable([report])]
            if done and (others := {name: program for name, program in wanted.items() if name not in self.arms}):
                self.announce("Testing the baselines")
                for name, program in others.items():
                    baselines += self._within_the_cap(name, program, done, meter)
            if done and tune_drafter:
                baselines += self._tuned_drafter(done, meter, tune_drafter, search_calls)
        return HeldOut(
            draft=draft,
            untuned=untuned,
            tuned=tuned,
            baselines=tuple(baselines),
            start=start,
            no_model=self._no_model(done),
            rounds=self.tuned.rounds,
            drafter_tuned=drafter_tuned,
            only_samples=only_samples(self.tuned),
            lacks_sampling=bool(sampling) and not any(report.name in sampling for report in baselines),
            loop_untried=self.loop_untried,
            test_rows=len(rows),
            notes=(*self.notes, *judge_cautions(self.task.definition, draft, tuned)),
            spent=Spend(**meter.spent._asdict()),
            usage=meter.usage,
        )

    def _ladder(self, rows: Sequence[Row], meter: Meter) -> list[Report]:
        """Run every program on the same rows, in batches that fit the budget even if each row takes its most calls."""
        most = self._most_calls(self.arms)
        results: dict[str, list[RowResult]] = {name: [] for name in self.arms}
        while rows and (size := int(min(len(rows), self._calls_left(meter) / most))) > 0:
            self.announce("Testing the draft, the untuned loop and the tuned one")
            # The tuned one goes first, so that its traces show the model's latency and not a shared reply's.
            reports = {name: self._score(name, program, rows[:size]) for name, program in list(self.arms.items())}
            if any(report.skipped for report in reports.values()):
                break
            for name, report in reports.items():
                results[name] += report.rows
            rows = rows[size:]
        return on_the_same_rows([Report(name=name, rows=tuple(found)) for name, found in results.items()])

    def _within_the_cap(self, name: str, program: Runnable, rows: Sequence[Row], meter: Meter) -> list[Report]:
        """Score one baseline on all the rows if two new calls a row fit, as most rows stop early. If not, say so."""
        most, results = max(1, program.most_calls - 1), list[RowResult]()
        while rows:
            if (left := self._calls_left(meter)) < (needed := max(most, min(2, most) * len(rows))):
                each, which = self.typical_call.calls, counted(len(rows), "more test row" if results else "test row")
                self.notes.append(
                    f'The baseline "{name}" is left out: it may need {counted(needed * each, "call")} for {which}, '
                    f"and the budget had {max(0, int(left)) * each} left."
                )
                return []
            size = int(min(len(rows), left / most))
            results += self._score(name, program, rows[:size]).rows
            rows = rows[size:]
        return self._usable([Report(name=name, rows=tuple(results))])

    def _tuned_drafter(self, rows: Sequence[Row], meter: Meter, tune: DrafterTuner, search_calls: int) -> list[Report]:
        each = self.typical_call.calls
        if (calls := min(search_calls // each, self._calls_left(meter) - len(rows))) < FEWEST_CALLS:
            self.notes.append("The budget left no room to tune the drafter as a baseline.")
            return []
        try:
            drafter = tune(Budget(max_calls=int(calls) * each))
        except ModelError as error:
            self.notes.append(f"The drafter could not be tuned: {error}")
            return []
        if _draft_prompts(drafter) == _draft_prompts(self.untuned):
            self.notes.append("No examples helped the drafter on dev, so the tuned drafter is the draft.")
        return self._usable([self._score(TUNED_DRAFTER, drafter, rows)])

    def _no_model(self, rows: Sequence[Row]) -> Report | None:
        """Score the trained reviewers' own answers, if they have any and neither the metric nor a check is a judge."""
        trained = getattr(self.tuned.settings, "trained", ()) or self.trained
        if not trained or self.task.metric.model_calls or (program := NoModel(self.tuned, trained)).most_calls > 1:
            return None
        report = self._run(NO_MODEL, program, rows)
        return report if any(row.trajectory for row in report.rows) else None

    def _usable(self, reports: Sequence[Report]) -> list[Report]:
        if left_out := [report.name for report in reports if report.skipped]:
            self.notes.append(f"The budget left no room for these baselines: {', '.join(left_out)}.")
        if unsound := [report.name for report in reports if not (report.skipped or report.sound)]:
            self.notes.append(f"Too many calls failed to score these baselines: {', '.join(unsound)}.")
        return [report for report in reports if report.sound and not report.skipped]

    def _score(self, name: str, program: Runnable, rows: Sequence[Row]) -> Report:
        self.arms[name] = program
        is_baseline = program is not self.tuned and program is not self.start
        if is_baseline and isinstance(program.drafter, Step) and isinstance(self.tuned.drafter, Step):
            # Programs that send the same request share a draft, which costs less and makes the comparison paired.
            program = program.deepcopy()
            program.drafter.rates_itself = self.tuned.drafter.rates_itself
        return self._run(name, program, rows)

    def _run(self, name: str, program: Runnable, rows: Sequence[Row]) -> Report:
        group, labels = self.task.definition.group, self.task.definition.label_columns
        return run_rows(program, rows, self._grade, threads=self.threads, name=name, group=group, labels=labels)

    @staticmethod
    def _most_calls(arms: Mapping[str, Runnable]) -> int:
        """Return the most new calls that one row takes. The tuned drafter's draft is shared with the loops."""
        return sum(program.most_calls for name, program in arms.items() if name != TUNED_DRAFTER) - (len(arms) > 2)

    def _calls_left(self, meter: Meter) -> float:
        return meter.calls_left(self.typical_call)


def _draft_prompts(program: Runnable) -> list[object]:
    drafters = [own.drafter for own in program.refiners.values() or [program]]
    return [(step.signature.instructions, step.demos) for drafter in drafters for step in drafter.predictors()]
