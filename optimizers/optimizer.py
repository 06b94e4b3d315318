"""What every optimizer shares: its arguments, its meter, the frozen drafts, and ending with the best so far."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import dspy
from dspy.teleprompt import Teleprompter

from redraft.core.errors import BudgetSpentError, InputError, ModelError, unknown_name
from redraft.core.progress import OnProgress, Progress
from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Amount, Budget, Spend
from redraft.core.value import Row
from redraft.evaluation.runner import Grader
from redraft.models.connect import Model
from redraft.models.judge import judging
from redraft.models.meter import metering
from redraft.optimizers.plan import DEFAULT_CALLS, plan_search, typical_call
from redraft.optimizers.proposals import Case
from redraft.optimizers.record import Funnel, Search
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.steps import Step
from redraft.tasks.schema import STEPS
from redraft.tasks.scorer import Scorer
from redraft.tasks.splits import require_disjoint, split

Examples = Sequence[Mapping[str, Any] | dspy.Example]
Student = TypeVar("Student", bound=Program)
DEMOS = 4
DEMO_TOKENS = 1200


class Optimizer(Teleprompter):
    """`metric` is a task's `.metric`, or a DSPy metric of (example, prediction).

    `demos` and `demo_tokens` are each step's most. `tune` names the steps that may change: by default the critic,
    or the drafter of a method that has none. `label` is the column that critiques must not give away; by default,
    every column that is not an input. After `compile`, or after Ctrl-C within it, `best` is the best program so
    far and `search` says what was tried.
    """

    name: str
    default_calls = DEFAULT_CALLS

    def __init__(
        self,
        metric: Callable[..., Any],
        *,
        budget: Budget | None = None,
        demos: int = DEMOS,
        demo_tokens: int = DEMO_TOKENS,
        tune: Sequence[str] | None = None,
        teacher: Model | None = None,
        label: str | None = None,
        seed: int = 0,
        threads: int = DEFAULT_THREADS,
        on_progress: OnProgress | None = None,
    ) -> None:
        if strange := [step for step in tune or () if step not in STEPS]:
            raise InputError(f"tune: {unknown_name('step', strange[0], STEPS)}")
        if demos < 0 or threads < 1 or seed < 0:
            raise InputError("demos and seed must be 0 or more, and threads 1 or more.")
        self.metric = metric if isinstance(metric, Scorer) else _from_dspy(metric)
        self.budget = budget or Budget()
        self.demos, self.demo_tokens, self._wanted, self.teacher = demos, demo_tokens, tune, teacher
        self.label, self.seed, self.threads, self.on_progress = label, seed, threads, on_progress
        self.search = Search(optimizer=self.name)
        self.best: Any = None

    def compile(self, student: Student, *, trainset: Examples, valset: Examples | None = None) -> Student:
        """A tuned copy of `student`. With no `valset`, a part of `trainset` serves as one."""
        self.tune = steps_to_tune(student, self._wanted)
        train, dev = _rows(student, trainset, valset, self.seed)
        typical = typical_call(student, train, self.demos, self.metric.model_calls)
        self.best = student.with_settings()
        with metering(self.budget, self.threads) as meter, judging(lambda: student.lm):
            calls = meter.calls_left(typical)
            plan = plan_search(self.default_calls if calls == float("inf") else calls, len(train), len(dev))
            meter.budget = self.budget.but(max_calls=plan.calls * typical.calls)
            stage = ""

            def announce(text: str) -> None:
                nonlocal stage
                stage = text
                show(meter.spent)

            def show(spent: Amount) -> None:
                if self.on_progress:
                    self.on_progress(Progress(stage=stage, done=spent.calls, total=plan.calls * typical.calls))

            meter.on_spend = show
            rng = random.Random(self.seed)
            trials = Trials(
                train=rng.sample(train, len(train)),
                dev=rng.sample(dev, plan.dev_rows),
                labels=lambda row: self._labels(student, row),
                grade=Grader(self.metric),
                meter=meter,
                typical_call=typical,
                threads=self.threads,
                rng=rng,
                announce=announce,
            )
            stop_reason = "interrupted"
            try:
                self._search(trials, student, plan.train_rows)
                stop_reason = "finished"
            except BudgetSpentError:
                stop_reason = "budget"
            finally:
                self.search = Search.checked(
                    optimizer=self.name,
                    train_rows=plan.train_rows,
                    dev_rows=len(trials.dev),
                    funnel=self._funnel(),
                    candidates=trials.candidates,
                    notes=list(dict.fromkeys(trials.notes)),
                    stop_reason=stop_reason,
                    spent=Spend(**meter.spent._asdict()),
                    usage=meter.usage,
                )
        return cast(Student, self.best)

    def _search(self, trials: Trials, student: Program, train_rows: int) -> None:
        """Keeps `self.best` up to date as it goes."""
        raise NotImplementedError

    def _funnel(self) -> Funnel | None:
        return None

    def _labels(self, student: Program, row: Row) -> list[str]:
        names = [self.label] if self.label else [name for name in row if name not in student.assignment.inputs]
        return [as_text(row[name]) for name in names if name in row]


def steps_to_tune(program: Program, wanted: Sequence[str] | None) -> tuple[str, ...]:
    if wanted is None:
        has_critic = program.critic is not None and program.settings.rounds > 0
        wanted = ["critique"] if has_critic else ["draft"] if can_tune_drafter(program) else []
    if not program.settings.rounds and "draft" not in wanted:
        raise InputError("with no rounds, only the drafter could be tuned. Add --tune draft, or allow a round.")
    if lacking := [step for step in wanted if step not in program.steps]:
        raise InputError(f"tune: {program.name} has no {lacking[0]} step.")
    if "draft" in wanted and program.assignment.start:
        raise InputError(f"tune: this task starts from its input {program.assignment.start!r}, and drafts nothing.")
    steps = program.steps
    if foreign := [name for name in ("critique", *wanted) if name in steps and not isinstance(steps[name], Step)]:
        raise InputError(f"the {foreign[0]} step is a module of your own, and only redraft's steps can be tuned.")
    return tuple(wanted)


def can_tune_drafter(program: Program) -> bool:
    return isinstance(program.drafter, Step) and not program.assignment.start


def freeze_drafts(trials: Trials, program: Program, train_rows: int) -> list[Case]:
    """Draft train and dev. The meter answers a repeated request itself, so every later run reuses these."""
    trials.announce("Drafting")
    rows = trials.train[:train_rows]
    (report,) = trials.run([program.with_settings(rounds=0)], [*rows, *trials.dev])
    train, dev = report.rows[: len(rows)], report.rows[len(rows) :]
    if not any(row.trajectory for row in train) or not any(row.trajectory for row in dev):
        raise ModelError(f"the model wrote no usable draft: {next(row.error for row in report.rows if row.error)}")
    if lost := sum(row.trajectory is None for row in report.rows):
        trials.notes.append(f"{lost} of the train and dev rows got no usable draft, and were left out.")
    trials.dev = [row for row, result in zip(trials.dev, dev, strict=True) if result.trajectory]
    trials.drafts = report.but(rows=dev)
    return [
        Case(row, result.inputs, result.trajectory.attempts[0], trials.grade(row, result.trajectory.output))
        for row, result in zip(rows, train, strict=True)
        if result.trajectory
    ]


def _rows(student: Program, trainset: Examples, valset: Examples | None, seed: int) -> tuple[list[Row], list[Row]]:
    inputs = student.assignment.inputs
    train, dev = [dict(row) for row in trainset], [dict(row) for row in valset or ()]
    for row in (*train, *dev):
        student.assignment.inputs_of(row)
    if valset is None:
        train, *rest = split(train, inputs, seed)
        dev = [row for part in rest for row in part]
    require_disjoint({"train": train, "dev": dev}, inputs)
    return train, dev


def _from_dspy(metric: Callable[..., Any]) -> Scorer:
    def score(row: Row, output: str) -> Any:
        result = metric(dspy.Example(row), dspy.Prediction(output=output))
        if isinstance(result, dspy.Prediction):
            return Score(result.score, result.get("feedback") or "")
        return result

    return Scorer(getattr(metric, "__name__", "the metric"), score)
