"""Typed outputs. An attempt is always text; for a typed task that text is JSON, and its faults are feedback."""

import json
from dataclasses import dataclass
from typing import Any, Self

import pydantic

from redraft.core.errors import InputError
from redraft.core.text import fenced
from redraft.metrics.form import MOST_FAULTS, json_in, schema_faults


class InvalidOutputError(ValueError):
    """Its message is for the refiner."""


@dataclass(frozen=True)
class OutputType:
    schema: dict[str, Any]
    model: type[pydantic.BaseModel] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a pydantic model or a JSON schema."""
        from jsonschema import SchemaError

        try:
            if isinstance(given, dict):
                schema_faults(None, given)
                return cls(given)
            if isinstance(given, type) and issubclass(given, pydantic.BaseModel):
                return cls(given.model_json_schema(), given)
        except (SchemaError, pydantic.PydanticUserError) as error:
            raise InputError(f"the output type has no valid JSON schema: {error.message}") from None
        raise InputError(f"output must be a pydantic model (file.py:Model) or a JSON schema, and is {given!r}.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def parse(self, text: str) -> Any:
        try:
            value = json_in(text)
        except ValueError as error:
            raise InvalidOutputError(f"Not valid JSON: {error}.") from None
        if self.model is None:
            if faults := schema_faults(value, self.schema):
                raise InvalidOutputError("\n".join(faults))
            return value
        try:
            return self.model.model_validate_json(json.dumps(value))
        except pydantic.ValidationError as error:
            faults = [
                f"{'.'.join(map(str, fault['loc'])) or 'The JSON'}: {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()[:MOST_FAULTS]
            ]
            raise InvalidOutputError("\n".join(faults)) from None

    @staticmethod
    def tidy(reply: str) -> str:
        """The JSON alone and on one line, where the reply holds any."""
        text = (fenced(reply, ("json",)) or [reply])[0].strip()
        starts = [text.find(mark) for mark in "{[" if mark in text]
        try:
            return json.dumps(json.JSONDecoder().raw_decode(text, min(starts, default=0))[0], ensure_ascii=False)
        except (ValueError, RecursionError):
            return reply

    @property
    def outline(self) -> str:
        """The schema for a prompt, less the titles that pydantic makes of each name."""
        return json.dumps(_untitled(self.schema), ensure_ascii=False)


def _untitled(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _untitled(part) for key, part in schema.items() if not (key == "title" and isinstance(part, str))}
    return [_untitled(part) for part in schema] if isinstance(schema, list) else schema
