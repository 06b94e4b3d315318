"""Each step's exact messages, with `{placeholders}`, and no model call."""

from typing import Any

from dspy.adapters.base import prompt_to_openai_messages

from redraft.programs.settings import Settings
from redraft.programs.steps import ADAPTER, given_examples
from redraft.signatures import critique_signature, draft_signature, refine_signature
from redraft.tasks.schema import StepName
from redraft.tasks.task import Task
from redraft.variants.state import example_of
from redraft.variants.variant import Variant

_SIGNATURES: dict[StepName, Any] = {
    "draft": draft_signature,
    "critique": critique_signature,
    "refine": refine_signature,
}


def describe(task: Task, variant: Variant | None = None) -> dict[str, Any]:
    """The task's untuned prompts, or the variant's. The refiner's are those of the first round."""
    assignment = task.assignment(with_checks=False)
    inputs = {
        "task_input": assignment.describe({name: f"{{{name}}}" for name in assignment.inputs}),
        "draft": "{draft}",
        "feedback": "{feedback}",
    }
    steps = {}
    for step, make in _SIGNATURES.items():
        signature, model = make(assignment), assignment.prompts[step].model
        examples = [example_of(demo) for demo in given_examples(assignment, step)]
        if variant:
            state = variant.steps[step]
            signature, model, examples = (
                signature.with_instructions(state.instructions),
                state.model,
                list(state.examples),
            )
        steps[step] = {
            "model": model,
            "messages": prompt_to_openai_messages(ADAPTER.format(signature, [e.as_demo() for e in examples], inputs)),
            "examples": [example.model_dump(exclude={"fields"}) for example in examples],
        }
    settings = variant.settings if variant else Settings(feedback=task.feedback)
    return {
        "task": task.name,
        "variant": variant.id if variant else None,
        "settings": {**settings.model_dump(), "reply_tokens": assignment.reply_tokens},
        "steps": steps,
    }
