"""Each step's exact messages, with `{placeholders}`. No model is called, and none of a variant's code runs."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import dspy
import pydantic

from redraft.core.finding import ESCALATE
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.models.connect import connect
from redraft.optimizers.report import Example, example_of
from redraft.programs.registry import method_named
from redraft.programs.runnable import Runnable
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import LoopSettings
from redraft.programs.steps.repairs import NEW_DRAFTS
from redraft.tasks.output import OutputType
from redraft.tasks.schema import STEPS
from redraft.tasks.scorer import Scorer
from redraft.tasks.task import Task
from redraft.variants.state import apply_prompts
from redraft.variants.variant import Variant


def describe(source: Task | Variant, placeholder: str = "{%s}") -> dict[str, Any]:
    """A task's untuned prompts, or a variant's. The refiner's are those of the first round."""
    if isinstance(source, Variant) and source.refiners:
        return _of_pipeline(source, placeholder)
    if isinstance(source, Variant):
        variant, definition, settings, program = source, source.task, source.settings, _stand_in(source)
        models: Row = {name: state.model for name, state in source.steps.items()}
    else:
        variant, definition, program = None, source.definition, SelfRefine(source.spec(with_checks=False), _no_model())
        settings = LoopSettings(feedback=source.feedback, pick=definition.pick)
        # The steps of a `program` are known only once its code has run.
        models = {} if definition.program else {step: getattr(definition, step).model for step in STEPS}
    inputs, steps = {name: placeholder % name for name in definition.inputs}, {}
    for name, step in program.prompts.items():
        if name in models and not (name == "draft" and (definition.module_name or definition.draft.start)):
            step.nearest = 0
            steps[name] = {
                "model": models[name] or None,
                "messages": [_as_text(m) for m in step.template(inputs, lambda field: placeholder % field)],
                "examples": [example_of(demo).model_dump(exclude={"fields"}) for demo in step.demos],
            }
            if variant and variant.steps[name].nearest:
                steps[name]["nearest"] = variant.steps[name].nearest
            if _is_unused(name, program):
                steps[name]["unused"] = True
    # A user's module makes its own messages, so only what a compile gave it can be shown.
    taught = variant.steps["draft"].examples if variant and definition.module_name and "draft" in variant.steps else ()
    return {
        "task": definition.name,
        "variant": variant.id if variant else None,
        "method": program.name,
        "settings": {**settings.summary(), "reply_tokens": definition.reply_tokens},
        **(
            {"reviewers": learned} if (learned := [one.describe() for one in vars(settings).get("trained", ())]) else {}
        ),
        "steps": steps,
        **({"module_examples": {"draft": list(map(_as_labelled, taught))}} if taught else {}),
        **_module_prompts(variant),
    }


def as_format_strings(source: Task | Variant) -> dict[str, Any]:
    """For `str.format`: braces that are no placeholder are doubled."""
    prompts = describe(source, "\0%s\1")
    for message in (message for step in prompts["steps"].values() for message in step["messages"]):
        message["content"] = message["content"].translate(str.maketrans({"{": "{{", "}": "}}", "\0": "{", "\1": "}"}))
    return prompts


def _is_unused(step: str, program: Runnable) -> bool:
    """Whether the program never calls this step under its settings."""
    if step == "draft" or not (program.rounds and isinstance(program, SelfRefine)):
        return step != "draft" and not program.rounds
    policy = program.policy
    if step == "critique":
        return not (policy.critic_explains or policy.critic_reviews)
    if step == "refine":
        # A plugin's repair may use the refiner.
        return {*policy.repairs} <= {*NEW_DRAFTS, "hint", "edits"}
    return any(repair is program.steps[step] and name not in policy.repairs for name, repair in program.repairs.items())


def _as_text(message: Row) -> Row:
    """An example's image or file is only named."""
    if isinstance(message["content"], str):
        return message
    return message | {"content": "".join(part.get("text", f"[{part['type']}]") for part in message["content"])}


def _as_labelled(example: Example) -> Row:
    return example.model_dump() | {"fields": _shown_fields(example.fields)}


def _shown_fields(fields: Row) -> Row:
    return {name: re.sub(r";base64,[\w+/=]+", "", as_text(value)) for name, value in fields.items()}


