"""Prompt format 1. Variants that were tuned under it go on sending the same requests, so their journals answer.

All inputs are one text, the output is one text, and the critic replies in prose.
"""

from collections.abc import Mapping
from typing import Any

import dspy

from redraft.core.critique import APPROVAL, TOP_MARK, Critique
from redraft.core.value import Row
from redraft.tasks.spec import TaskSpec

FORMAT = 1
INPUT, OUTPUT = "task_input", "output"


def input_fields() -> Row:
    field = dspy.InputField()
    field.json_schema_extra["label"] = ""
    return {INPUT: (str, field)}


def input_values(spec: TaskSpec, inputs: Mapping[str, Any]) -> Row:
    return {INPUT: spec.describe(inputs)}


def trimmed(step: str, values: Row) -> Row:
    """Two steps dropped the white space after the last input."""
    trims = INPUT in values and (step == "draft" or (step == "critique" and values.get("evidence")))
    return {**values, INPUT: values[INPUT].strip()} if trims else values


def in_prose(review: type[dspy.Signature], spec: TaskSpec) -> type[dspy.Signature]:
    """The critic's signature, with one reply in place of the typed verdict."""
    reply = f"If nothing is wrong, reply only: {APPROVAL}"
    if spec.rubric:
        marks = "\n".join(f"{criterion}: N/{TOP_MARK}" for criterion in spec.rubric)
        reply = f"If nothing is wrong, write: {APPROVAL}\nEnd with a mark for each angle:\n{marks}"
    for name in list(review.output_fields):
        review = review.delete(name)
    signature: type[dspy.Signature] = review.append("critique", dspy.OutputField(desc=reply), Critique)
    return signature


def current_demo(demo: Any) -> Row:
    """DSPy's saved demos kept their provenance under the name that a step's field now has."""
    fields = dict(demo)
    if isinstance(fields.get("evidence"), dict):
        fields["provenance"] = fields.pop("evidence")
    return fields
