"""The signature of the critic's second job: saying which of two answers is right."""

import dspy

from redraft.signatures.derive import Signature, derive, requirements
from redraft.tasks.spec import TaskSpec

CHOICE = "A: {}\nB: {}\nWhich is right, A or B?"


class Compare(dspy.Signature):
    task_inputs = dspy.InputField()
    cue: str = dspy.InputField()
    verdict: str = dspy.OutputField()


def compare_signature(spec: TaskSpec) -> Signature:
    """Return the signature for a task. Its `cue` is `CHOICE`, filled in with the two answers."""
    brief = f"Two answers were written for this task: {requirements(spec)}"
    signature = derive(Compare, spec, brief, "Say which answer is right. Reply with A or B alone.")
    # This tells the lean adapter that a reply is complete after its first word, even if the model went on.
    return signature.with_updated_fields("verdict", first_word=True)  # type: ignore[no-any-return]
