"""Tuning the refiners inside a DSPy module, against a metric on the module's end result.

Each refiner becomes a task of its own. Its rows are the inputs that the pipeline gives it, and an output's score is
the metric's when the pipeline goes on from that output. The meter answers the upstream calls again for free.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import dspy
import greenback

from redraft.core.attempt import Attempt
from redraft.core.errors import BadReplyError, InputError, ModelError, UnreachedError
from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.models.connect import as_metered
from redraft.models.context import current, using
from redraft.models.meter import metering
from redraft.models.metered import calling_as
from redraft.optimizers.baselines import GENERIC, UNTUNED
from redraft.optimizers.final import Leftovers
from redraft.optimizers.plan import FEWEST_ROWS, SMALL_SAMPLE
from redraft.optimizers.proposers.labels import SOURCE
from redraft.programs.agent_tools import logging_tools
from redraft.programs.own_modules import call, copy_of, find
from redraft.programs.pipeline import put, refiners_in
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable
from redraft.programs.steps.own_drafter import unreadable
from redraft.tasks.from_dspy import signature_of
from redraft.tasks.scorer import Scorer

# A search has a use for about one train row and one dev row for every this many calls.
CALLS_PER_ROW = 8


class _ReachedError(BaseException):
    """Ends a run at the refiner. Not an `Exception`, which the user's own code might catch."""


@dataclasses.dataclass
class _Visit:
    """A run's first call of the refiner: the inputs that it got, and the output to give back, if any."""

    output: str | None = None
    inputs: Row | None = None


class _StandIn(dspy.Module):
    def __init__(self, refiner: Program) -> None:
        self.refiner = refiner

    def forward(self, /, **inputs: Any) -> Trajectory:
        visit, spec = current().visit, self.refiner.spec
        if visit.inputs is not None:
            return self.refiner(**inputs)
        visit.inputs = spec.inputs_of(inputs)
        if visit.output is None:
            raise _ReachedError
        predictors = find(self.refiner.drafter, dspy.Predict).values()
        blanks = {name: "" for own in predictors for name in own.signature.output_fields}
        attempts, value, outputs = (Attempt(text=visit.output),), spec.parse(visit.output)[0], spec.fields(visit.output)
        return Trajectory(attempts=attempts, pick=0, stop_reason="round_limit", value=value, outputs=blanks | outputs)

    async def aforward(self, /, **inputs: Any) -> Trajectory:
        return await greenback.with_portal_run_sync(lambda: self.forward(**inputs))


class PipelineCopy(NamedTuple):
    """A copy of a pipeline, to be tuned in place. `score` is given a row and the `module`'s end result."""

    tuned: dspy.Module
    module: dspy.Module
    inputs: Sequence[str]
    score: Callable[[Row, Any], Score]
    lm: Any

    @classmethod
    def of(cls, student: Any, metric: Callable[..., Any], example: Any) -> "PipelineCopy":
        if isinstance(student, Runnable):  # It has a task, whose metric reads the end result as text.
            own = student.with_settings()
            drafter = own.drafter
            return cls(own, drafter.module, own.spec.inputs, lambda row, end: metric(row, drafter.written(end)), own.lm)
        if not (isinstance(student, dspy.Module) and refiners_in(student)):
            raise InputError("there is no refiner to tune. Wrap a step, as in redraft.SelfRefine(dspy.Predict(...)).")
        module, inputs = copy_of(student), _inputs_of(student, example)
        return cls(module, module, inputs, _on_predictions(metric, inputs), dspy.settings.lm)

    def leftovers(self, stages: Mapping[str, Leftovers]) -> Leftovers:
        """Return the pipeline's cheaper variants and baselines, made from those of its refiners.

        The last refiner was tuned with all the others in place, so its cheaper variants are the pipeline's.
        """
        if not stages or self.tuned is self.module:
            return Leftovers()
        last = [*stages][-1]
        final = Leftovers(cheaper={name: self._with({last: own}) for name, own in stages[last].cheaper.items()})
        for is_generic in (False, True):
            found = [
                (name, path, own)
                for path, stage in stages.items()
                for name, own in stage.baselines.items()
                if name != UNTUNED and (name == GENERIC) == is_generic
            ]
            if names := " and ".join(dict.fromkeys(name for name, _, _ in found)):
                final.baselines[names] = self._with({path: own for _, path, own in found})
        return final

    def _with(self, refiners: Mapping[str, Any]) -> Any:
        pipeline = self.tuned.with_settings()
        for path, refiner in refiners.items():
            put(pipeline.module, path, refiner)
        return pipeline


