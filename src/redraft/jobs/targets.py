"""A TARGET is a built-in task's name, a task file, a variant file, an MLflow run id or `name@alias`."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.core.files import require_writable
from redraft.models.connect import Model
from redraft.models.weights import adopt
from redraft.programs.program import Program
from redraft.programs.registry import method_named
from redraft.tasks.task import Task
from redraft.tracking.logged_model import fetch
from redraft.variants.access import Access
from redraft.variants.provenance import require_harmless
from redraft.variants.state import capture, restore, step_states, task_of
from redraft.variants.variant import Variant

Target = str | os.PathLike[str] | Task | Variant


@dataclasses.dataclass(frozen=True)
class Opened:
    task: Task
    variant: Variant | None
    path: Path | None = None
    trust_code: bool = False

    def program(self, model: Model | Access | None, method: str | None = None, **settings: Any) -> Program:
        """Settings that are `None` are left as the target has them."""
        given = {name: value for name, value in settings.items() if value is not None}
        self._adopt_trained_weights()
        models = Access.of(model).models(self.task, self.variant)
        if self.variant is None:
            return method_named(method or "self-refine")(self.task, models, **given)
        if not self.trust_code:
            require_harmless(self.variant)
        return restore(self.variant, self.task, models, method, **given)

    def _adopt_trained_weights(self) -> None:
        if self.variant and self.path:
            for state in self.variant.steps.values():
                if state.model.startswith("local:"):
                    adopt(self.path.parent / Path(state.model.removeprefix("local:")).name)

    def with_task(self, task: Task | None) -> "Opened":
        if task and set(task.definition.inputs) != set(self.task.definition.inputs):
            raise InputError(
                f"the task {task.name!r} takes other inputs than {', '.join(self.task.definition.inputs)}."
            )
        return dataclasses.replace(self, task=task or self.task)

    def require_free(self, out: Path, *inputs: Path | None) -> None:
        """Refuse an output path that can't be written, or that is one of the files being read."""
        require_writable(out)
        own = [Path(file.path) for file in self.variant.files.values()] if self.variant else self.task.paths
        if any(out.resolve() == path.resolve() for path in (*own, self.path, *inputs) if path):
            raise InputError(f"{out} is one of the files that this command reads. Name another to write.")

    def as_run(self, program: Program) -> Variant:
        """The variant that `program` is, under whatever model and settings it was given."""
        if self.variant is None:
            return capture(self.task, program)
        # How a model is reached is no part of what is measured.
        known = self.variant.steps
        steps = {name: state.but(served=known.get(name, state).served) for name, state in step_states(program).items()}
        return self.variant.but(method=program.name, settings=program.settings, steps=steps)


def open_target(target: Target, *, trust_code: bool = False) -> Opened:
    if isinstance(target, Task):
        return Opened(target, None)
    if not isinstance(target, Variant):
        if Path(target).suffix.lower() == ".json" or _looks_like_json(Path(target)):
            variant = Variant.load(target)
            return Opened(task_of(variant, trust_code=trust_code), variant, Path(target), trust_code)
        if re.fullmatch(r"[0-9a-f]{32}|[\w-]+@[\w-]+", str(target)) and not Path(target).exists():
            target = fetch(str(target))
        else:
            return Opened(Task.load(target), None)
    return Opened(task_of(target, trust_code=trust_code), target, None, trust_code)


def load(
    target: Target,
    model: Model | Access | None = None,
    *,
    method: str | None = None,
    task: Task | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Program:
    """The target's program, ready to call. `task` supplies checks that were written in Python."""
    return open_target(target, trust_code=trust_code).with_task(task).program(model, method, **settings)


def fetch_weights(program: Program) -> None:
    """So that missing or corrupt weights are an error before the first call."""
    for model in program.models:
        model.source()


def _looks_like_json(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".toml":
        return False
    with path.open("rb") as stream:
        return stream.read(1) == b"{"
