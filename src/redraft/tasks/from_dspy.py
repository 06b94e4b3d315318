"""A task's arguments from a DSPy signature, or from a module that has one."""

import re
from typing import Any, get_origin

import dspy
import pydantic

from redraft.core.errors import InputError
from redraft.core.text import label


def task_arguments(source: Any) -> dict[str, Any]:
    module = source if isinstance(source, dspy.Module) else None
    if module and len(module.predictors()) != 1:
        raise InputError(
            "only a module with one predictor says what the task is. Use Task(name, brief, inputs, drafter=module)."
        )
    signature = module.predictors()[0].signature if module else dspy.ensure_signature(source)
    outputs = dict(signature.output_fields)
    if module and any(module.named_sub_modules(dspy.ChainOfThought)):
        del outputs[next(iter(outputs))]  # Its thinking, and no part of the answer.
    notes = {name: _note(field) for name, field in {**signature.input_fields, **outputs}.items()}
    return {
        "name": signature.__name__,
        "brief": "\n".join([signature.instructions, *(f"{label(n)}: {note}" for n, note in notes.items() if note)]),
        "inputs": list(signature.input_fields),
        "lists": [name for name, field in signature.input_fields.items() if get_origin(field.annotation) is list],
        "output": _output_type(outputs),
        "drafter": module,
    }


def _output_type(outputs: dict[str, Any]) -> type[pydantic.BaseModel] | None:
    first, *others = (field.annotation for field in outputs.values())
    if not others and first is str:
        return None
    if not others and isinstance(first, type) and issubclass(first, pydantic.BaseModel):
        return first
    fields: dict[str, Any] = {name: (field.rebuild_annotation(), ...) for name, field in outputs.items()}
    return pydantic.create_model("Outputs", **fields)


def _note(field: Any) -> str:
    note = str(field.json_schema_extra.get("desc", ""))
    return "" if re.fullmatch(r"\$\{.*\}", note) else note
