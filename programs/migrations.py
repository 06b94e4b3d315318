"""The stored formats of a program, and how older ones are converted to the current one.

Variants and the states that DSPy saves both come through here when a program is built from them. What is stored is
never changed, because a variant's id is a hash of its content.

- Format 1: an example holds all of its inputs in one text, its output as one text, and its critique as one object.
- Format 2: an example has the fields of its step's signature. Those of `cove` may still hold a critique object.

Results, pending compiles and pending traces hold attempts. Those from before attempts had findings are converted
when they are read.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, Final

from pydantic_core import to_jsonable_python

from redraft.core.critique import Critique
from redraft.core.finding import LIKELIHOOD, RATING, TYPE, Finding
from redraft.core.text import label
from redraft.core.value import Row
from redraft.programs.steps.critics import Critic
from redraft.programs.steps.step import Role
from redraft.signatures.derive import output_values

FORMAT: Final = 2
# The key of the format among the settings that DSPy saves. Format 1 had none.
FORMAT_KEY = "prompt_format"


def saved_format(saved_settings: Mapping[str, Any]) -> int:
    """Return the format of a state that DSPy saved."""
    return int(saved_settings.get(FORMAT_KEY, 1))


def current_demo(stored_format: int, step: Role, demo: Mapping[str, Any]) -> Row:
    """Convert a stored example of `step` to the fields that the step has today."""
    fields = dict(demo)
    if isinstance(step, Critic) and isinstance(stored := fields.get("critique"), dict) and "verdict" in stored:
        fields |= step.fields_for(Critique.model_validate(fields.pop("critique")))
    if stored_format == 1 and "task_input" in fields:
        if isinstance(fields.get("evidence"), dict):
            fields["provenance"] = fields.pop("evidence")
        inputs = _split_inputs(fields.pop("task_input"), step.spec.inputs)
        if "output" in fields:
            fields |= output_values(step.spec, fields.pop("output"))
        fields = to_jsonable_python(step.demo(inputs) | fields)
    return fields


def parse_with_attempts(text: str | bytes) -> Any:
    """Parse stored JSON, and convert the attempts of every trajectory in it."""

    def convert(stored: Row) -> Row:
        match stored:
            # A user's row may have columns with some of these names, and must be left as it is.
            case {"attempts": [{"text": str(), "parent": _}, *_], "pick": int(), "stop_reason": str()}:
                stored["attempts"] = [_current_attempt(attempt) for attempt in stored["attempts"]]
        return stored

    return json.loads(text, object_hook=convert)


def _current_attempt(stored: Row) -> Row:
    if "findings" in stored or not stored.keys() & {"score", "critique", "rating", "confidence"}:
        return stored
    findings, note = [], stored.get("note", "")
    if score := stored.get("score"):
        said = {"value": score["value"], "message": score.get("feedback", ""), "parts": score.get("parts", {})}
        findings.append(Finding(source=TYPE if stored.get("invalid") else "checks", weight=1, **said))
    if critique := stored.get("critique"):
        finding = Critique.model_validate(critique).finding
        findings.append(finding.but(source="known values") if note == "against the known values" else finding)
    if stored.get("rating") is not None:
        steps = {f"step {number}": value for number, value in enumerate(stored.get("step_scores", ()), 1)}
        findings.append(Finding(source=RATING, value=stored["rating"], parts=steps))
    if stored.get("confidence") is not None:
        findings.append(Finding(source=LIKELIHOOD, value=stored["confidence"]))
    return {"text": stored["text"], "parent": stored.get("parent"), "findings": findings, "note": note}


def _split_inputs(text: str, names: tuple[str, ...]) -> Row:
    """Split lines of the form "Name: value" into inputs. Any other text becomes the first input."""
    labelled = re.fullmatch("\n".join(f"{re.escape(label(name))}: ?(.*?)" for name in names), text, re.DOTALL)
    values = labelled.groups() if labelled else (text, *[""] * (len(names) - 1))
    return dict(zip(names, values, strict=True))
