"""The refiner's signatures, which take a draft with its feedback and return a rewrite or a list of edits."""

import dspy
import pydantic

from redraft.signatures.derive import Signature, derive, requirements
from redraft.tasks.spec import TaskSpec

GUIDANCE = "Revise the draft to follow the feedback. If the feedback is wrong, keep the draft."
EDIT_GUIDANCE = "Edit the draft to follow the feedback. Give only the passages that change."


class Refine(dspy.Signature):
    task_inputs = dspy.InputField()
    earlier_drafts: str = dspy.InputField(default="", desc="each with its feedback, the oldest first")
    draft: str = dspy.InputField()
    feedback: str = dspy.InputField(default="")
    task_outputs = dspy.OutputField()


class Replacement(pydantic.BaseModel):
    old: str
    new: str


class Edit(dspy.Signature):
    task_inputs = dspy.InputField()
    draft: str = dspy.InputField()
    feedback: str = dspy.InputField(default="")
    edits: list[Replacement] = dspy.OutputField(
        desc='a list of {"old": a short passage copied exactly from the draft, "new": what replaces it}'
    )


def refine_signature(spec: TaskSpec, template: Signature = Refine) -> Signature:
    """Return the refiner's signature. It writes the task's output, so it has the drafter's role and instructions."""
    draft, refine = spec.prompts["draft"], spec.prompts["refine"]
    guidance = EDIT_GUIDANCE if template is Edit else refine.instructions or GUIDANCE
    return derive(template, spec, refine.role or draft.role, requirements(spec), draft.instructions, guidance)
