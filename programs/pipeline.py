"""A user's DSPy module that has refiners inside it, run as a whole so that it can be scored and stored."""

import json
from collections.abc import Iterator
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from redraft.core.attempt import END_RESULT
from redraft.core.errors import InputError
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.models.connect import Model, as_metered
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable, Source
from redraft.programs.settings import Settings
from redraft.programs.steps.own_drafter import OwnDrafter
from redraft.programs.steps.step import Models
from redraft.programs.tree import Tree

# The output type of a pipeline whose metric reads its whole prediction.
WHOLE_PREDICTION = {"type": "object"}


class _EndResult(OwnDrafter):
    def text_of(self, result: Any, fields: Row) -> str:
        if not (self.spec.output_type and self.spec.output_type.schema == WHOLE_PREDICTION):
            return super().text_of(result, fields)
        return json.dumps(to_jsonable_python(fields or {"output": result}, fallback=str), ensure_ascii=False)


class Pipeline(Runnable):
    """Its one attempt is the module's end result. With no rounds, each refiner in it only drafts."""

    name = "pipeline"
    is_chain = True

    def __init__(self, task: Source, model: Models = None, **options: Any) -> None:
        super().__init__(task, model, **options)
        if not (isinstance(self.drafter, OwnDrafter) and refiners_in(self.drafter.module)):
            raise InputError(
                "a pipeline is a [draft] module of your own that has a refiner, such as SelfRefine, in it."
            )
        self.drafter = _EndResult(self.spec, self.drafter.module, self.step_models)
        first = next(iter(self.refiners.values())).drafter.model
        if shared := self.drafter.model or (None if dspy.settings.lm else first):
            self.default_to(shared)

    def default_to(self, model: Model) -> None:
        super().default_to(model)
        for refiner in self.refiners.values():
            refiner.default_to(model)

    def make_attempts(self, tree: Tree) -> StopReason:
        tree.add(self.drafter(tree.inputs) if tree.given is None else tree.given, note=END_RESULT)
        return "round_limit"

    def pick(self, tree: Tree) -> int:
        return 0

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        for refiner in self.refiners.values() if not settings.rounds else ():
            refiner.configure(refiner.settings.but(rounds=0))

    @property
    def rounds(self) -> int:
        return max(refiner.rounds for refiner in self.refiners.values())

    @property
    def module(self) -> dspy.Module:
        return self.drafter.module

    def standalone(self) -> dspy.Module:
        """A copy of the module, to call by itself. Its own steps keep this model, unless it is DSPy's anyway."""
        module, model, configured = self.module.deepcopy(), self.drafter.model, dspy.settings.lm
        if model and not (configured and getattr(configured, "name", configured.model) == as_metered(model).name):
            inner = {id(own) for refiner in refiners_in(module).values() for own in refiner.predictors()}
            for own in module.predictors():
                if id(own) not in inner:
                    own.lm = own.lm or as_metered(model)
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
        """If each of its parts is called once."""
        inner = sum(refiner.most_calls - len(refiner.predictors()) for refiner in self.refiners.values())
        return len(self.module.predictors()) + inner


def refiners_in(module: dspy.Module) -> dict[str, Program]:
    """By their paths, such as `answer` or `stages[1].loop`. One that is held twice is listed once."""
    found: dict[int, tuple[str, Program]] = {}
    for path, refiner in _places(module, "", set()):
        found.setdefault(id(refiner), (path, refiner))
    return dict(found.values())


def put(module: dspy.Module, path: str, part: dspy.Module) -> None:
    """Replace the refiner at this path, wherever the module holds it."""
    _replaced(module, refiners_in(module)[path], part, set())


def _replaced(value: Any, old: Program, new: dspy.Module, seen: set[int]) -> Any:
    """It changes modules, dicts and lists in place. A tuple has to be made anew."""
    if value is old:
        return new
    changed = {key: now for key, part in _parts(value, seen) if (now := _replaced(part, old, new, seen)) is not part}
    if changed and isinstance(value, tuple):
        return getattr(value, "_make", tuple)(changed.get(index, part) for index, part in enumerate(value))
    for key, now in changed.items():
        (vars(value) if isinstance(value, dspy.Module) else value)[key] = now
    return value


def _places(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Program]]:
    for key, part in _parts(value, seen):
        place = f"{path}.{key}".removeprefix(".") if isinstance(value, dspy.Module) else f"{path}[{key}]"
        if isinstance(part, Program):
            yield place, part
        else:
            yield from _places(part, place, seen)


def _parts(value: Any, seen: set[int]) -> list[tuple[Any, Any]]:
    """What a module or a container holds. Each is entered once, as data may be cyclic, and no inner refiner is."""
    if isinstance(value, tuple):
        return list(enumerate(value))
    if not isinstance(value, dspy.Module | dict | list) or id(value) in seen or (seen and isinstance(value, Program)):
        return []
    seen.add(id(value))
    if isinstance(value, dspy.Module):
        return [(key, part) for key, part in vars(value).items() if key not in ("history", "callbacks", "demos")]
    return list(value.items() if isinstance(value, dict) else enumerate(value))