def _of_pipeline(variant: Variant, placeholder: str) -> dict[str, Any]:
    parts = {path: describe(refiner, placeholder) for path, refiner in variant.refiners.items()}
    merged = {
        kind: {f"{path}.{name}": value for path, part in parts.items() for name, value in part.get(kind, {}).items()}
        for kind in ("settings", "steps", "module_examples")
    }
    return {
        "task": variant.task.name,
        "variant": variant.id,
        "method": variant.method,
        **merged,
        **_module_prompts(variant),
    }


def _module_prompts(variant: Variant | None) -> Row:
    """Return the stored prompts of the predictors in a user's modules, which format their own messages."""
    prompts = {
        f"{name}:{path}": {"instructions": own.instructions, "examples": list(map(_shown_fields, own.demos))}
        for name, state in (variant.all_steps if variant else {}).items()
        for path, own in state.predictors.items()
    }
    return {"module_prompts": prompts} if prompts else {}


def _stand_in(variant: Variant) -> Runnable:
    """The variant's program, with blanks for its checks and its output type, since those may be code."""
    definition, settings = variant.task, variant.settings
    spec = Task.from_definition(definition.but(output=None, reviewers=()), Path).spec(with_checks=False)
    if str(definition.output).endswith(":Outputs"):
        fields: Row = dict.fromkeys(spec.outputs, (Any, ...))
        spec = dataclasses.replace(spec, output_type=OutputType({}, pydantic.create_model("Outputs", **fields)))
    if settings.feedback == "checks":
        spec = dataclasses.replace(spec, checks=(Scorer("blank", lambda row, output: True),))
    program = method_named(variant.method)(spec, _no_model(), **{**vars(settings), **settings.offline})
    apply_prompts(variant, program, outdated=set())
    return program


def _no_model() -> Any:
    return dict.fromkeys((*STEPS, ESCALATE), connect(dspy.LM("none", engine=_NoEngine())))


class _NoEngine:
    def complete(self, request: object) -> None:
        raise AssertionError("showing a prompt calls no model")


def as_lines(prompts: dict[str, Any]) -> list[str]:
    settings = ", ".join(f"{name}={value}" for name, value in prompts["settings"].items())
    lines = [
        f"Task {prompts['task']}, " + (f"variant {prompts['variant']}" if prompts["variant"] else "untuned"),
        f"{prompts['method']}: {settings}",
    ]
    if "reviewers" in prompts:
        lines += ["", "== reviewers trained on the labels", *prompts["reviewers"]]
    for name, own in prompts.get("module_prompts", {}).items():
        lines += ["", f"== {name} (your predictor)", *(f"  {line}" for line in own["instructions"].splitlines())]
        for example in own["examples"]:
            lines += ["[example]", *(f"  {field}: {value}" for field, value in example.items())]
    for name, examples in prompts.get("module_examples", {}).items():
        lines += ["", f"== {name} (your module, under its own prompt, with these examples)"]
        for example in examples:
            shown = "\n".join(f"{field}: {value}" for field, value in example["fields"].items())
            lines += [f"[example]  ({effect(Example(**example))})", *(f"  {line}" for line in shown.splitlines())]
    for name, step in prompts["steps"].items():
        lines += ["", f"== {name}" + (f" ({step['model']})" if step["model"] else "")]
        if "unused" in step:
            lines += ["These settings never use this step. `export` has its messages."]
            continue
        if "nearest" in step:
            lines += [
                f"Each request shows the {step['nearest']} of its {len(step['examples'])} examples that are most like "
                "its input. These are the first. `export` has them all."
            ]
        notes = iter(step["examples"])
        for message in one_request(step):
            note = f"  ({effect(Example(fields={}, **next(notes)))})" if message["role"] == "assistant" else ""
            lines += [f"[{message['role']}]{note}", *(f"  {line}" for line in message["content"].splitlines())]
    return lines


def one_request(step: Row) -> list[Row]:
    """Return a described step's messages, with no more examples than one request shows."""
    messages: list[Row] = step["messages"]
    return [*messages[:-1][: 1 + 2 * step["nearest"]], messages[-1]] if "nearest" in step else messages


def effect(example: Example) -> str:
    if example.origin == "approval":
        return "approval of a right answer"
    if example.after is None:
        return f"from: {example.origin}"
    if example.before is None or example.control is None:
        return f"from: {example.origin}; scores {100 * example.after:.0f}"
    before, after, control = (f"{100 * value:.0f}" for value in (example.before, example.after, example.control))
    return (
        f"from: {example.origin}; raised the score from {before} to {after}, where a rewrite without it got {control}"
    )
