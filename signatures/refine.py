"""Earlier attempts and their feedback, to a better attempt."""

import dspy

from redraft.signatures.draft import lines, requirements
from redraft.tasks.assignment import Assignment


class Refine(dspy.Signature):
    task_input: str = dspy.InputField()
    history: list[list[str]] = dspy.InputField(desc="[attempt, feedback] pairs, the oldest first")
    output: str = dspy.OutputField()


def refine_signature(assignment: Assignment) -> type[Refine]:
    """The refiner is the drafter, further into the conversation, so it keeps the drafter's role and rules."""
    draft, refine = assignment.prompts["draft"], assignment.prompts["refine"]
    signature: type[Refine] = Refine.with_instructions(
        lines(refine.role or draft.role, requirements(assignment), draft.instructions, refine.instructions)
    )
    return signature
