"""The debater's signature, which takes every agent's answer and returns one agent's next answer."""

import dspy

from redraft.signatures.derive import Signature, derive, requirements
from redraft.tasks.spec import TaskSpec

GUIDANCE = "Others answered too, and any of you may be wrong. Weigh their answers, and reply with your best one only."


class Reconsider(dspy.Signature):
    task_inputs = dspy.InputField()
    other_answers: str = dspy.InputField()
    your_answer: str = dspy.InputField()
    task_outputs = dspy.OutputField()


def debate_signature(spec: TaskSpec) -> Signature:
    prompt = spec.prompts["draft"]
    return derive(Reconsider, spec, prompt.role, requirements(spec), prompt.instructions, GUIDANCE)
