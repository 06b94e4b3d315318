"""Opening a TARGET: a task, a variant file, `TASK/NAME`, an id of a variant or of its MLflow run, or `name@alias`."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import dspy
import pydantic_core

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import require_writable
from redraft.models.connect import Model
from redraft.models.weights import adopt
from redraft.programs.pipeline import WHOLE_PREDICTION, Pipeline, refiners_in
from redraft.programs.program import Program
from redraft.programs.registry import method_named
from redraft.programs.runnable import Runnable, Source
from redraft.tasks.task import Task, built_in_tasks
from redraft.tracking.bundle import require_complete
from redraft.tracking.datasets import with_datasets
from redraft.tracking.lookup import find, is_reference, results_of_task, results_of_variant, task_names
from redraft.variants.model_options import ModelOptions
from redraft.variants.provenance import require_harmless
from redraft.variants.results import Result
from redraft.variants.state import capture, recapture, restore, task_of
from redraft.variants.variant import Variant

Target = str | os.PathLike[str] | Task | Variant


@dataclasses.dataclass(frozen=True)
class LoadedTarget:
    """A target's task, and its variant if it is one. `path` is a variant's file; `bundle` a fetched one's folder."""

    task: Task
    variant: Variant | None
    path: Path | None = None
    trust_code: bool = False
    bundle: Path | None = None

    def program(
        self, model: Model | Mapping[str, Model] | ModelOptions | None, method: str | None = None, **settings: Any
    ) -> Runnable:
        """Settings that are `None` are left as the target has them. `reply_tokens` takes the place of the task's."""
        given = {name: value for name, value in settings.items() if value is not None}
        task = self.task.with_reply_tokens(given.pop("reply_tokens", None))
        self._adopt_trained_weights()
        options = ModelOptions.of(model)
        if self.variant and not self.trust_code:
            require_harmless(self.variant)
        has_refiners = bool(task.definition.program and refiners_in(task.parts.module))
        if has_refiners and method not in (None, Pipeline.name):
            raise InputError(f"the task's `program` has its own refiners. To use {method}, build one with it there.")
        if self.variant is None:
            # With no model given, a pipeline runs on the models that its code names.
            models = options.models(task) if options.model or not has_refiners else None
            program = (Pipeline if has_refiners else method_named(method or "self-refine"))(task, models, **given)
            options.assign(program, None)
            return program
        program = restore(self.variant, task, options, method, **given)
        if program.settings.feedback == "checks":
            require_complete(self.variant, self.task, self.bundle)
        return program

    def _adopt_trained_weights(self) -> None:
        if self.variant and self.path:
            for state in self.variant.all_steps.values():
                if state.model.startswith("local:"):
                    adopt(self.path.parent / Path(state.model.removeprefix("local:")).name)

    def with_task(self, task: Task | None) -> "LoadedTarget":
        if task and set(task.definition.inputs) != set(self.task.definition.inputs):
            raise InputError(
                f"the task {task.name!r} takes other inputs than {', '.join(self.task.definition.inputs)}."
            )
        return dataclasses.replace(self, task=with_datasets(task) if task else self.task)

    def require_free(self, out: Path, *inputs: Path | None) -> None:
        """Refuse an output path that can't be written, or that is one of the files being read."""
        own = [file.path for file in self.variant.files.values()] if self.variant else self.task.paths
        require_writable(out, *own, self.path, *inputs)

    def as_run(self, program: Runnable) -> Variant:
        """The variant that `program` is, under whatever model and settings it was given."""
        if self.variant is None:
            return capture(self.task.with_reply_tokens(program.spec.reply_tokens), program)
        return recapture(self.variant, program)


def open_target(target: Target, *, trust_code: bool = False) -> LoadedTarget:
    if isinstance(target, Task):
        return LoadedTarget(with_datasets(target), None)
    if not isinstance(target, Variant):
        if Path(target).suffix.lower() == ".json" or _looks_like_json(Path(target)):
            variant = Variant.load(target)
            return LoadedTarget(task_of(variant, trust_code=trust_code), variant, Path(target), trust_code)
        if not _is_reference(target):
            return LoadedTarget(with_datasets(Task.load(target)), None)
        variant, bundle = find(str(target))
        return LoadedTarget(task_of(variant, trust_code=trust_code), variant, None, trust_code, bundle)
    return LoadedTarget(task_of(target, trust_code=trust_code), target, None, trust_code)


