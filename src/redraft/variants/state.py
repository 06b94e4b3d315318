"""A program to a variant, and back."""

from pathlib import Path
from typing import Any

import dspy

from redraft.core.errors import InputError
from redraft.core.files import file_digest, home
from redraft.core.value import Row
from redraft.models.adapter import ADAPTER
from redraft.models.connect import as_metered
from redraft.models.decoding import decoding_of
from redraft.models.metered import MeteredLM
from redraft.optimizers.candidates import tell_rules
from redraft.optimizers.report import example_of
from redraft.programs.migrations import FORMAT, current_demo
from redraft.programs.pipeline import put
from redraft.programs.registry import method_named
from redraft.programs.runnable import Runnable
from redraft.programs.settings import EstimateSettings, Settings
from redraft.programs.steps.own_drafter import OwnDrafter
from redraft.programs.steps.step import Step
from redraft.signatures.rules import rules_in
from redraft.tasks.schema import SPLITS, STEPS
from redraft.tasks.task import Task
from redraft.variants.model_options import ModelOptions
from redraft.variants.predictors import apply_predictors, own_demos, predictor_state
from redraft.variants.provenance import locate, require_trusted
from redraft.variants.variant import FileRef, ModelState, StepState, Variant

ADAPTERS = {"lean": ADAPTER, "chat": dspy.ChatAdapter(), "json": dspy.JSONAdapter(), "xml": dspy.XMLAdapter()}


def require_storable(program: Runnable) -> None:
    if program.own_parts:
        raise InputError(
            f"a variant can't hold steps or rules of your own ({', '.join(program.own_parts)}). Make each a plugin, "
            "or tune the program with CritiqueOptimizer and keep it with DSPy's program.save()."
        )


def _step_states(program: Runnable, main: MeteredLM) -> dict[str, StepState]:
    steps = {"draft": program.drafter} if program.refiners else program.steps
    return {name: _state(step, main) for name, step in steps.items()}


def _state(step: Any, main: MeteredLM) -> StepState:
    """Return a step's model and prompt. `main` is the model of the whole program's drafter."""
    if isinstance(step, Step):
        instructions, demos, predictors = step.predict.signature.instructions, step.demos, {}
    else:
        instructions, demos = "", [demo for demo in getattr(step.predict, "demos", ()) if "provenance" in demo]
        predictors = {
            path: predictor_state(own).but(lm=own.lm and _model_state(as_metered(own.lm), main))
            for path, own in step.own_predictors.items()
        }
    return StepState(
        **vars(_model_state(step.lm, main)),
        instructions=instructions,
        examples=tuple(map(example_of, demos)),
        nearest=getattr(step, "nearest", 0),
        predictors=predictors,
    )


def _model_state(lm: MeteredLM, main: MeteredLM) -> ModelState:
    other_server = lm.served and lm.api_base != main.api_base
    return ModelState(model=lm.name, served=lm.served, other_server=other_server, decoding=decoding_of(lm))


def capture(task: Task, program: Runnable, main: MeteredLM | None = None) -> Variant:
    """Return a program as a variant. For a refiner inside a pipeline, `main` is the pipeline's model."""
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
    used = next(
        (type(step.active_adapter) for step in program.prompts.values()), type(dspy.settings.adapter or ADAPTER)
    )
    return Variant.checked(
        format=FORMAT,
        task=definition,
        method=program.name,
        adapter=next((name for name, adapter in ADAPTERS.items() if type(adapter) is used), used.__name__),
        settings=program.settings,
        steps=_step_states(program, main or program.lm),
        files=files,
        prices={name: price for lm in program.models for name, price in lm.prices.items()},
        refiners={path: _nested(refiner, program.lm) for path, refiner in program.refiners.items()},
    )


def recapture(variant: Variant, program: Runnable, main: MeteredLM | None = None) -> Variant:
    """Return the variant with the models and settings of a program that was built from it.

    Prompts keep their stored form, so a variant that runs unchanged keeps its id.
    """
    main = main or program.lm
    steps = _step_states(program, main)
    for name in steps.keys() & variant.steps.keys():
        stored, state = variant.steps[name], _as_stored(steps[name], variant.steps[name])
        if state.examples == tuple(map(example_of, _current_demos(variant, stored, program.steps[name]))):
            state = state.but(examples=stored.examples)
        predictors = {
            path: own.but(lm=_as_stored(now, own.lm)) if (now := state.predictors[path].lm) else own
            for path, own in stored.predictors.items()
        }
        steps[name] = state.but(predictors=predictors)
    refiners = {path: recapture(own, program.refiners[path], main) for path, own in variant.refiners.items()}
    task = variant.task.but(reply_tokens=program.spec.reply_tokens)
    return variant.but(task=task, method=program.name, settings=program.settings, steps=steps, refiners=refiners)


def _as_stored(state: Any, stored: ModelState | None) -> Any:
    """Keep the stored account of how a model is reached, which is no part of what is measured."""
    if stored is None:
        return state
    # Variants of earlier releases have no decoding settings, and keep their ids on the `dspy.LM` that they had.
    decoding = None if stored.decoding is None and state.model == stored.model else state.decoding
    return state.but(served=stored.served, other_server=stored.other_server, decoding=decoding)


