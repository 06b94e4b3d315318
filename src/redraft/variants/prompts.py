"""Each step's exact messages, with `{placeholders}`. No model is called, and none of a variant's code runs."""

from pathlib import Path
from typing import Any

from dspy.adapters.base import prompt_to_openai_messages

from redraft.models.adapter import ADAPTER
from redraft.optimizers.record import Example
from redraft.programs.settings import LoopSettings
from redraft.programs.steps import given_examples
from redraft.signatures import critique_signature, debate, draft_signature, rate, refine_signature, verify
from redraft.tasks.assignment import Assignment
from redraft.tasks.schema import STEPS, StepName
from redraft.tasks.task import Task
from redraft.variants.state import example_of
from redraft.variants.variant import StepState, Variant

_SIGNATURES: dict[str, Any] = {
    "draft": draft_signature,
    "critique": critique_signature,
    "first-critique": critique_signature,
    "refine": refine_signature,
    "debate": debate.debate_signature,
    "score": rate.check_steps_signature,
    "grade": rate.grade_signature,
    "answer": lambda _: verify.Answer,
    "cross-check": lambda _: verify.CrossCheck,
    "choose-tool": lambda _: verify.tool_signature({}),
}


def describe(source: Task | Variant, placeholder: str = "{%s}") -> dict[str, Any]:
    """A task's untuned prompts, or a variant's. The refiner's are those of the first round."""
    variant = source if isinstance(source, Variant) else None
    # A variant's instructions hold the output's schema already.
    task = source if isinstance(source, Task) else Task.from_definition(source.task.but(output=None), Path)
    assignment, definition = task.assignment(with_checks=False), task.definition
    states = variant.steps if variant else {step: _untuned(assignment, step) for step in STEPS}
    method = variant.method if variant else "self-refine"
    signatures = _SIGNATURES | ({"critique": verify.plan_signature} if method == "cove" else {})
    task_input = assignment.describe({name: placeholder % name for name in assignment.inputs})
    steps = {}
    for name, state in states.items():
        if name == "draft" and (definition.draft.module or definition.draft.start):
            continue
        signature = signatures[name](assignment).with_instructions(state.instructions)
        inputs = {field: placeholder % field for field in signature.input_fields if field != "history"}
        inputs["task_input"] = task_input + (
            "\nEvidence: " + placeholder % "evidence" if (method, name) == ("critic", "critique") else ""
        )
        prompt = ADAPTER.format(signature, [example.as_demo() for example in state.examples], inputs)
        steps[name] = {
            "model": state.model or None,
            "messages": prompt_to_openai_messages(prompt),
            "examples": [example.model_dump(exclude={"fields"}) for example in state.examples],
        }
    settings = variant.settings if variant else LoopSettings(feedback=task.feedback, pick=definition.pick)
    return {
        "task": task.name,
        "variant": variant.id if variant else None,
        "method": method,
        "settings": {**settings.model_dump(mode="json"), "reply_tokens": assignment.reply_tokens},
        "steps": steps,
    }


def as_lines(prompts: dict[str, Any]) -> list[str]:
    settings = ", ".join(f"{name}={value}" for name, value in prompts["settings"].items())
    lines = [
        f"Task {prompts['task']}, " + (f"variant {prompts['variant']}" if prompts["variant"] else "untuned"),
        f"{prompts['method']}: {settings}",
    ]
    for name, step in prompts["steps"].items():
        lines += ["", f"== {name}" + (f" ({step['model']})" if step["model"] else "")]
        notes = iter(step["examples"])
        for message in step["messages"]:
            note = f"  ({effect(Example(fields={}, **next(notes)))})" if message["role"] == "assistant" else ""
            lines += [f"[{message['role']}]{note}", *(f"  {line}" for line in message["content"].splitlines())]
    return lines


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


def _untuned(assignment: Assignment, step: StepName) -> StepState:
    return StepState(
        model=assignment.prompts[step].model or "",
        instructions=_SIGNATURES[step](assignment).instructions,
        examples=tuple(map(example_of, given_examples(assignment, step))),
    )
