"""A draft and its feedback, to a better draft."""

import dspy

from redraft.signatures.draft import lines, requirements
from redraft.tasks.assignment import Assignment

GUIDANCE = "Revise the draft to follow the feedback. Reply with the revised text only."


class Refine(dspy.Signature):
    task_input: str = dspy.InputField()
    history: str = dspy.InputField(default="", desc="earlier drafts with their feedback, the oldest first")
    draft: str = dspy.InputField()
    feedback: str = dspy.InputField(default="")
    output: str = dspy.OutputField()


def refine_signature(assignment: Assignment) -> type[Refine]:
    """The refiner writes what the drafter writes, so it keeps the drafter's role and rules."""
    draft, refine = assignment.prompts["draft"], assignment.prompts["refine"]
    signature: type[Refine] = Refine.with_instructions(
        lines(refine.role or draft.role, requirements(assignment), draft.instructions, refine.instructions or GUIDANCE)
    )
    return signature
