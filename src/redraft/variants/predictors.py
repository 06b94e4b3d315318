"""Storing and restoring the prompt of a predictor in a user's module, whichever optimizer wrote it."""

from contextlib import suppress
from typing import Any

import dspy
import pydantic
from pydantic_core import to_jsonable_python

from redraft.core.errors import InputError
from redraft.models.decoding import DECODING, decoding_in
from redraft.variants.variant import PredictorState


def predictor_state(predictor: dspy.Predict) -> PredictorState:
    """Return a predictor's prompt, without the examples that a compile chose and the columns that it does not show."""
    fields = predictor.signature.fields
    demos = [{n: _plain(fields[n].annotation, demo[n]) for n in fields if n in demo} for demo in own_demos(predictor)]
    return PredictorState(
        instructions=predictor.signature.instructions,
        descriptions={name: str(field.json_schema_extra.get("desc") or "") for name, field in fields.items()},
        demos=tuple(demos),
        criteria=to_jsonable_python(predictor.fields),
        config=decoding_in(predictor.config),
    )


def own_demos(predictor: dspy.Predict) -> list[Any]:
    return [demo for demo in predictor.demos if "provenance" not in demo]


def apply_predictors(states: dict[str, PredictorState], predictors: dict[str, dspy.Predict]) -> None:
    """Give each predictor its stored prompt. One that has that prompt already is left as it is."""
    for path, state in states.items():
        if (predictor := predictors.get(path)) is None or predictor.signature.fields.keys() != {*state.descriptions}:
            raise InputError(
                f"the variant has a predictor at `{path}` with the fields {', '.join(state.descriptions)}, "
                "which this module lacks. Use the module that was compiled, or compile again."
            )
        if predictor_state(predictor) == state.but(lm=None):
            continue
        signature = predictor.signature.with_instructions(state.instructions)
        for name, description in state.descriptions.items():
            signature = signature.with_updated_fields(name, desc=description)
        predictor.signature, predictor.fields = signature, dict(state.criteria)
        predictor.demos = [
            {name: _typed(signature.fields[name].annotation, demo[name]) for name in signature.fields if name in demo}
            for demo in state.demos
        ]
        others = {key: value for key, value in predictor.config.items() if key not in DECODING}
        predictor.config = others | decoding_in(state.config)


def _plain(annotation: Any, value: Any) -> Any:
    """Return a value as JSON data. DSPy shows each item of a list in a text field by its `str`."""
    is_passages = annotation is str and isinstance(value, list)
    return list(map(str, value)) if is_passages else to_jsonable_python(value, fallback=str)


def _typed(annotation: Any, value: Any) -> Any:
    """Return a stored object as its field's type, which an adapter may format in a way of its own."""
    with suppress(pydantic.ValidationError, pydantic.PydanticUserError):
        return pydantic.TypeAdapter(annotation).validate_python(value) if isinstance(value, dict | list) else value
    return value
