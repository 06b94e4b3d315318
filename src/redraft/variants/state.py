"""A program to a variant, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.core.files import file_digest
from redraft.optimizers.record import Example
from redraft.programs.program import Program
from redraft.programs.registry import METHODS, method_named
from redraft.programs.similarity import word_similarity
from redraft.programs.steps import Models, Role
from redraft.tasks.schema import SPLITS, STEPS
from redraft.tasks.task import Task
from redraft.variants.provenance import locate, require_trusted
from redraft.variants.variant import FileRef, StepState, Variant


def require_storable(program: Program) -> None:
    own_rules = (
        getattr(program, "stop_when", None) or getattr(program, "similarity", word_similarity) != word_similarity
    )
    if own_rules or not all(isinstance(step, Role) for step in program.steps.values()):
        raise InputError(
            "a variant can't hold steps or rules of your own. "
            "Tune such a program with CritiqueOptimizer, and keep it with DSPy's program.save()."
        )


def step_states(program: Program) -> dict[str, StepState]:
    """A drafter of the user's own has a model, and no prompt of ours."""
    prompts = {name: step.predict for name, step in program.prompts.items()}
    return {
        name: StepState(
            model=step.lm.name,
            served=step.lm.served,
            instructions=prompts[name].signature.instructions if name in prompts else "",
            examples=tuple(map(example_of, prompts[name].demos)) if name in prompts else (),
        )
        for name, step in program.steps.items()
    }


def capture(task: Task, program: Program) -> Variant:
    require_storable(program)
    files = {name: FileRef(path=str(path), sha256=file_digest(path)) for name, path in task.files.items()}
    # The steps hold their examples now, so the files are no longer needed.
    definition = task.definition.but(**{step: getattr(task.definition, step).but(examples=None) for step in STEPS})
    # Data may have been named by an absolute path, which is nobody else's business.
    if any(Path(name).is_absolute() for name in definition.data_files):
        short = {name: f"{n + 1}/{Path(name).name}" for n, name in enumerate(definition.data_files)}
        data = dict(zip(SPLITS, short.values(), strict=True)) if len(short) > 1 else next(iter(short.values()))
        definition = definition.but(data=data)
        files = {short.get(name, name): file for name, file in files.items()}
    return Variant.checked(
        task=definition, method=program.name, settings=program.settings, steps=step_states(program), files=files
    )


def task_of(variant: Variant, *, trust_code: bool = False) -> Task:
    """The variant's task. Its code and data are looked for, and checked, only when they are needed."""

    def find(name: str) -> Path:
        path, intact = locate(variant, name)
        uses = [use for use in variant.task.code_uses if use.code_file == name]
        for use in uses:
            require_trusted(variant, use, trust_code=trust_code)
        if not uses and not intact:
            fault = "has changed, so its test rows may now be rows that were tuned on" if path.exists() else "is gone"
            raise InputError(f"{path} {fault}. Pass --data with rows to score.")
        return path

    return Task.from_definition(variant.task, find)


def restore(variant: Variant, task: Task, models: Models, method: str | None = None, **changes: Any) -> Program:
    """The variant's program on these models. Another `method` keeps the prompts that it has in common."""
    kind, own = method_named(method or variant.method), method in (None, variant.method)
    program = kind(task, models, **({**vars(variant.settings), **changes} if own else changes))
    if own and (lacking := [name for name in program.prompts if name in STEPS and name not in variant.steps]):
        raise InputError(f"the variant's entry for {lacking[0]!r} is missing. Compile it again.")
    outdated = {step for setting, step in kind.shaping.items() if own and _differs(program, variant, setting)}
    if not own and not (kind.has_plain_critic and METHODS[variant.method].has_plain_critic):
        outdated.add("critique")
    for name, step in program.prompts.items():
        if (state := variant.steps.get(name)) and name not in outdated:
            step.predict.signature = step.predict.signature.with_instructions(state.instructions)
            step.predict.demos = [example.as_demo() for example in state.examples]
    return program


def _differs(program: Program, variant: Variant, setting: str) -> bool:
    return bool(getattr(program.settings, setting) != getattr(variant.settings, setting))


def example_of(demo: Mapping[str, Any]) -> Example:
    fields = dict(demo)
    evidence = fields.pop("evidence", {"origin": "the task"})
    return Example(fields=fields, **evidence)
