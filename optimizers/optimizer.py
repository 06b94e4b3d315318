"""What every optimizer shares: its arguments, its meter, and the final choice among its candidates."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import dspy
from dspy.teleprompt import Teleprompter

from redraft.core.errors import BudgetSpentError, InputError, unknown_name
from redraft.core.progress import OnProgress, Progress
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Budget, Spend
from redraft.core.value import Row
from redraft.evaluation.runner import Grader
from redraft.models.connect import Model
from redraft.models.judge import judging
from redraft.models.meter import Meter, metering
from redraft.optimizers.final import FinalChoice, as_used, choose_final
from redraft.optimizers.harvest import Harvest
from redraft.optimizers.pipeline import PipelineCopy, Stage
from redraft.optimizers.plan import DEFAULT_CALLS, FEWEST_CALLS, dev_rows_for, typical_call
from redraft.optimizers.proposers.sets import Allowance
from redraft.optimizers.record import Search, tuned_examples
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.pipeline import put, refiners_in
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable
from redraft.programs.steps.step import Step
from redraft.tasks.schema import STEPS
from redraft.tasks.scorer import Scorer
from redraft.tasks.spec import TaskSpec
from redraft.tasks.splits import require_disjoint, split

Examples = Sequence[Mapping[str, Any] | dspy.Example]
Student = TypeVar("Student", bound=dspy.Module)
DEMOS = 4
# A drafter's examples are the cheapest gain that there is, so it gets more of them.
ALLOWANCES = {"draft": Allowance(48, 2400), "critique": Allowance(12, 1200), "refine": Allowance(4, 1200)}


class Optimizer(Teleprompter):
    """`metric` is a task's `.metric`, or a DSPy metric of (example, prediction).

    `demos` and `demo_tokens` are each step's most. `tune` names the steps that may change: by default, all that can.
    `label` is the column of the right answer; by default, every column that is not an input. After `compile`, or
    after Ctrl-C within it, `best` is the best program so far and `search` says what was tried.
    """

    name: str
    default_calls = DEFAULT_CALLS

    def __init__(
        self,
        metric: Callable[..., Any],
        *,
        budget: Budget | None = None,
        demos: int | None = None,
        demo_tokens: int | None = None,
        tune: Sequence[str] | None = None,
        teacher: Model | None = None,
        label: str | None = None,
        seed: int = 0,
        threads: int = DEFAULT_THREADS,
        on_progress: OnProgress | None = None,
    ) -> None:
        if strange := [step for step in tune or () if step not in STEPS]:
            raise InputError(f"tune: {unknown_name('step', strange[0], STEPS)}")
        if min(demos or 0, demo_tokens or 0, seed, threads - 1) < 0:
            raise InputError("demos, demo_tokens and seed must be 0 or more, and threads 1 or more.")
        self.metric, self.budget = metric, budget or Budget()
        self.demos, self.demo_tokens, self.wanted, self.teacher = demos, demo_tokens, tune, teacher
        self.label, self.seed, self.threads, self.on_progress = label, seed, threads, on_progress
        self.search, self.final = Search(optimizer=self.name), FinalChoice()
        self.best: Any = None

    def allowance(self, step: str) -> Allowance:
        usual = ALLOWANCES[step]
        return Allowance(usual.examples if self.demos is None else self.demos, self.demo_tokens or usual.tokens)

    def compile(self, student: Student, *, trainset: Examples, valset: Examples | None = None) -> Student:
        """A tuned copy of `student`. With no `valset`, a part of `trainset` serves as one."""
        self.search = Search(optimizer=self.name)
        with metering(self.budget, self.threads) as meter:
            try:
                if isinstance(student, Program):
                    train, dev = _rows(student.spec.inputs_of, student.spec.inputs, trainset, valset, self.seed)
                    self._tune(student, train, dev, _scorer(self.metric, student.spec), meter)
                else:
                    self._tune_pipeline(student, trainset, valset, meter)
            finally:
                self.search = self.search.but(spent=Spend(**meter.spent._asdict()), usage=meter.usage)
        return cast(Student, self.best)

    def _search(self, trials: Trials, student: Program, dev_rows: int) -> list[Contender]:
        """The finalists, with the draft alone first. It keeps `self.best` up to date as it goes."""
        raise NotImplementedError

    def steps_to_tune(self, student: Runnable) -> tuple[str, ...]:
        refiners = list(student.refiners.values()) or [student]
        return tuple(dict.fromkeys(step for own in refiners for step in steps_to_tune(own, self._wanted(own))))

    def _wanted(self, student: Program) -> Sequence[str] | None:
        return self.wanted

    def _tune(
        self, student: Program, train: list[Row], dev: list[Row], metric: Scorer, meter: Meter, share: float = 1
    ) -> None:
        self.tune = self.steps_to_tune(student)
        student = student.with_settings()
        for step in student.prompts.values():
            step.adapter = step.active_adapter  # Prompts hold only in the format that they were tuned in.
        self.best, self.baselines = student.with_settings(), list[Contender]()
        self.harvest: Harvest | None = None
        # What an earlier compile tuned is itself a finalist.
        start = self.final.start
        self.final.start = start or (self.best if any(map(tuned_examples, student.steps.values())) else None)
        typical = typical_call(student, train, DEMOS, metric.model_calls)
        calls = meter.calls_left(typical)
        calls = self.default_calls if calls == float("inf") else int(share * calls)
        dev_rows, rng = dev_rows_for(calls, len(train), len(dev)), random.Random(self.seed)
        with metering(Budget(max_calls=calls * typical.calls)) as own, judging(lambda: student.lm):
            announce = self._reporter(meter, own)
            train, dev = rng.sample(train, len(train)), rng.sample(dev, len(dev))
            trials = Trials(train, dev, self.label, Grader(metric), own, typical, self.threads, rng, announce)
            recording = student.settings.to_record() if "logprobs" in student.lm.options(0, None, logprobs=True) else {}
            if self.final.start:
                trials.reserved = min(dev_rows * self.final.start.most_calls, calls // 4)
            stop_reason = "interrupted"
            try:
                finalists = self._search(trials, student.with_settings(**recording), dev_rows)
                trials.reserved = 0
                self.best = choose_final(trials, student, finalists, self.baselines, self.final)
                stop_reason = "finished"
            except BudgetSpentError:
                stop_reason, self.final.cut_short = "budget", True
            finally:
                if stop_reason == "budget" and self.final.start:
                    trials.notes.append(
                        "Nothing could be compared with the variant that it started from, which stands."
                    )
                    self.best = self.final.start
                elif stop_reason != "finished":
                    self.best = as_used(self.best)
                self.final.start = start
                self._record(trials, stop_reason)

    def _tune_pipeline(self, student: dspy.Module, trainset: Examples, valset: Examples | None, meter: Meter) -> None:
        """Each refiner in turn, as a task of its own whose metric is the pipeline's."""
        whole = PipelineCopy.of(student, self.metric, next(iter(trainset), {}))
        splits, paths = _rows(dict, whole.inputs, trainset, valset, self.seed), list(refiners_in(whole.module))
        finals: dict[str, FinalChoice] = {}
        try:
            for position, path in enumerate(paths):
                with dspy.context(lm=whole.lm):
                    self._tune_stage(Stage(whole, path), splits, meter, share=1 / (len(paths) - position))
                finals[path] = self.final
        finally:
            self.best, self.final = whole.tuned, whole.final(finals)

    def _tune_stage(self, stage: Stage, splits: Sequence[list[Row]], meter: Meter, share: float) -> None:
        self.final = FinalChoice()
        self.best, left = None, meter.calls_left(typical_call(stage.refiner, [], DEMOS, 0))
        calls = share * left if meter.capped else self.default_calls
        train, dev = (stage.rows(rows, calls, self.threads) for rows in splits)
        try:
            metric = stage.metric(train[0])
            if meter.capped and calls < (needed := FEWEST_CALLS * (1 + metric.model_calls)):
                raise InputError(
                    f"the refiner `{stage.path}` gets {int(calls)} calls as its share of the search, and needs over "
                    f"{needed}, with those of the pipeline that score its outputs. Raise the cap."
                )
            self._tune(stage.refiner, train, dev, metric, meter, share)
        finally:
            put(stage.whole.module, stage.path, self.best or stage.refiner)

    def _reporter(self, meter: Meter, own: Meter) -> Callable[[str], None]:
        stage, total = "", meter.spent.calls + (own.budget.max_calls or 0)

        def report(text: object = None) -> None:
            nonlocal stage
            stage = text if isinstance(text, str) else stage
            if self.on_progress:
                self.on_progress(Progress(stage=stage, done=meter.spent.calls, total=total))

        own.on_spend = report
        return report

    def _record(self, trials: Trials, stop_reason: Any) -> None:
        before, critic = self.search, getattr(self.best, "critic", None)
        origins = [example.origin for example in tuned_examples(critic)]
        self.search = before.but(
            train_rows=trials.drafted_train_rows,
            dev_rows=len(trials.focus),
            funnel=self.harvest and self.harvest.funnel(kept=sum(origin != "approval" for origin in origins)),
            candidates=[*before.candidates, *trials.candidates],
            pool=self.harvest.pool if self.harvest else (),
            notes=list(dict.fromkeys([*before.notes, *trials.notes])),
            stop_reason=stop_reason,
        )


