"""The base class of all optimizers: their arguments, their budget, and the record of what they tried."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import dspy
from dspy.teleprompt import Teleprompter

from redraft.core.errors import BudgetSpentError, InputError, UnreachedError, unknown_name
from redraft.core.progress import OnProgress, Progress
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Amount, Budget, Spend
from redraft.core.value import Row
from redraft.evaluation.runner import Grader
from redraft.models.connect import Model
from redraft.models.context import using
from redraft.models.judge import judging
from redraft.models.meter import Meter, metering
from redraft.optimizers.baselines import baselines_of
from redraft.optimizers.candidates import STUDENT, Candidate
from redraft.optimizers.critique_pool import CritiquePool
from redraft.optimizers.final import START, Leftovers, against_start, leftovers_of
from redraft.optimizers.pipeline import InnerRefiner, PipelineCopy
from redraft.optimizers.plan import DEFAULT_CALLS, FEWEST_CALLS, Plan, make_plan, typical_call
from redraft.optimizers.proposers.labels import label_column
from redraft.optimizers.proposers.sets import Allowance
from redraft.optimizers.repairs import without_fitted_settings
from redraft.optimizers.report import Search, tuned_examples
from redraft.optimizers.trials import Trials
from redraft.programs.agent_tools import announce_tools, replaying_tools
from redraft.programs.own_modules import find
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
# Examples help the drafter most for their cost, so it may have more of them.
ALLOWANCES = {"draft": Allowance(48, 2400), "critique": Allowance(12, 1200), "refine": Allowance(4, 1200)}


class Optimizer(Teleprompter):
    """Tunes a program. `metric` is a task's `.metric`, or a DSPy metric of (example, prediction).

    `demos` and `demo_tokens` limit the number and the size of each step's examples. `tune` names the steps that may
    change, which by default is all that can. `label` is the column with the right answer, which by default is every
    column that is not an input. After `compile`, even if Ctrl-C stopped it, `best` is the best program so far and
    `search` says what was tried.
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
        self.label = label_column(label, metric)
        self.seed, self.threads, self.on_progress = seed, threads, on_progress
        self.search, self.leftovers = Search(optimizer=self.name), Leftovers()
        # A program that the result must not be worse than on dev. A compile from a variant sets it.
        self.start: Runnable | None = None
        self.pool: CritiquePool | None = None
        self.best: Any = None

    def allowance(self, step: str) -> Allowance:
        usual = ALLOWANCES[step]
        return Allowance(usual.examples if self.demos is None else self.demos, self.demo_tokens or usual.tokens)

    def compile(self, student: Student, *, trainset: Examples, valset: Examples | None = None) -> Student:
        """Return a tuned copy of `student`. With no `valset`, a part of `trainset` is used for validation."""
        self.search = Search(optimizer=self.name)
        announce_tools(find(student, dspy.Tool).values())
        with metering(self.budget, self.threads) as meter, replaying_tools():
            try:
                if isinstance(student, Program):
                    train, dev = _rows(student.spec.inputs_of, student.spec.inputs, trainset, valset, self.seed)
                    self._tune(student, train, dev, _scorer(self.metric, student.spec), meter)
                else:
                    self._tune_pipeline(student, trainset, valset, meter)
            finally:
                self.search = self.search.but(spent=Spend(**meter.spent._asdict()), usage=meter.usage)
        return cast(Student, self.best)

    def search_for(self, student: Program, trials: Trials) -> Candidate:
        """Run the stages of the plan, and return the candidate that they choose."""
        raise NotImplementedError

    def stages(self, student: Program) -> list[str]:
        """Return the stages of `plan.STAGES` that a search for this program has."""
        raise NotImplementedError

    def plan(self, student: Runnable, calls: float, train_rows: int, dev_rows: int) -> Plan:
        """Return the plan for a search of `calls`. For a pipeline, that is the plan for its first refiner."""
        refiners = list(student.refiners.values()) or [student]
        stages = self.stages(refiners[0]) + ["start"] * (self._start_for(student) is not None)
        return make_plan(max(calls / len(refiners), min(calls, FEWEST_CALLS)), stages, train_rows, dev_rows)

    def typical_call(self, student: Runnable, train: Sequence[Row], judge_calls: int) -> Amount:
        """Return a high estimate of one call. If the drafter is tuned, most calls include its examples."""
        step = "draft" if "draft" in self.steps_to_tune(student) else "refine"
        return typical_call(student, train, self.allowance(step), judge_calls)

    def keep(self, candidate: Candidate) -> Candidate:
        """Make a candidate the result, in case the search is interrupted or runs out of calls."""
        self.best = candidate.build(self._programs[candidate.base])
        return candidate

    def steps_to_tune(self, student: Runnable) -> tuple[str, ...]:
        refiners = list(student.refiners.values()) or [student]
        return tuple(dict.fromkeys(step for own in refiners for step in steps_to_tune(own, self._wanted(own))))

    def _wanted(self, student: Program) -> Sequence[str] | None:
        return self.wanted

    def _start_for(self, student: Runnable) -> Any:
        """Return the program that the result must not be worse than, if the search starts from a tuned one."""
        is_tuned = any(map(tuned_examples, student.steps.values())) or getattr(student.settings, "weights", None)
        return self.start or (student if is_tuned else None)

    def _tune(
        self, student: Program, train: list[Row], dev: list[Row], metric: Scorer, meter: Meter, share: float = 1
    ) -> None:
        student = student.with_settings()
        for step in student.prompts.values():
            step.adapter = step.active_adapter  # A prompt works best in the format that it was tuned in.
        start, typical = self._start_for(student), self.typical_call(student, train, metric.model_calls)
        student = without_fitted_settings(student)
        self.tune, self._programs = self.steps_to_tune(student), {STUDENT: student, START: start}
        self.best, self.pool, self.leftovers = student.with_settings(), None, Leftovers(cut_short=True)
        calls = meter.calls_left(typical)
        calls = self.default_calls if calls == float("inf") else int(share * calls)
        plan, rng = self.plan(student, calls, len(train), len(dev)), random.Random(self.seed)
        train, dev = rng.sample(train, len(train)), rng.sample(dev, len(dev))
        # Under a cap on tokens or money, the stages may go past the plan. See `Trials.calls_left`.
        most = calls if share < 1 else max(calls, self.default_calls)
        # Every candidate asks for token probabilities, so that equal prompts are equal requests.
        with (
            metering(Budget(max_calls=most * typical.calls)) as own,
            judging(lambda: student.lm),
            using(logprobs=True),
        ):
            announce = self._reporter(meter, own, calls * typical.calls)
            trials = Trials(self._programs, train, dev, Grader(metric), plan, own, typical, self.threads, rng, announce)
            stop_reason, drafts_worth = "interrupted", 1.0
            try:
                found = self.keep(self.search_for(student, trials))
                chosen = self.keep(against_start(trials, found)) if start else found
                self.leftovers, drafts_worth = leftovers_of(trials, chosen)
                stop_reason = "budget" if trials.is_spent else "finished"
            except BudgetSpentError:
                stop_reason, self.best = "budget", start or self.best
            finally:
                self._record(trials, stop_reason)
        self.leftovers.baselines = baselines_of(student, self.best, drafts_worth)

    def _tune_pipeline(self, student: dspy.Module, trainset: Examples, valset: Examples | None, meter: Meter) -> None:
        """Tune each refiner in turn, as a task of its own that is scored by the pipeline's final output."""
        whole = PipelineCopy.of(student, self.metric, next(iter(trainset), {}))
        splits, paths = _rows(dict, whole.inputs, trainset, valset, self.seed), list(refiners_in(whole.module))
        leftovers: dict[str, Leftovers] = {}
        try:
            for position, path in enumerate(paths):
                try:
                    with dspy.context(lm=whole.lm):
                        self._tune_inner(InnerRefiner(whole, path), splits, meter, share=1 / (len(paths) - position))
                    leftovers[path] = self.leftovers
                except UnreachedError as error:
                    if path == paths[-1] and not leftovers:
                        raise
                    self.search = self.search.but(notes=[*self.search.notes, f"One refiner is not tuned, as {error}"])
        finally:
            self.best, self.leftovers = whole.tuned, whole.leftovers(leftovers)

    def _tune_inner(self, inner: InnerRefiner, splits: Sequence[list[Row]], meter: Meter, share: float) -> None:
        self.start = None
        self.best, left = None, meter.calls_left(self.typical_call(inner.refiner, [], 0))
        calls = share * left if meter.capped else self.default_calls
        train, dev = (inner.rows(rows, calls, self.threads) for rows in splits)
        try:
            metric = inner.metric(train[0])
            if meter.capped and calls < (needed := FEWEST_CALLS * (1 + metric.model_calls)):
                raise InputError(
                    f"the refiner `{inner.path}` gets {int(calls)} calls as its share of the search, and needs over "
                    f"{needed}, counting the pipeline's calls that score its outputs. Raise the cap."
                )
            self._tune(inner.refiner, train, dev, metric, meter, share)
        finally:
            put(inner.whole.module, inner.path, self.best or inner.refiner)

    def _reporter(self, meter: Meter, own: Meter, planned: int) -> Callable[[str], None]:
        stage, total = "", meter.spent.calls + planned

        def report(text: object = None) -> None:
            nonlocal stage
            stage = text if isinstance(text, str) else stage
            if self.on_progress:
                self.on_progress(Progress(stage=stage, done=meter.spent.calls, total=max(total, meter.spent.calls)))

        own.on_spend = report
        return report

    def _record(self, trials: Trials, stop_reason: Any) -> None:
        before, critic = self.search, getattr(self.best, "critic", None)
        origins = [example.origin for example in tuned_examples(critic)]
        self.search = before.but(
            train_rows=trials.drafted_train_rows,
            dev_rows=max(map(len, trials.table.values()), default=0),
            funnel=self.pool and self.pool.funnel(kept=sum(origin != "approval" for origin in origins)),
            candidates=[*before.candidates, *trials.tried],
            pool=self.pool.tried if self.pool else (),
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
