"""The signatures that verify a draft against a tool's output, or against answers to questions about its claims."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import dspy
from pydantic import BeforeValidator

from redraft.signatures.critique import review_brief
from redraft.signatures.derive import Signature, derive
from redraft.tasks.spec import TaskSpec

FROM_EVIDENCE = "Compare the draft with the evidence. Say briefly what the evidence shows to be wrong, and the fix."
# This comes last in the request. Without it, a small critic copies the code and makes up a run in which it passed.
FAILED_CODE_CUE = "In one or two sentences and without code: why does the draft fail, and what must change?"
PLAN = "Write short questions, one to a line, that test the draft's facts. Ask what, who, when or how many."
PLAN_AND_ANSWER = f"{PLAN} Put each one's true answer on the line after it."
# This comes last in the request. With the instructions alone, a small model copies the draft and asks nothing.
PLAN_CUE = "What would you ask to check the draft? List up to {most} questions, each ending in a question mark."
# When a tool's input is JSON, a model may give it as an object and not as a string.
ToolInput = Annotated[str, BeforeValidator(lambda given: given if isinstance(given, str) else json.dumps(given))]


class PlanQuestions(dspy.Signature):
    draft: str = dspy.InputField()
    task_inputs = dspy.InputField()
    cue: str = dspy.InputField(default="")
    known_fault: str = dspy.InputField(default="")
    to_answer: str = dspy.OutputField()


class Answer(dspy.Signature):
    """Answer each question in one short sentence."""

    task_inputs = dspy.InputField()
    to_answer: str = dspy.InputField()
    answers: str = dspy.OutputField()


class CrossCheck(dspy.Signature):
    """Compare the draft with the checked fact. If they agree, reply only: Consistent
    If not, say in one sentence what the draft has wrong."""

    draft: str = dspy.InputField()
    checked_fact: str = dspy.InputField()
    verdict: str = dspy.OutputField()


class ChooseTool(dspy.Signature):
    task_inputs = dspy.InputField()
    draft: str = dspy.InputField()
    evidence: str = dspy.InputField(default="")
    tool: str = dspy.OutputField(desc='its name, or "none" if the evidence is enough')
    input: ToolInput = dspy.OutputField(default="", desc="what to give the tool")


def plan_signature(spec: TaskSpec, *, joint: bool = False) -> Signature:
    """Return the signature that asks for questions about a draft. With `joint`, it asks for their answers too."""
    role = spec.prompts["critique"].role
    return derive(PlanQuestions, spec, role, review_brief(spec), PLAN_AND_ANSWER if joint else PLAN)


def tool_signature(spec: TaskSpec, tools: Mapping[str, str]) -> Signature:
    """Return the signature that chooses a tool. `tools` maps each tool's name to its description."""
    names: Any = Literal[(*tools, "none")]
    template = ChooseTool.with_updated_fields("tool", names)
    listed = (f"- {name}: {description}" for name, description in tools.items())
    return derive(template, spec, "Choose a tool whose output will show whether the draft is right.", *listed)
