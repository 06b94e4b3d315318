"""The main job: tune on train and dev, save the variant, test it once, and track it all."""

import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import dspy

from redraft.core.errors import InputError, ModelError, unknown_name
from redraft.core.files import digest, require_home
from redraft.core.progress import OnProgress
from redraft.core.progress_bar import progress
from redraft.core.usage import Budget
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.stats import expected_sensitivity
from redraft.evaluation.verdicts import repeated_looks
from redraft.jobs.compile_options import CompileOptions
from redraft.jobs.compile_progress import CompileProgress
from redraft.jobs.compiled import Compiled as Compiled
from redraft.jobs.compiled import store_arms, store_front
from redraft.jobs.contestants import AUTO, contestants
from redraft.jobs.estimate import Estimate, estimate, remember_speed
from redraft.jobs.evaluate import first_rows, frozen, job, require_limits
from redraft.jobs.held_out import HeldOutEvaluation
from redraft.jobs.outputs import Resumable, partial, sole_writer
from redraft.jobs.preflight import probe_metric, require_prices, try_scoring
from redraft.jobs.sources import Source, source_of
from redraft.jobs.targets import LoadedTarget
from redraft.models.connect import Model
from redraft.optimizers.auto import MethodRace
from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.escalation import EscalationOptimizer
from redraft.optimizers.optimizer import Optimizer, can_tune_drafter
from redraft.optimizers.proposers.comments import comments_on
from redraft.optimizers.registry import OPTIMIZERS
from redraft.programs.agent_tools import announce_tools, replaying_tools
from redraft.programs.own_modules import find
from redraft.programs.runnable import Runnable
from redraft.tasks.rows import Shape, read_rows
from redraft.tasks.schema import SPLITS
from redraft.tasks.splits import units_of
from redraft.tasks.task import Rows, Scoring
from redraft.tracking.bundle import review_files
from redraft.tracking.compile_run import CompileRun
from redraft.tracking.datasets import with_datasets
from redraft.variants import library
from redraft.variants.looks import count_look
from redraft.variants.model_options import ModelOptions
from redraft.variants.provenance import remember
from redraft.variants.state import capture, require_storable
from redraft.variants.tuned_on import held_out_only, left_out_note, with_tuned_rows
from redraft.variants.variant import Variant

FROM_A_VARIANT = 'The "draft" and the "untuned loop" have the prompts of the variant that this compile started from.'
logger = logging.getLogger(__name__)