def _nested(refiner: Runnable, main: MeteredLM) -> Variant:
    """Return the variant of a refiner inside a pipeline. Its code and files come with the pipeline's module."""
    return capture(Task.from_spec(refiner.spec), refiner, main).but(files={}, prices={})


def task_of(variant: Variant, *, trust_code: bool = False) -> Task:
    """The variant's task. Its code and data are looked for, and checked, only when they are needed."""

    def find(name: str) -> Path:
        path, intact = locate(variant, name)
        for use in variant.task.code_uses:
            if use.code_file == name:
                require_trusted(variant, use, trust_code=trust_code)
        if name in variant.task.data_files and not intact:
            if path.is_relative_to(home("fetched")):
                raise InputError(f"a variant's rows don't come with it from MLflow. Pass --data with its {path.name}.")
            fault = "has changed, so its test rows may now be rows that were tuned on" if path.exists() else "is gone"
            raise InputError(f"{path} {fault}. Pass --data with rows to score.")
        return path

    return Task.from_definition(variant.task, find, folders=[locate(variant, name)[0].parent for name in variant.files])


def restore(variant: Variant, task: Task, options: ModelOptions, method: str | None = None, **changes: Any) -> Runnable:
    """Build the variant's program. Another `method` keeps the prompts in common, the rules and `p_correct`."""
    kind, own = method_named(method or variant.method), method in (None, variant.method)
    program = kind(task, options.models(task, variant), **({**vars(variant.settings), **changes} if own else changes))
    if own and (lacking := [name for name in program.prompts if name in STEPS and name not in variant.steps]):
        raise InputError(f"the variant's entry for {lacking[0]!r} is missing. Compile it again.")
    if variant.adapter not in ADAPTERS and type(dspy.settings.adapter).__name__ != variant.adapter:
        raise InputError(f"the variant was tuned under {variant.adapter}. Set that with dspy.configure(adapter=...).")
    settings, stored = vars(program.settings), vars(variant.settings)
    outdated = {step for name, step in program.settings.rebuilds.items() if own and settings[name] != stored[name]}
    if not own and not (kind.has_plain_critic and method_named(variant.method).has_plain_critic):
        outdated.add("critique")
    if not own:
        program.configure(program.settings.but(**_estimate_for(program.settings, variant.settings) | changes))
    apply_prompts(variant, program, outdated)
    if not own and "draft" in variant.steps:
        tell_rules(program, rules_in(variant.steps["draft"].instructions))
    options.assign(program, variant)
    # A pipeline's refiners have just been given their stored settings.
    return program.with_settings(**changes) if program.refiners and changes else program


def _estimate_for(settings: Settings, stored: Settings) -> Row:
    """Return the settings that give another method a variant's `p_correct`, if it has one and they can use it."""
    if not (isinstance(stored, EstimateSettings) and isinstance(settings, EstimateSettings) and stored.weights):
        return {}
    estimate = {"trained": stored.trained, "weights": stored.weights}
    return {} if settings.names_a_reward else estimate | settings.to_stop_at(stored.stop_probability)


def apply_prompts(variant: Variant, program: Runnable, outdated: set[str]) -> None:
    if program.refiners:
        _apply_to_refiners(variant, program)
    for name, step in program.steps.items():
        if "/" in name:
            continue
        state = None if name in outdated else variant.steps.get(name)
        if isinstance(step, OwnDrafter):
            step.adapter = None if variant.adapter == "lean" else ADAPTERS.get(variant.adapter)
            apply_predictors(state.predictors if state else {}, step.own_predictors)
        if isinstance(step, Step):
            step.adapter = ADAPTERS.get(variant.adapter) or dspy.settings.adapter or ADAPTER
            if state:
                step.predict.signature = step.predict.signature.with_instructions(state.instructions)
                step.nearest = state.nearest
        if state and (isinstance(step, Step) or state.examples) and step.predict:
            kept = own_demos(step.predict) if any(own.demos for own in state.predictors.values()) else []
            step.predict.demos = [*kept, *_current_demos(variant, state, step)]


def _current_demos(variant: Variant, state: StepState, step: Any) -> list[Row]:
    return [current_demo(variant.format, step, example.as_demo()) for example in state.examples]


def _apply_to_refiners(variant: Variant, pipeline: Runnable) -> None:
    for path, stored in variant.refiners.items():
        if (own := pipeline.refiners.get(path)) is None:
            raise InputError(f"the variant was tuned with a {stored.method} at `{path}`, which this module lacks.")
        # A compile's baselines may be of another method than the module's, such as a vote.
        if own.name != stored.method:
            kind = method_named(stored.method)
            own = kind(own.spec, own.step_models, drafter=own.drafter, **vars(stored.settings))
            put(pipeline.drafter.module, path, own)
        own.configure(stored.settings)
        apply_prompts(stored, own, outdated=set())
    pipeline.configure(pipeline.settings)