class InnerRefiner:
    """One refiner of a pipeline."""

    def __init__(self, whole: PipelineCopy, path: str) -> None:
        self.whole, self.path, self.refiner = whole, path, refiners_in(whole.module)[path]
        self.pipeline = copy_of(whole.module)
        for predictor in find(self.pipeline, dspy.Predict).values():
            predictor.lm = predictor.lm and as_metered(predictor.lm)
        put(self.pipeline, path, _StandIn(refiners_in(self.pipeline)[path]))

    def rows(self, rows: Sequence[Row], calls: float, threads: int) -> list[Row]:
        """Return the refiner's inputs with each row's labels, for as many rows as a search of `calls` can use."""
        rows = rows[: max(SMALL_SAMPLE, int(calls / CALLS_PER_ROW))]
        reached = list(in_order(self._reach, rows, threads))
        found = [row for row in reached if isinstance(row, dict)]
        missed = [why for why in reached if isinstance(why, str)]
        if missed and len(found) < FEWEST_ROWS:
            raise UnreachedError(f"too few rows reach the refiner `{self.path}`: {missed[0]}")
        return found

    def metric(self, sample: Row) -> Scorer:
        """One of the refiner's rows shows how many calls follow it in the pipeline."""
        with metering() as meter:
            self._run(sample[SOURCE], _Visit())
            upstream = meter.usage.calls
            with suppress(BadReplyError):
                self._run(
                    sample[SOURCE],
                    _Visit(self.refiner.with_settings(rounds=0)(**self.refiner.spec.inputs_of(sample)).output),
                )
            downstream = max(0, meter.usage.calls - 2 * upstream - self.refiner.drafter.calls)
        return Scorer("the pipeline's metric", self._score_output, model_calls=downstream)

    def _score_output(self, row: Row, output: str) -> Score:
        if faults := self.refiner.spec.parse(output)[1]:
            return Score(0, faults)
        try:
            return self.whole.score(row[SOURCE], self._run(row[SOURCE], _Visit(output)))
        except (BadReplyError, dspy.AdapterParseError):
            return Score(0, "A later step of the pipeline gave no usable reply to this.")

    def _reach(self, row: Row) -> Row | str:
        """The refiner's row, or why there is none."""
        try:
            self._run(row, visit := _Visit())
        except dspy.AdapterParseError as error:
            return f"a step before it got an {unreadable(error)}."
        except (BadReplyError, ModelError) as error:
            return f"a step before it failed: {error}"
        labels = {name: value for name, value in row.items() if name not in self.whole.inputs}
        return {**labels, **visit.inputs, SOURCE: row} if visit.inputs else "the others skip it."

    def _run(self, row: Row, visit: _Visit) -> Any:
        lm = as_metered(dspy.settings.lm or self.refiner.lm)
        with dspy.context(lm=lm), calling_as("pipeline"), using(visit=visit), logging_tools(), suppress(_ReachedError):
            return call(self.pipeline, {name: row[name] for name in self.whole.inputs})


def _inputs_of(module: dspy.Module, example: Any) -> list[str]:
    """Those that the example marks, else those that the module takes."""
    with suppress(ValueError, AttributeError):
        return list(example.inputs())
    return [name for name in signature_of(module).input_fields if name in example]


def _on_predictions(metric: Callable[..., Any], inputs: Sequence[str]) -> Callable[[Row, Any], Score]:
    """A DSPy metric, given the very prediction that the pipeline returned."""
    scorer = Scorer(getattr(metric, "__name__", "the metric"), metric, dspy_style=True, inputs=tuple(inputs))

    def score(row: Row, result: Any) -> Score:
        fields = dict(result.items()) if isinstance(result, dspy.Prediction) else {"output": result}
        text = result.output if isinstance(result, Trajectory) else as_text([None, *fields.values()][-1])
        return dataclasses.replace(metric if isinstance(metric, Scorer) else scorer, fields=lambda _: fields)(row, text)

    return score
