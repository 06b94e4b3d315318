"""The signatures that ask a model to rate a text, step by step or with one number."""

import dspy

from redraft.signatures.derive import Signature, derive, requirements
from redraft.tasks.spec import TaskSpec


class CheckSteps(dspy.Signature):
    task_inputs = dspy.InputField()
    solution: str = dspy.InputField()
    verdicts: str = dspy.OutputField(desc='Reply in JSON, such as: {"step_1": "yes", "step_2": "no", "answer": "no"}')


class Grade(dspy.Signature):
    task_inputs = dspy.InputField()
    draft: str = dspy.InputField()
    grade: int = dspy.OutputField(desc="a whole number from -100 (worthless) to 100 (flawless)")


def check_steps_signature(spec: TaskSpec) -> Signature:
    guidance = "Say for each numbered step whether it is correct, and then whether the whole answer is."
    return derive(CheckSteps, spec, f"You check a solution written for this task: {requirements(spec)}", guidance)


def grade_signature(spec: TaskSpec) -> Signature:
    brief = f"You grade a draft written for this task: {requirements(spec)}"
    return derive(Grade, spec, brief, "Be strict: every flaw costs.")
