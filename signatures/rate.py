"""A text to the model's own opinion of it: step by step, or as one number."""

import dspy

from redraft.signatures.draft import lines, requirements
from redraft.tasks.assignment import Assignment


class CheckSteps(dspy.Signature):
    task_input: str = dspy.InputField()
    solution: str = dspy.InputField()
    verdicts: str = dspy.OutputField(desc='Reply in JSON, such as: {"step_1": "yes", "step_2": "no", "answer": "no"}')


class Grade(dspy.Signature):
    task_input: str = dspy.InputField()
    draft: str = dspy.InputField()
    grade: int = dspy.OutputField(desc="a whole number from -100 (worthless) to 100 (flawless)")


def check_steps_signature(assignment: Assignment) -> type[CheckSteps]:
    signature: type[CheckSteps] = CheckSteps.with_instructions(
        lines(
            f"You check a solution written for this task: {requirements(assignment)}",
            "Say for each numbered step whether it is correct, and then whether the whole answer is.",
        )
    )
    return signature


def grade_signature(assignment: Assignment) -> type[Grade]:
    signature: type[Grade] = Grade.with_instructions(
        lines(f"You grade a draft written for this task: {requirements(assignment)}", "Be strict: every flaw costs.")
    )
    return signature
