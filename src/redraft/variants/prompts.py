"""Each step's exact messages, with `{placeholders}`, and no model call."""

from typing import Any

from dspy.adapters.base import prompt_to_openai_messages

from redraft.programs.steps import ADAPTER, given_examples
from redraft.signatures import critique_signature, draft_signature, refine_signature
from redraft.tasks.schema import StepName
from redraft.tasks.task import Task
from redraft.variants.variant import Variant

_SIGNATURES: dict[StepName, Any] = {"draft": draft_signature, "critique": critique_signature, "refine": refine_signature}


def messages(task: Task, variant: Variant | None = None) -> dict[StepName, list[dict[str, Any]]]:
    """The task's untuned prompts, or the variant's. The refiner's are those of the first round."""
    assignment = task.assignment(with_checks=False)
    inputs = {
        "task_input": assignment.describe({name: f"{{{name}}}" for name in assignment.inputs}),
        "draft": "{draft}",
        "feedback": "{feedback}",
    }
    prompts = {}
    for step, make in _SIGNATURES.items():
        signature, demos = make(assignment), given_examples(assignment, step)
        if variant:
            signature = signature.with_instructions(variant.steps[step].instructions)
            demos = [example.as_demo() for example in variant.steps[step].examples]
        prompts[step] = prompt_to_openai_messages(ADAPTER.format(signature, demos, inputs))
    return prompts
