"""A program to a variant, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.core.files import file_digest
from redraft.models.connect import Model
from redraft.optimizers.record import Example
from redraft.programs.self_refine import SelfRefine
from redraft.programs.similarity import word_similarity
from redraft.programs.steps import Critic, Drafter, Refiner
from redraft.tasks.schema import SPLITS, STEPS, StepName
from redraft.tasks.task import Task
from redraft.variants.provenance import locate, require_trusted
from redraft.variants.variant import FileRef, StepState, Variant


def require_storable(program: SelfRefine) -> None:
    kinds = [type(step) for step in program.steps.values()]
    if kinds != [Drafter, Critic, Refiner] or program.stop_when or program.similarity is not word_similarity:
        raise InputError(
            "a variant can't hold steps or rules of your own. "
            "Tune such a program with CritiqueOptimizer, and keep it with DSPy's program.save()."
        )


def capture(task: Task, program: SelfRefine) -> Variant:
    require_storable(program)
    steps = {
        name: StepState(
            model=step.lm.name,
            served=step.lm.served,
            instructions=step.predict.signature.instructions,
            examples=tuple(example_of(demo) for demo in step.predict.demos),
        )
        for name, step in program.steps.items()
    }
    files = {name: FileRef(path=str(path), sha256=file_digest(path)) for name, path in task.files.items()}
    # The steps hold their examples now, so the files are no longer needed.
    definition = task.definition.but(**{step: getattr(task.definition, step).but(examples=None) for step in STEPS})
    # Data may have been named by an absolute path, which is nobody else's business.
    if any(Path(name).is_absolute() for name in definition.data_files):
        short = {name: f"{n + 1}/{Path(name).name}" for n, name in enumerate(definition.data_files)}
        data = dict(zip(SPLITS, short.values(), strict=True)) if len(short) > 1 else next(iter(short.values()))
        definition = definition.but(data=data)
        files = {short.get(name, name): file for name, file in files.items()}
    return Variant.checked(task=definition, settings=program.settings, steps=steps, files=files)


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


def restore(variant: Variant, task: Task, models: Mapping[StepName, Model], **changes: Any) -> SelfRefine:
    """The variant's program on these models, with some settings changed."""
    settings = variant.settings.but(**changes)
    program = assemble(task, models, **vars(settings))
    for name in STEPS:
        predict, state = program.steps[name].predict, variant.steps[name]
        predict.signature = predict.signature.with_instructions(state.instructions)
        predict.demos = [example.as_demo() for example in state.examples]
    return program


def assemble(task: Task, models: Mapping[StepName, Model], **settings: Any) -> SelfRefine:
    """The untuned loop, with a model for each step."""
    assignment = task.assignment(with_checks=False)
    return SelfRefine(
        task,
        drafter=Drafter(assignment, models["draft"]),
        critic=Critic(assignment, models["critique"]),
        refiner=Refiner(assignment, models["refine"]),
        **settings,
    )


def example_of(demo: Mapping[str, Any]) -> Example:
    fields = dict(demo)
    evidence = fields.pop("evidence", {"origin": "the task"})
    return Example(fields=fields, **evidence)
