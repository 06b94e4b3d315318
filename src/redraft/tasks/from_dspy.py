"""A task's arguments from a DSPy signature, or from a module."""

import copy
import inspect
import re
import warnings
from collections.abc import Callable
from typing import Any, get_origin

import dspy
import pydantic

from redraft.core.errors import InputError
from redraft.core.text import label
from redraft.core.value import Row
from redraft.tasks.code import describe_error

Signature = type[dspy.Signature]
# Marks an output that was taken from the last of a module's predictors, and that the module may not return.
GUESSED = "guessed"


def signature_of(source: Any) -> Signature:
    """A module's is what its `forward` takes and what its last predictor gives, less a chain of thought's reasoning."""
    if not isinstance(source, dspy.Module):
        return _declared(source)
    if isinstance(getattr(source, "signature", None), type):
        return source.signature  # type: ignore[no-any-return]
    stages = _stages(source)
    if not stages:
        raise InputError(
            "this module has no predictor to say what its task is. Use Task(name, brief, inputs, drafter=module)."
        )
    taken = {name: field for stage in reversed(stages) for name, field in stage.input_fields.items()}
    fields = {}
    forward = getattr(type(source), "forward", None) or type(source).aforward
    for name, parameter in list(inspect.signature(forward).parameters.items())[1:]:
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            default = {} if parameter.default is parameter.empty else {"default": parameter.default}
            known = taken.get(name)
            fields[name] = (known.annotation if known else Any, dspy.InputField(desc=known and _note(known), **default))
    fields = fields or {name: (field.annotation, field) for name, field in stages[0].input_fields.items()}
    for name, field in copy.deepcopy(stages[-1].output_fields).items():
        if len(stages) > 1:
            field.json_schema_extra[GUESSED] = True
        fields.setdefault(name, (field.annotation, field))
    is_plain = type(source) is dspy.ChainOfThought
    name = _name(stages[-1]) if is_plain else type(source).__name__
    # DSPy's default instructions list a stage's own inputs, which the other steps are never shown.
    has_own = len(stages) == 1 or stages[-1].instructions != stages[-1].with_instructions(None).instructions
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of a name such as `schema`, which works.
        signature: Signature = dspy.make_signature(fields, stages[-1].instructions if has_own else None, name)
    return signature


def task_arguments(signature: Signature) -> Row:
    inputs, outputs = signature.input_fields, signature.output_fields
    notes = {name: _note(field) for name, field in signature.fields.items()}
    return {
        "name": _name(signature),
        "brief": "\n".join([signature.instructions, *(f"{label(n)}: {note}" for n, note in notes.items() if note)]),
        "inputs": list(inputs),
        "lists": [name for name, field in inputs.items() if get_origin(field.annotation) is list],
        "output": _output_type(outputs),
    }


def drafter_in(source: Any) -> dspy.Module | None:
    return source if isinstance(source, dspy.Module) else None


def built_by(build: Callable[[], Any], name: str) -> dspy.Module:
    """Call the function that a task names as its `program`, and return its module."""
    try:
        module = build()
    except Exception as error:
        raise InputError(f"{name} raised {describe_error(error)}. It is called with no arguments.") from error
    if not isinstance(module, dspy.Module):
        raise InputError(f"{name} must return a dspy.Module, and returned {type(module).__name__}.")
    return module


def defaults_of(signature: Signature) -> Row:
    optional = {name: field for name, field in signature.input_fields.items() if not field.is_required()}
    return {name: field.get_default(call_default_factory=True) for name, field in optional.items()}


def _declared(source: Any) -> Signature:
    if isinstance(source, type) and issubclass(source, dspy.Signature):
        return source
    if not isinstance(source, str) or "->" not in source:
        raise InputError(
            f'{source!r} is no DSPy signature or module. Write "question -> answer", or use Task.load(name).'
        )
    try:
        signature: Signature = dspy.ensure_signature(source)
    except (ValueError, SyntaxError) as error:
        raise InputError(f"the signature {source!r} can't be read: {error}") from None
    return signature


def _stages(module: dspy.Module) -> list[Signature]:
    """The signatures of a module's parts, in the order that they were made."""
    if isinstance(module, dspy.ChainOfThought):
        thinking = module.predict.signature
        return [thinking.delete(next(iter(thinking.output_fields)))]
    stages: list[Signature] = []
    for value in vars(module).values():
        for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]:
            if isinstance(part, dspy.Module):
                own = getattr(part, "signature", None)
                stages += [own] if own else _stages(part)
    return stages


def _name(signature: Signature) -> str:
    """DSPy forgets a signature's name when it extends one, as a chain of thought does. Its fields still tell."""
    if signature.__name__ != "StringSignature":
        return str(signature.__name__)
    shape = (signature.instructions, list(signature.fields))
    named = (known for known in reversed(dspy.Signature.__subclasses__()) if known.__name__ != "StringSignature")
    same = next((known.__name__ for known in named if (known.instructions, list(known.fields)) == shape), None)
    return same or f"{'-'.join(signature.input_fields)}-to-{'-'.join(signature.output_fields)}"[:100]


def _output_type(outputs: Row) -> type[pydantic.BaseModel] | None:
    first, *others = (field.annotation for field in outputs.values())
    # Constraints such as `max_length` are in a field's metadata, and need a type to enforce them.
    if not others and first is str and not any(field.metadata for field in outputs.values()):
        return None
    if (
        not others
        and isinstance(first, type)
        and issubclass(first, pydantic.BaseModel)
        and not issubclass(first, dspy.Type)
    ):
        return first
    fields: Row = {
        name: (field.rebuild_annotation(), ... if field.is_required() else field.get_default(call_default_factory=True))
        for name, field in outputs.items()
    }
    return _outputs_model(fields)


def _outputs_model(fields: Row) -> type[pydantic.BaseModel]:
    return pydantic.create_model("Outputs", __base__=_Picklable, __module__=__name__, **fields)


class _Picklable(pydantic.BaseModel):
    # Pickle finds a class by its name, and one that was made for a signature has none to be found by.
    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (dict(self),)


def _unpickled(values: Row) -> pydantic.BaseModel:
    return _outputs_model(dict.fromkeys(values, (Any, ...)))(**values)


def _note(field: Any) -> str:
    note = str(field.json_schema_extra.get("desc") or "")
    return "" if re.fullmatch(r"\$\{.*\}", note) else note