class CompileJob:
    """A compile that is ready to run. Everything is checked when it is made, so a wrong input costs no model call."""

    def __init__(self, source: Source, model_options: ModelOptions, options: CompileOptions) -> None:
        task = self.task = with_datasets(source.task)
        self.program, self.start = source.program, source.start
        self.model_options, self.options, self.budget = model_options, options, options.budget or Budget()
        self.out, self.critiques = (Path(path) if path else None for path in (options.out, options.critiques))
        self.saved_to: Path | None = None
        if self.out:
            LoadedTarget(task, None).require_free(self.out, self.critiques)
        require_limits(self.budget, options.threads)
        require_home("compiled", "results")
        if options.name is not None:
            library.require_usable(task.name, options.name)
        if lacking := [name for name in task.definition.needs if not task.files[name].is_file()]:
            raise InputError(f"needs: {task.files[lacking[0]]} is not a file. Paths are relative to the task file.")
        source = source._replace(task=task)
        self._untuned, self._rivals = contestants(
            source, model_options, options.method, options.calls_per_input, options.settings
        )
        require_storable(self._untuned)
        self._teacher = model_options.other(options.teacher) if options.teacher else None
        self._strong = model_options.other(options.escalate) if options.escalate else None
        self._models = [*self._untuned.models, *filter(None, [self._teacher, self._strong])]
        require_prices(self._models, self.budget, task)
        self._search_options: dict[str, Any] = {
            "demos": options.demos,
            "demo_tokens": options.demo_tokens,
            "label": task.definition.label,
            "seed": options.seed,
            "threads": options.threads,
        }
        self._optimizer = self._make_optimizer()
        self._start_variant = self.start.variant if self.start else None
        unseen = held_out_only(task.splits.test, self._untuned, self._start_variant)
        self._tuned_on = len(task.splits.test) - len(unseen)
        if self._tuned_on and not unseen:
            raise InputError("every test row was tuned on, so nothing is left to test on. Add new rows.")
        # A dev row that is among the starting examples would favor the prompts that hold it. Earlier dev rows may stay.
        dev = held_out_only(
            task.splits.dev, self._untuned, self._start_variant and self._start_variant.but(tuned_on="")
        )
        if task.splits.dev and not dev:
            raise InputError("every dev row is an example in the prompts, so none can compare them. Add new rows.")
        self._splits = task.splits._replace(dev=dev, test=first_rows(unseen, options.limit))
        review_files(capture(task, self._untuned), sending=options.track)
        try_scoring(task, [row for rows in self._splits for row in rows], with_checks=True)
        probe_metric(task, self._splits.train)
        definition = task.definition
        if not definition.group and "group" in self._splits.test[0] and "group" not in definition.inputs:
            logger.warning('If the column "group" marks related rows, add group = "group" to the task.')
        self._typical = self._optimizer.typical_call(self._untuned, self._splits.train, task.metric.model_calls)
        self.estimate: Estimate = estimate(
            self._untuned,
            self._splits,
            self.budget,
            self._typical,
            search_calls=options.search_calls,
            optimizer=self._optimizer,
            calls_per_input=max((rival.most_calls for rival in self._rivals), default=None),
            baselines=options.baselines,
            second_search=self._needs_drafter_baseline,
            strong=self._strong,
            threads=options.threads,
        )
        tested = self._splits.test[: self.estimate.expected_test_rows]
        self.sensitivity = expected_sensitivity(units_of(tested, definition.inputs, definition.group))
        self._optimizer.budget = self.estimate.search_budget
        announce_tools(find(self._untuned, dspy.Tool).values())

    def _make_optimizer(self) -> Optimizer:
        if self.options.optimizer not in OPTIMIZERS:
            raise InputError(unknown_name("optimizer", self.options.optimizer, OPTIMIZERS))
        if self.options.optimizer != CritiqueOptimizer.name and (self.critiques or self.options.method == AUTO):
            what = "critiques of your own" if self.critiques else "--method auto"
            raise InputError(f"only the {CritiqueOptimizer.name} optimizer takes {what}.")
        is_plain = self.options.optimizer == CritiqueOptimizer.name and self.options.method != AUTO
        if self._strong and (self.critiques or not is_plain):
            raise InputError("--escalate can't be used with another --optimizer, --method auto or --critiques.")
        tune = self.options.tune
        tune = [step.strip() for step in tune.split(",")] if isinstance(tune, str) else tune
        options = {"tune": tune, "teacher": self._teacher, **self._search_options}
        if self.critiques:
            definition = self.task.definition
            shape = Shape([*definition.inputs, "draft", "critique"], definition.lists)
            options["critiques"] = read_rows(self.critiques, shape)
        if self.options.method == AUTO:
            optimizer: Optimizer = MethodRace(self.task.metric, rivals=self._rivals, **options)
        elif self._strong:
            optimizer = EscalationOptimizer(self.task.metric, strong=self._strong, **options)
        else:
            optimizer = OPTIMIZERS[self.options.optimizer](self.task.metric, **options)
        # A refiner inside a pipeline has other inputs and outputs than those that people rated.
        if isinstance(optimizer, CritiqueOptimizer) and not self._untuned.refiners:
            optimizer.comments = comments_on(self.task)
        optimizer.start = self.start.program(self.model_options) if self.start else None
        self.tune = optimizer.steps_to_tune(self._untuned)
        return optimizer

    @property
    def _needs_drafter_baseline(self) -> bool:
        """The search skips the drafter, so one is tuned separately for comparison."""
        return self.options.baselines and can_tune_drafter(self._untuned) and "draft" not in (self.tune or ())

    def run(self, on_progress: OnProgress | None = None) -> Compiled:
        for model in self._models:
            model.source()
        resumable = Resumable(self._models, self.task.definition.model_dump(), self._params(), self.out)
        with (
            sole_writer(self.out),
            replaying_tools(),
            CompileRun(self.task.name, self._params(), name=self.options.name, enabled=self.options.track) as run,
        ):
            resumable.start()
            started = time.monotonic()
            with job(self._models, self.budget, self.options.threads) as meter:
                reporter = CompileProgress(meter, self.estimate, on_progress)
                announce = reporter.announce
                self._optimizer.on_progress = lambda progress: announce(progress.stage)
                tuned = self._search()
                reporter.search_ended()
                variant = self._keep_untested(tuned)
                test = HeldOutEvaluation(self.task, self._untuned, tuned, self._typical, self.options.threads, announce)
                test.candidates, test.with_baselines = self._optimizer.leftovers.baselines, self.options.baselines
                test.notes += [FROM_A_VARIANT] if self._start_variant else []
                test.notes += [left_out_note(self._tuned_on)] if self._tuned_on else []
                test.start = frozen(self.start.program(self.model_options)) if self.start else None
                if isinstance(self._optimizer, EscalationOptimizer):
                    test.strong_alone = self._optimizer.alone(tuned)
                test.loop_untried, test.trained = self._why_no_loop_was_tried(), self._optimizer.leftovers.trained
                tune_drafter = self._tune_drafter if self._needs_drafter_baseline else None
                with run.recording(tuned):
                    held_out = test.run(self._splits.test, tune_drafter, self.estimate.search_calls)
            seconds = time.monotonic() - started
            remember_speed(self._models[0], self.options.threads, seconds, meter.paid.calls, self._untuned.spec.brief)
            if held_out.tuned.all_failed:
                raise ModelError(f"no test row produced an output: {held_out.tuned.rows[0].error}")
            held_out = self._with_looks(variant, held_out)
            self._deliver(variant, tested=held_out.sound)
            if held_out.sound:
                resumable.finish()
            library.keep(variant, self.options.name if held_out.sound else None)
            run.log(
                variant,
                self._optimizer.search,
                held_out,
                *store_arms(self.task, variant, held_out, test.arms, self.options.optimizer, meter.oldest_reply),
            )
        program, search = tuned.standalone(), self._optimizer.search
        others = store_front(self.task, self._optimizer.leftovers.cheaper, variant)
        return Compiled(program, variant, search, held_out, run.run_id, self.options.name, self.saved_to, others)

    def _search(self) -> Runnable:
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
        return "The budget left no room to try refining on dev" if self._optimizer.leftovers.cut_short else ""

    def _keep_untested(self, program: Runnable) -> Variant:
        """Beside `out`, so that neither the search nor an earlier variant is lost if the job ends here."""
        tuning_rows = [*self._splits.train, *self._splits.dev]
        variant = with_tuned_rows(capture(self.task, program), tuning_rows, self._start_variant)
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
        variant.save(self.out)
        self.saved_to = self.out
        partial(self.out).unlink(missing_ok=True)

    def _with_looks(self, variant: Variant, held_out: HeldOut) -> HeldOut:
        if not held_out.sound:
            return held_out
        looks = count_look(variant, self.task.splits.test)
        note = repeated_looks(looks, held_out.tuned, held_out.draft)
        return held_out.but(looks=looks, notes=[*held_out.notes, *filter(None, [note])])

    def _tune_drafter(self, budget: Budget) -> Runnable:
        optimizer = CritiqueOptimizer(self.task.metric, budget=budget, tune=["draft"], **self._search_options)
        return optimizer.compile(
            self._untuned.with_settings(rounds=0), trainset=self._splits.train, valset=self._splits.dev
        )

    def _params(self) -> dict[str, Any]:
        return {
            "model": " + ".join(dict.fromkeys(model.name for model in self._untuned.models)),
            "optimizer": self.options.optimizer,
            "tune": ",".join(self.tune or ()),
            "max_demos": "auto" if self.options.demos is None else self.options.demos,
            "max_rounds": self._untuned.settings.rounds,
            "seed": self.options.seed,
            "search_calls": self.estimate.search_calls,
            **self.budget.model_dump(exclude_none=True),
            **({"start": self.start.variant.id} if self.start and self.start.variant else {}),
            **({"teacher": self._teacher.name} if self._teacher else {}),
            **({"escalate": self._strong.name} if self._strong else {}),
            **{f"{name}_hash": digest(rows)[:12] for name, rows in zip(SPLITS, self._splits, strict=True)},
        }


def compile(
    task: Any,
    model: Model | None = None,
    *,
    data: Rows | Mapping[str, Rows] | None = None,
    metric: Scoring | None = None,
    trust_code: bool = False,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Compiled:
    """Tune a program on train and dev rows, and test it once. This is `redraft compile` in Python.

    `task` may also be a variant to start from, or a DSPy signature, a program or a pipeline, with `data` and `metric`.
    `options` are the fields of `CompileOptions`, such as `budget`, and the method's settings, such as `rounds`.
    """
    source = source_of(task, data, metric, trust_code=trust_code)
    prepared = CompileJob(source, ModelOptions.of(model), CompileOptions.from_keywords(options))
    with nullcontext(on_progress) if on_progress else progress("calls") as show:
        return prepared.run(show)
