"""The main job: tune on train and dev, save the variant, test it once, and track it all."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError, ModelError, unknown_name
from redraft.core.files import digest, require_home
from redraft.core.progress import OnProgress
from redraft.core.progress_bar import progress
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Budget
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.stats import expected_sensitivity
from redraft.evaluation.verdicts import repeated_looks
from redraft.jobs.compile_progress import CompileProgress
from redraft.jobs.compiled import Compiled as Compiled
from redraft.jobs.compiled import store_arms, store_front
from redraft.jobs.contestants import AUTO, contestants
from redraft.jobs.estimate import Estimate, estimate, remember_speed
from redraft.jobs.evaluate import first_rows, job, require_limits, require_prices
from redraft.jobs.held_out import HeldOutEvaluation
from redraft.jobs.outputs import Resumable, partial, save_variant, sole_writer
from redraft.jobs.preflight import probe_metric, try_scoring
from redraft.jobs.sources import Source, source_of
from redraft.jobs.targets import Opened
from redraft.models.connect import Model
from redraft.optimizers.auto import MethodRace
from redraft.optimizers.baselines import UNTUNED
from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.final import Ending
from redraft.optimizers.optimizer import DEMOS, Optimizer, can_tune_drafter
from redraft.optimizers.plan import typical_call
from redraft.optimizers.proposers.comments import comments_on
from redraft.optimizers.registry import OPTIMIZERS
from redraft.programs.pipeline import Pipeline
from redraft.programs.program import Program
from redraft.tasks.rows import Shape, read_rows
from redraft.tasks.schema import SPLITS
from redraft.tasks.splits import units_of
from redraft.tasks.task import Rows, Scoring, Task
from redraft.tracking.compile_run import CompileRun
from redraft.tracking.datasets import with_datasets
from redraft.variants import library
from redraft.variants.looks import count_look
from redraft.variants.model_options import ModelOptions
from redraft.variants.provenance import remember
from redraft.variants.state import capture, require_storable
from redraft.variants.variant import Variant

FROM_A_VARIANT = 'The "draft" and the "untuned loop" have the prompts of the variant that this compile started from.'
logger = logging.getLogger(__name__)


@dataclass
class CompileJob:
    """Everything is checked when this is made, so a wrong input costs no call. See `compile` for the fields."""

    task: Task
    model_options: ModelOptions
    out: Path | None = None
    budget: Budget = field(default_factory=Budget)
    search_calls: int | None = None
    optimizer: str = "critique"
    demos: int | None = None
    tune: Sequence[str] | None = None
    teacher: Model | None = None
    critiques: Path | None = None
    method: str | None = None
    calls_per_input: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    baselines: bool = True
    limit: int | None = None
    seed: int = 0
    threads: int = DEFAULT_THREADS
    track: bool = True
    name: str | None = None
    demo_tokens: int | None = None
    program: Program | None = None
    start: Opened | None = None
    saved_to: Path | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        task = self.task = with_datasets(self.task)
        if self.out:
            Opened(task, None).require_free(self.out, self.critiques)
        require_limits(self.budget, self.threads)
        require_home("compiled", "results")
        if self.name is not None:
            library.require_usable(task.name, self.name)
        if lacking := [name for name in task.definition.needs if not task.files[name].is_file()]:
            raise InputError(f"needs: {task.files[lacking[0]]} is not a file. Paths are relative to the task file.")
        source = Source(task, self.program, self.start)
        self._untuned, self._rivals = contestants(
            source, self.model_options, self.method, self.calls_per_input, self.settings
        )
        require_storable(self._untuned)
        self._teacher = self.model_options.other(self.teacher) if self.teacher else None
        self._models = [*self._untuned.models, *([self._teacher] if self._teacher else [])]
        require_prices(self._models, self.budget)
        self._options: dict[str, Any] = {
            "demos": self.demos,
            "demo_tokens": self.demo_tokens,
            "label": task.definition.label,
            "seed": self.seed,
            "threads": self.threads,
        }
        self._optimizer = self._make_optimizer()
        self._splits = task.splits._replace(test=first_rows(task.splits.test, self.limit))
        try_scoring(task, [row for rows in self._splits for row in rows], with_checks=True)
        probe_metric(task, self._splits.train)
        definition = task.definition
        if not definition.group and "group" in self._splits.test[0] and "group" not in definition.inputs:
            logger.warning('If the column "group" marks related rows, add group = "group" to the task.')
        self.sensitivity = expected_sensitivity(units_of(self._splits.test, definition.inputs, definition.group))
        self._typical = typical_call(self._untuned, self._splits.train, DEMOS, task.metric.model_calls)
        self.estimate: Estimate = estimate(
            self._untuned,
            self._splits,
            self.budget,
            self._typical,
            search_calls=self.search_calls,
            default_calls=self._optimizer.default_calls,
            calls_per_input=max((rival.most_calls for rival in self._rivals), default=None),
            baselines=self.baselines,
            second_search=self._leaves_the_drafter,
            threads=self.threads,
        )
        self._optimizer.budget = self.estimate.search_budget

    def _make_optimizer(self) -> Optimizer:
        if self.optimizer not in OPTIMIZERS:
            raise InputError(unknown_name("optimizer", self.optimizer, OPTIMIZERS))
        if self.optimizer != CritiqueOptimizer.name and (self.critiques or self.method == AUTO):
            what = "critiques of your own" if self.critiques else "--method auto"
            raise InputError(f"only the {CritiqueOptimizer.name} optimizer takes {what}.")
        tune = [step.strip() for step in self.tune.split(",")] if isinstance(self.tune, str) else self.tune
        options = {"tune": tune, "teacher": self._teacher, **self._options}
        if self.critiques:
            definition = self.task.definition
            shape = Shape([*definition.inputs, "draft", "critique"], definition.lists)
            options["critiques"] = read_rows(self.critiques, shape)
        if self.method == AUTO:
            optimizer: Optimizer = MethodRace(self.task.metric, rivals=self._rivals, **options)
        else:
            optimizer = OPTIMIZERS[self.optimizer](self.task.metric, **options)
        # A refiner inside a pipeline has other inputs and outputs than those that people rated.
        if isinstance(optimizer, CritiqueOptimizer) and not isinstance(self._untuned, Pipeline):
            optimizer.comments = comments_on(self.task)
        is_open = (
            self.method in (None, AUTO) and not (tune or self.program) and self.optimizer == CritiqueOptimizer.name
        )
        optimizer.ending = Ending(
            start=self.start.program(self.model_options) if self.start else None, any_method=is_open
        )
        self.tune = optimizer.steps_to_tune(self._untuned)
        return optimizer

    @property
    def _leaves_the_drafter(self) -> bool:
        """Then a tuned drafter is a baseline, with a search of its own."""
        return self.baselines and can_tune_drafter(self._untuned) and "draft" not in (self.tune or ())

    def run(self, on_progress: OnProgress | None = None) -> Compiled:
        for model in self._models:
            model.source()
        resumable = Resumable(self._models, self.task.definition.model_dump(), self._params(), self.out)
        with (
            sole_writer(self.out),
            CompileRun(self.task.name, self._params(), name=self.name, enabled=self.track) as run,
        ):
            resumable.start()
            started = time.monotonic()
            with job(self._models, self.budget, self.threads) as meter:
                reporter = CompileProgress(meter, self.estimate, on_progress)
                announce = reporter.announce
                self._optimizer.on_progress = lambda progress: announce(progress.stage)
                tuned = self._search()
                tested = [name for name in self._optimizer.ending.baselines if self.baselines or name == UNTUNED]
                reporter.search_ended(self._optimizer.search, tested)
                variant = self._keep_untested(tuned)
                test = HeldOutEvaluation(self.task, self._untuned, tuned, self._typical, self.threads, announce)
                test.candidates, test.with_baselines = self._optimizer.ending.baselines, self.baselines
                test.notes += [FROM_A_VARIANT] if self.start and self.start.variant else []
                test.loop_untried = self._why_no_loop_was_tried()
                tune_drafter = self._tune_drafter if self._leaves_the_drafter else None
                with run.recording(tuned):
                    held_out = test.run(self._splits.test, tune_drafter, self.estimate.search_calls)
            seconds = time.monotonic() - started
            remember_speed(self._models[0], self.threads, seconds, meter.paid.calls, self._untuned.spec.brief)
            if held_out.tuned.all_failed:
                raise ModelError(f"no test row produced an output: {held_out.tuned.rows[0].error}")
            held_out = self._with_looks(variant, held_out)
            self._deliver(variant, tested=held_out.sound)
            if held_out.sound:
                resumable.finish()
            library.keep(variant, self.name if held_out.sound else None)
            run.log(
                variant,
                self._optimizer.search,
                held_out,
                *store_arms(self.task, variant, held_out, test.arms, self.optimizer),
            )
        program, search = tuned.standalone() if isinstance(tuned, Pipeline) else tuned, self._optimizer.search
        others = store_front(self.task, self._optimizer.ending.front, variant)
        return Compiled(program, variant, search, held_out, run.run_id, self.name, self.saved_to, others)

    def _search(self) -> Program:
        try:
            tuned = self._optimizer.compile(self._untuned, trainset=self._splits.train, valset=self._splits.dev)
        except KeyboardInterrupt:
            if self._optimizer.best is not None:
                self._keep_untested(self._optimizer.best)
            raise
        return tuned

    def _why_no_loop_was_tried(self) -> str:
        if not self._untuned.rounds:
            return "No rounds were allowed"
        return "The budget left no room to try refining on dev" if self._optimizer.ending.cut_short else ""

    def _keep_untested(self, program: Program) -> Variant:
        """Beside `out`, so that neither the search nor an earlier variant is lost if the job ends here."""
        variant = capture(self.task, program)
        if self.out:
            variant.save(partial(self.out))
            self.saved_to = partial(self.out)
        remember(variant)
        return variant

    def _deliver(self, variant: Variant, *, tested: bool) -> None:
        if self.out is None:
            return
        if not tested and self.out.exists():
            logger.warning("%s is left as it was, since the new variant is untested.", self.out)
            return
        if earlier := save_variant(variant, self.out):
            logger.info("What %s held before is now in %s.", self.out, earlier)
        self.saved_to = self.out
        partial(self.out).unlink(missing_ok=True)

    def _with_looks(self, variant: Variant, held_out: HeldOut) -> HeldOut:
        if not held_out.sound:
            return held_out
        looks = count_look(variant, self.task.splits.test)
        note = repeated_looks(looks, held_out.tuned, held_out.draft)
        return held_out.but(looks=looks, notes=[*held_out.notes, *filter(None, [note])])

    def _tune_drafter(self, budget: Budget) -> Program:
        optimizer = CritiqueOptimizer(self.task.metric, budget=budget, tune=["draft"], **self._options)
        return optimizer.compile(
            self._untuned.with_settings(rounds=0), trainset=self._splits.train, valset=self._splits.dev
        )

    def _params(self) -> dict[str, Any]:
        return {
            "model": " + ".join(dict.fromkeys(model.name for model in self._untuned.models)),
            "optimizer": self.optimizer,
            "tune": ",".join(self.tune or ()),
            "max_demos": "auto" if self.demos is None else self.demos,
            "max_rounds": self._untuned.settings.rounds,
            "seed": self.seed,
            "search_calls": self.estimate.search_calls,
            **self.budget.model_dump(exclude_none=True),
            **({"start": self.start.variant.id} if self.start and self.start.variant else {}),
            **({"teacher": self._teacher.name} if self._teacher else {}),
            **{f"{name}_hash": digest(rows)[:12] for name, rows in zip(SPLITS, self._splits, strict=True)},
        }


def compile(
    task: Any,
    model: Model | None = None,
    *,
    data: Rows | Mapping[str, Rows] | None = None,
    metric: Scoring | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    budget: Budget | None = None,
    search_calls: int | None = None,
    optimizer: str = "critique",
    demos: int | None = None,
    demo_tokens: int | None = None,
    tune: Sequence[str] | None = None,
    teacher: Model | None = None,
    critiques: str | os.PathLike[str] | None = None,
    method: str | None = None,
    calls_per_input: int | None = None,
    baselines: bool = True,
    limit: int | None = None,
    seed: int = 0,
    threads: int = DEFAULT_THREADS,
    track: bool = True,
    trust_code: bool = False,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> Compiled:
    """`redraft compile`, whose flags have the same names.

    `task` may also be a variant to start from, or a DSPy signature, a program or a pipeline, with `data` and `metric`.
    `budget` caps search and report together, `search_calls` the search alone, and `limit` the test rows.
    `settings` are the method's, such as `rounds` and `feedback`.
    """
    source = source_of(task, data, metric, trust_code=trust_code)
    prepared = CompileJob(
        source.task,
        ModelOptions(model),
        program=source.program,
        start=source.start,
        out=Path(out) if out else None,
        budget=budget or Budget(),
        search_calls=search_calls,
        optimizer=optimizer,
        demos=demos,
        demo_tokens=demo_tokens,
        tune=tune,
        teacher=teacher,
        critiques=Path(critiques) if critiques else None,
        method=method,
        calls_per_input=calls_per_input,
        settings=settings,
        baselines=baselines,
        limit=limit,
        seed=seed,
        threads=threads,
        track=track,
        name=name,
    )
    with nullcontext(on_progress) if on_progress else progress("calls") as show:
        return prepared.run(show)
