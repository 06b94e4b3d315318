"""The critic's signature, which takes a draft and returns a verdict with feedback."""

from typing import Any, Literal

import dspy
import pydantic

from redraft.core.critique import TOP_MARK
from redraft.signatures.derive import Signature, derive, requirements
from redraft.tasks.spec import TaskSpec

GUIDANCE = "Say briefly what is wrong with the draft and how to fix it."


class Review(dspy.Signature):
    # The draft comes first: a small critic finds more of what is missing when the inputs are read last.
    draft: str = dspy.InputField()
    task_inputs = dspy.InputField()
    check_results: str = dspy.InputField(default="")
    evidence: str = dspy.InputField(default="")
    cue: str = dspy.InputField(default="")
    known_fault: str = dspy.InputField(default="")
    # The fields describe the reply's format, so that an optimizer that rewrites the instructions can't remove it.
    verdict: Literal["approve", "revise"] = dspy.OutputField(desc='"approve" if nothing is wrong, else "revise"')
    feedback: str = dspy.OutputField(default="", desc="where the fault is and what would be right; empty if none")


def review_brief(spec: TaskSpec) -> str:
    return f"You review a draft written for this task: {requirements(spec)}"


def critique_signature(spec: TaskSpec, guidance: str = "") -> Signature:
    """Return the critic's signature for a task. `guidance` replaces the task's own critique instructions."""
    prompt = spec.prompts["critique"]
    signature = derive(Review, spec, prompt.role, review_brief(spec), guidance or prompt.instructions or GUIDANCE)
    if spec.rubric:
        scale: Any = Literal[tuple(range(1, TOP_MARK + 1))]
        marks: dict[str, Any] = {f"c{n}": (scale, pydantic.Field(alias=name)) for n, name in enumerate(spec.rubric)}
        scores = dspy.OutputField(desc=f"from 1 to {TOP_MARK}, for each of: {', '.join(spec.rubric)}")
        signature = signature.append("scores", scores, pydantic.create_model("Scores", **marks))
    # This tells the lean adapter to read the reply as a critique, in whatever form it comes.
    return signature.with_updated_fields(next(iter(signature.output_fields)), rubric=list(spec.rubric))  # type: ignore[no-any-return]