def results_of(target: Target) -> tuple[str | None, list[Result]]:
    """Return the words that named a variant, and the variant's or the task's results, here and in the tracker."""
    if isinstance(target, str) and _may_name_a_task(target):
        if found := results_of_task(target):
            return None, found
        if not is_reference(target):
            known = task_names()
            fault = unknown_name("task", target, known) if known else f"no task {target!r} has been compiled."
            raise InputError(f"{fault} For a teammate's, set MLFLOW_TRACKING_URI.")
    opened = open_target(target)
    label = None if opened.variant is None or isinstance(target, Variant) else str(target)
    found = results_of_variant(opened.variant) if opened.variant else results_of_task(opened.task.name)
    if not found:
        name = target.name if isinstance(target, Task | Variant) else target
        raise InputError(f"{name} has no stored result here. Score it first: redraft eval {name}")
    return label, found


def task_name_of(target: Target) -> str:
    return target if isinstance(target, str) and _may_name_a_task(target) else open_target(target).task.name


def is_from_dspy(given: Any) -> bool:
    """Whether it is a module or a signature, which may be a string such as "question -> answer"."""
    if isinstance(given, str):
        return "->" in given and not os.path.exists(given)  # noqa: PTH110 (Path.exists raises on a long text)
    return isinstance(given, dspy.Module | type)


def as_task(task: Source | None, variant: Variant | None) -> Task | None:
    """The task of whatever was compiled to make the variant."""
    if task is None or isinstance(task, Task):
        return task
    if isinstance(task, Runnable):
        return Task.from_spec(task.spec)
    is_whole = variant is not None and variant.method == Pipeline.name and variant.task.output == WHOLE_PREDICTION
    return Task.from_signature(task, output=WHOLE_PREDICTION) if is_whole else Task.from_signature(task)


def load(
    target: Target | type[dspy.Signature] | dspy.Module,
    model: Model | Mapping[str, Model] | ModelOptions | None = None,
    *,
    method: str | None = None,
    task: Source | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Program:
    """Return the target's program, ready to call.

    `model` serves the steps that ran on the drafter's model. A mapping gives a model to each step that it names.
    `task` supplies what was written in Python: a `Task`, or the signature, module or pipeline that was compiled.
    A signature or a module as the target takes `checks`, `reviewers` and `rubric`, as `SelfRefine` does.
    """
    if is_from_dspy(target):
        given = {key: settings.pop(key) for key in ("checks", "reviewers", "rubric") if key in settings}
        target = Task.from_signature(target, **given)
    opened = open_target(cast(Target, target), trust_code=trust_code)
    program = opened.with_task(as_task(task, opened.variant)).program(model, method, **settings)
    return cast(Program, program.standalone() if is_from_dspy(task) else program)


def predict_fn(target: Target, model: Model | ModelOptions | None = None, **options: Any) -> Callable[..., Any]:
    """The target as the `predict_fn` of `mlflow.genai.evaluate`: its scorers get the output, and not every attempt.

    A pipeline's output is the fields of its prediction. `options` are those of `load`.
    """
    program = load(target, model, **options)

    def predict(**inputs: Any) -> Any:
        result: Any = program(**inputs)
        if isinstance(program, Runnable):
            return pydantic_core.to_jsonable_python(result.value)
        fields = dict(result.items()) if isinstance(result, dspy.Prediction) else result
        return pydantic_core.to_jsonable_python(fields, fallback=str)

    return predict


def fetch_weights(program: Runnable) -> None:
    """So that missing or corrupt weights are an error before the first call."""
    for model in program.models:
        model.source()


def _is_reference(target: str | os.PathLike[str]) -> bool:
    return not _names_a_file(str(target)) and is_reference(str(target))


def _may_name_a_task(target: str) -> bool:
    return not (_names_a_file(target) or re.search(r"[/@]|^[0-9a-f]{12,}$", target))


def _names_a_file(target: str) -> bool:
    """A file or a built-in task comes before anything else of that name."""
    path = Path(target)
    exists = path.is_file() or (path / "task.toml").is_file()
    return exists or path.suffix.lower() in (".toml", ".json") or target in built_in_tasks()


def _looks_like_json(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".toml":
        return False
    with path.open("rb") as stream:
        return stream.read(1) == b"{"
