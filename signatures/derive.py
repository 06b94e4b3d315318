"""Deriving a step's signature from the task's.

A step is declared as a template. Its field `task_inputs` stands for all of the task's inputs, and its field
`task_outputs` for all of the task's outputs.
"""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

import dspy

from redraft.core.text import label
from redraft.core.value import Row
from redraft.tasks.spec import TaskSpec

Signature = type[dspy.Signature]
# The steps' own fields, and the keywords that `dspy.Predict` takes for itself.
TAKEN = {"draft", "feedback", "verdict", "scores", "hint", "evidence", "check_results", "known_fault", "cue", "edits"}
TAKEN |= {"earlier_drafts", "other_answers", "your_answer", "solution", "verdicts", "grade", "tool", "tool_input"}
TAKEN |= {"to_answer", "answers", "steps_so_far", "provenance", "lm", "config", "demos", "signature", "prediction"}


def derive(template: Signature, spec: TaskSpec, *instructions: str) -> Signature:
    """Return the template with the task's fields in place of `task_inputs` and `task_outputs`."""
    fields: Row = {}
    for name, field in template.fields.items():
        if name == "task_inputs":
            fields |= _inputs(spec, writes="task_outputs" in template.fields)
        elif name == "task_outputs":
            fields |= _outputs(spec)
        else:
            fields[name] = (field.annotation, copy.deepcopy(field))
    signature: Signature = dspy.make_signature(fields, lines(*instructions) or template.instructions, template.__name__)
    return signature


def requirements(spec: TaskSpec) -> str:
    """Return the brief, rubric and schema. Every step gets them, since a better-informed critic would fake a gain."""
    return lines(spec.brief, *(f"- {name}: {meaning}" for name, meaning in spec.rubric.items()), schema_line(spec))


def schema_line(spec: TaskSpec) -> str:
    return f"The answer is JSON with this schema: {spec.output_type.outline}" if spec.output_type else ""


def lines(*parts: str) -> str:
    return "\n".join(part.strip() for part in parts if part.strip())


def input_values(spec: TaskSpec, inputs: Mapping[str, Any]) -> Row:
    """Return the task's inputs under the names that a derived signature has for them."""
    return dict(zip(_names(spec, spec.inputs, "input"), spec.inputs_of(inputs).values(), strict=True))


def output_values(spec: TaskSpec, text: str) -> Row:
    """Return an output of the task under the names that a derived signature has for its fields."""
    if is_written_whole(spec):
        return dict.fromkeys(output_names(spec), text)
    return dict(zip(output_names(spec), spec.fields(text).values(), strict=True))


def output_names(spec: TaskSpec) -> list[str]:
    return _names(spec, spec.outputs, "output")


def is_written_whole(spec: TaskSpec) -> bool:
    """Whether a step writes the output as one text, and not as typed fields."""
    return not (spec.output_type and spec.output_type.model)


def _names(spec: TaskSpec, names: Iterable[str], kind: str) -> list[str]:
    """Return a valid field name for each column. A column whose name is reserved or no identifier is renamed."""
    taken = TAKEN | set(spec.inputs if kind == "output" else ())

    def usable(name: str) -> bool:
        return name.isidentifier() and name[0] != "_" and name not in taken and not hasattr(dspy.Signature, name)

    return [name if usable(name) else re.sub(r"\W", "_", f"{kind}{n}_{name}") for n, name in enumerate(names, 1)]


def _inputs(spec: TaskSpec, *, writes: bool) -> Row:
    fields = {}
    for name, field_name in zip(spec.inputs, _names(spec, spec.inputs, "input"), strict=True):
        annotation, field = _own(spec, name) or (Any, dspy.InputField(default=spec.defaults.get(name, ...)))
        field.json_schema_extra["label"] = f"Given {name}" if name in TAKEN else label(name)
        # A step that writes no output gets a conversation as data. As chat turns, it would imitate those replies.
        fields[field_name] = (list[Row] if annotation is dspy.History and not writes else annotation, field)
    return fields


def _outputs(spec: TaskSpec) -> Row:
    if is_written_whole(spec) or not spec.output_type:
        own = None if spec.output_type else _own(spec, spec.outputs[0])
        annotation, field = own or (str, dspy.OutputField())
        # A typed output needs no tags, because its JSON can be told from any remark around it.
        field.json_schema_extra["tagged"] = not spec.output_type
        return {output_names(spec)[0]: (annotation, field)}
    model, fields = spec.output_type.model, {}
    for name, field_name in zip(spec.outputs, output_names(spec), strict=True):
        annotation, field = _own(spec, name) or (Any if spec.has_output_fields else model, dspy.OutputField())
        # This tells the lean adapter that the schema in the instructions already describes the reply.
        field.json_schema_extra["json_key"] = name if spec.has_output_fields else ""
        fields[field_name] = (annotation, field)
    return fields


def _own(spec: TaskSpec, name: str) -> tuple[Any, Any] | None:
    """Return a copy of the user's own field, with its type, description and default."""
    field = spec.signature and spec.signature.fields.get(name)
    return (field.annotation, copy.deepcopy(field)) if field else None
