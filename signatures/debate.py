"""An agent's answer and the others', to its next answer."""

import dspy

from redraft.signatures.draft import lines, requirements
from redraft.tasks.assignment import Assignment

GUIDANCE = "Others answered too, and any of you may be wrong. Weigh their answers, and reply with your best one only."


class Reconsider(dspy.Signature):
    task_input: str = dspy.InputField()
    other_answers: str = dspy.InputField()
    your_answer: str = dspy.InputField()
    output: str = dspy.OutputField()


def debate_signature(assignment: Assignment) -> type[Reconsider]:
    prompt = assignment.prompts["draft"]
    signature: type[Reconsider] = Reconsider.with_instructions(
        lines(prompt.role, requirements(assignment), prompt.instructions, GUIDANCE)
    )
    return signature
