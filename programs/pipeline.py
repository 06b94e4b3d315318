"""A user's DSPy module that has refiners inside it, run as a whole so that it can be scored and stored."""

import json
from typing import Any, Self

import dspy
from pydantic_core import to_jsonable_python

from redraft.core.attempt import END_RESULT
from redraft.core.errors import InputError
from redraft.core.finding import Finding
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.models import context
from redraft.models.connect import Model, as_metered
from redraft.models.metered import MeteredLM
from redraft.programs.own_modules import copy_of, find, replace
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable, Source
from redraft.programs.settings import Settings
from redraft.programs.steps.own_drafter import BY_PRODUCTS, OwnDrafter
from redraft.programs.steps.step import Models, Role
from redraft.programs.tree import Tree

# The output type of a pipeline whose metric reads its whole prediction.
WHOLE_PREDICTION = {"type": "object"}


class _EndResult(OwnDrafter):
    @property
    def lm(self) -> MeteredLM:
        """The model of the predictors and refiners that have none of their own."""
        return as_metered(self.model or dspy.settings.lm or super().lm)

    def text_of(self, result: Any, fields: Row) -> str:
        spec = self.spec
        if spec.output_type and spec.output_type.schema == WHOLE_PREDICTION:
            return json.dumps(to_jsonable_python(fields or {"output": result}, fallback=str), ensure_ascii=False)
        names = [name for name in fields if name not in BY_PRODUCTS]
        if spec.origin.definition.program and len(names) > 1 and not (spec.output_type or {*spec.outputs} & {*names}):
            raise InputError(
                f"the program returns {', '.join(names)}. Name the field to score and to serve in the task file, "
                f'as in outputs = ["{names[0]}"].'
            )
        return super().text_of(result, fields)


class _OneStage(dspy.Module):
    """A pipeline that is a single refiner."""

    def __init__(self, refiner: Program) -> None:
        self.refiner = refiner

    def forward(self, /, **inputs: Any) -> Any:
        return self.refiner(**inputs)

    async def aforward(self, /, **inputs: Any) -> Any:
        return await self.refiner.acall(**inputs)


class Pipeline(Runnable):
    """Runs a module as a whole. Its one attempt is the module's end result."""

    name = "pipeline"
    is_chain = True

    def __init__(self, task: Source, model: Models = None, **options: Any) -> None:
        super().__init__(task, model, **options)
        if not (isinstance(self.drafter, OwnDrafter) and refiners_in(module := self.drafter.module)):
            raise InputError("a pipeline is a `program` of your own that has a refiner, such as SelfRefine, in it.")
        module = _OneStage(module) if isinstance(module, Program) else module
        self.drafter = _EndResult(self.spec, module, self.step_models)
        first = next(iter(self.refiners.values())).drafter.model
        if shared := self.drafter.model or (None if dspy.settings.lm else first):
            self.default_to(shared)
        self._set_rounds(options.get("rounds"))

    def default_to(self, model: Model) -> None:
        super().default_to(model)
        for refiner in self.refiners.values():
            refiner.default_to(model)

    def make_attempts(self, tree: Tree) -> StopReason:
        failed: list[Finding] = []
        with context.using(failed_required=failed):
            text = self.drafter(tree.inputs) if tree.given is None else tree.given
        own = tree[tree.add(text, note=END_RESULT)].failed_required
        if inner := {finding.source: finding for finding in failed if finding.source not in own}:
            tree.record(0, *inner.values())
        return "finished"

    def pick(self, tree: Tree) -> int:
        return 0

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._set_rounds(None if settings.rounds else 0)

    def with_settings(self, **changes: Any) -> Self:
        """Return a copy with other settings. `rounds` applies to each refiner."""
        pipeline = super().with_settings(**changes)
        pipeline._set_rounds(changes.get("rounds"))
        return pipeline

    def _set_rounds(self, rounds: int | None) -> None:
        for refiner in self.refiners.values() if rounds is not None else ():
            refiner.configure(refiner.settings.but(rounds=rounds))

    @property
    def rounds(self) -> int:
        return max(refiner.rounds for refiner in self.refiners.values())

    @property
    def module(self) -> dspy.Module:
        return self.drafter.module

    def standalone(self) -> dspy.Module:
        """Return a copy of the module. Its own predictors keep this model, unless it is DSPy's configured one."""
        module, model, configured = copy_of(self.module), self.drafter.model, dspy.settings.lm
        configured = configured and as_metered(configured)
        if model and not (configured and (configured.name, configured.kwargs) == (model.name, model.kwargs)):
            for own in find(module, dspy.Predict, skip=Role).values():
                own.lm = own.lm or model
        return module

    @property
    def refiners(self) -> dict[str, Program]:
        return refiners_in(self.module)

    @property
    def steps(self) -> dict[str, Any]:
        inner = {f"{path}/{name}": step for path, own in self.refiners.items() for name, step in own.steps.items()}
        return {"draft": self.drafter, **inner}

    @property
    def own_parts(self) -> list[str]:
        return [part for refiner in self.refiners.values() for part in refiner.own_parts]

    @property
    def most_calls(self) -> int:
        """The most model calls that one input can take, if each of the module's parts is called once."""
        return len(self.drafter.own_predictors) + sum(refiner.most_calls for refiner in self.refiners.values())


def refiners_in(module: dspy.Module) -> dict[str, Program]:
    """Return the refiners by their paths, such as `answer` or `stages[1].loop`. Each is listed once."""
    return find(module, Program, skip=Program)


def put(module: dspy.Module, path: str, part: dspy.Module) -> None:
    """Replace the refiner at this path, wherever the module holds it."""
    replace(module, refiners_in(module)[path], part, set())