def steps_to_tune(program: Program, wanted: Sequence[str] | None) -> tuple[str, ...]:
    steps = program.steps
    if wanted is None:
        loops = program.settings.rounds and isinstance(steps.get("critique"), Step)
        wanted = ["draft"] if can_tune_drafter(program) else []
        wanted += [name for name in ("critique", "refine") if loops and isinstance(steps.get(name), Step)]
    if not program.settings.rounds and "draft" not in wanted:
        raise InputError("with no rounds, only the drafter could be tuned. Add --tune draft, or allow a round.")
    if lacking := [step for step in wanted if step not in steps]:
        raise InputError(f"tune: {program.name} has no {lacking[0]} step.")
    if "draft" in wanted and program.spec.start:
        raise InputError(f"tune: this task starts from its input {program.spec.start!r}, and drafts nothing.")
    if foreign := [name for name in wanted if not getattr(steps[name], "example", None) or not steps[name].predict]:
        raise InputError(f"the {foreign[0]} step is a module of your own, and only redraft's steps can be tuned.")
    return tuple(wanted)


def can_tune_drafter(program: Runnable) -> bool:
    return bool(getattr(program.drafter, "predict", None)) and not program.spec.start


def _scorer(metric: Callable[..., Any], spec: TaskSpec) -> Scorer:
    if isinstance(metric, Scorer):
        return metric
    name = getattr(metric, "__name__", "the metric")
    return Scorer(name, metric, dspy_style=True, inputs=spec.inputs, fields=spec.fields, output_type=spec.output_type)


def _rows(
    require: Callable[[Row], object], inputs: Sequence[str], trainset: Examples, valset: Examples | None, seed: int
) -> tuple[list[Row], list[Row]]:
    train, dev = ([{**row, **cast(Row, require(row))} for row in map(dict, rows)] for rows in (trainset, valset or ()))
    if valset is None:
        train, *rest = split(train, inputs, seed)
        dev = [row for part in rest for row in part]
    require_disjoint({"train": train, "dev": dev}, inputs)
    return train, dev
