"""A draft to a critique."""

import dspy

from redraft.core.critique import APPROVAL, TOP_MARK, Critique
from redraft.signatures.draft import lines, requirements
from redraft.tasks.assignment import Assignment

GUIDANCE = "Say briefly what is wrong with the draft and how to fix it."
REPLY = f"If nothing is wrong, reply only: {APPROVAL}"


class Review(dspy.Signature):
    # The draft comes first: a small critic finds more of what is missing when the inputs are read last.
    draft: str = dspy.InputField()
    task_input: str = dspy.InputField()
    critique: Critique = dspy.OutputField(desc=REPLY)


def critique_signature(assignment: Assignment, guidance: str = "") -> type[Review]:
    """`guidance` takes the place of the task's own critique instructions."""
    prompt = assignment.prompts["critique"]
    brief = f"You review a draft written for this task: {requirements(assignment)}"
    signature: type[Review] = Review.with_instructions(
        lines(prompt.role, brief, guidance or prompt.instructions or GUIDANCE)
    )
    if assignment.rubric:
        # The reply's form belongs to the field, where an optimizer that rewrites instructions can't lose it.
        marks = lines(*(f"{angle}: N/{TOP_MARK}" for angle in assignment.rubric))
        reply = f"If nothing is wrong, write: {APPROVAL}\nEnd with a mark for each angle:\n{marks}"
        signature = signature.with_updated_fields("critique", desc=reply, angles=list(assignment.rubric))
    return signature
