"""The untuned program that a compile starts from and, for `--method auto`, the methods that it races."""

from typing import Any

from redraft.core.errors import InputError, unknown_name
from redraft.core.text import counted
from redraft.jobs.evaluate import frozen
from redraft.jobs.sources import Source, own_program
from redraft.jobs.targets import LoadedTarget
from redraft.optimizers.auto import CALLS_PER_INPUT
from redraft.programs.registry import METHODS, setting_names
from redraft.programs.runnable import Runnable
from redraft.variants.model_options import ModelOptions

AUTO = "auto"


def contestants(
    source: Source,
    model_options: ModelOptions,
    method: str | None,
    calls_per_input: int | None,
    settings: dict[str, Any],
) -> tuple[Runnable, list[Runnable]]:
    task = source.task

    def build(name: str | None, given: dict[str, Any], calls: int | None) -> Runnable | None:
        program = frozen(_program(source, model_options, name, given))
        return program if calls is None else program.within(calls)

    rivals = []
    if method == AUTO:
        if strange := [name for name in settings if name not in setting_names()]:
            raise InputError(unknown_name("setting", strange[0], setting_names()))
        calls_per_input = calls_per_input or CALLS_PER_INPUT
        # One kind of feedback for all, so that no method wins by checks that the task keeps out of the loop.
        settings = {name: value for name, value in settings.items() if value is not None}
        settings = {**settings, "feedback": settings.get("feedback") or task.feedback}
        own = {
            name: {key: value for key, value in settings.items() if key in kind.settings_type.model_fields}
            for name, kind in METHODS.items()
        }
        built = [build(name, own[name], calls_per_input) for name in METHODS if name not in ("self-refine", "draft")]
        rivals, method, settings = [rival for rival in built if rival], "self-refine", own["self-refine"]
    if (program := build(method, settings, calls_per_input)) is None:
        allowed = counted(calls_per_input or 0, "call")
        raise InputError(f"{method or 'self-refine'} can't run on {allowed} an input. Allow more.")
    return program, rivals


def _program(source: Source, model_options: ModelOptions, method: str | None, settings: dict[str, Any]) -> Runnable:
    if source.program:
        return own_program(source, model_options, method, settings)
    if not (source.start and source.start.variant):
        return LoadedTarget(source.task, None).program(model_options, method, **settings)
    if source.start.variant.refiners:
        return source.start.program(model_options, method, **settings)
    # The variant's prompts, under settings that leave the whole search open.
    method = method or (source.start.variant.method if "critique" in source.start.variant.steps else "self-refine")
    fresh = LoadedTarget(source.task, None).program(
        model_options.models(source.task, source.start.variant)["draft"], method, **settings
    )
    return source.start.program(model_options, method, **vars(fresh.settings)).with_settings(**vars(fresh.settings))
