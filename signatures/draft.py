"""The drafter's signature, which takes the task's inputs and returns a first draft."""

import dspy

from redraft.signatures.derive import Signature, derive, requirements
from redraft.tasks.spec import TaskSpec


class Draft(dspy.Signature):
    task_inputs = dspy.InputField()
    hint: str = dspy.InputField(default="")
    task_outputs = dspy.OutputField()


def draft_signature(spec: TaskSpec) -> Signature:
    prompt = spec.prompts["draft"]
    return derive(Draft, spec, prompt.role, requirements(spec), prompt.instructions)
