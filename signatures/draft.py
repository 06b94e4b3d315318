"""Inputs to a first draft."""

import dspy

from redraft.tasks.assignment import Assignment


class Draft(dspy.Signature):
    task_input: str = dspy.InputField()
    output: str = dspy.OutputField()


def draft_signature(assignment: Assignment) -> type[Draft]:
    prompt = assignment.prompts["draft"]
    signature: type[Draft] = Draft.with_instructions(lines(prompt.role, requirements(assignment), prompt.instructions))
    return signature


def requirements(assignment: Assignment) -> str:
    """Every step is told all of them. A critic that knew more than the drafter would fake a gain."""
    angles = [f"- {angle}: {meaning}" for angle, meaning in assignment.rubric.items()]
    shape = [f"The answer is JSON with this schema: {assignment.output_type.outline}"] if assignment.output_type else []
    return lines(assignment.brief, *angles, *shape)


def lines(*parts: str) -> str:
    return "\n".join(part.strip() for part in parts if part.strip())
