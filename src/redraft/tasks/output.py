"""Typed outputs. An attempt is always text; for a typed task that text is JSON, and its faults are feedback."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import pydantic

from redraft.core.errors import InputError
from redraft.core.replies import json_in
from redraft.core.text import plain
from redraft.core.value import Row
from redraft.metrics.answers import normal_answer
from redraft.metrics.form import MOST_FAULTS, schema_faults
from redraft.tasks.conform import conformed


class InvalidOutputError(ValueError):
    """An output is not of the task's type. The message is feedback for the refiner."""


@dataclass(frozen=True)
class OutputType:
    """A JSON schema, with the pydantic model that it came from if there is one."""

    schema: dict[str, Any]
    model: type[pydantic.BaseModel] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        """Make the type from a pydantic model or a JSON schema."""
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

    @property
    def holds_outputs(self) -> bool:
        """Whether redraft made this model to hold a signature's output fields."""
        return bool(self.model and self.model.__module__.startswith("redraft."))

    @property
    def sole_field(self) -> str | None:
        """The name of a signature's only output, where redraft made this model just to hold it."""
        names = list(self.model.model_fields) if self.model and self.holds_outputs else []
        return names[0] if len(names) == 1 else None

    @property
    def outline(self) -> str:
        """The schema for a prompt, less the titles that pydantic makes of each name."""
        return json.dumps(_untitled(self.schema), ensure_ascii=False)

    def parse(self, text: str) -> Any:
        """Return the text as an instance of the model, or as plain data if there is only a schema."""
        return self.read(text)[1]

    def read(self, text: str) -> tuple[Any, Any]:
        """Return the text's JSON data and the validated value. Raises `InvalidOutputError`."""
        readings, fault = [], None
        try:
            readings.append(json_in(text, self.schema))
        except ValueError as error:
            fault = InvalidOutputError(f"Not valid JSON: {error}.")
        # Text may quote some JSON, and still be the output itself.
        record = readings[0] if readings and isinstance(readings[0], dict) else None
        if self._may_be_bare and (record is None or (self.is_text and self.sole_field not in record)):
            readings += self._bare_values(text)
        for reading in readings:
            try:
                return self._validated(reading)
            except InvalidOutputError as error:
                fault = error if fault is None or self._may_be_bare else fault
        raise fault or InvalidOutputError("Not valid JSON.")

    def value_of(self, parsed: Any) -> Any:
        """Return what a metric is given: the value of a sole output field, or else the parsed output."""
        return getattr(parsed, self.sole_field) if self.sole_field else parsed

    def fields_of(self, parsed: Any) -> Row:
        return dict(parsed) if isinstance(parsed, pydantic.BaseModel | dict) else {}

    def tidy(self, reply: str) -> str:
        """Return the reply's JSON on one line, or the reply itself if it holds none."""
        with suppress(InvalidOutputError):
            return json.dumps(self.read(reply)[0], ensure_ascii=False)
        with suppress(ValueError):
            return json.dumps(json_in(reply, self.schema), ensure_ascii=False)
        return reply

    def written(self, label: Any) -> str | None:
        """A label as an output of this type, or `None` if it is none. It may be JSON text, plain data or a model."""
        try:
            data = self.read(label)[0] if isinstance(label, str) else self._validated(self.by_alias(plain(label)))[0]
        except InvalidOutputError:
            return None
        return json.dumps(data, ensure_ascii=False)

    def by_alias(self, data: Any) -> Any:
        """Rename the keys from the fields' names to their aliases, which the schema uses."""
        if self.model is None or not isinstance(data, dict):
            return data
        aliases = {name: field.validation_alias for name, field in self.model.model_fields.items()}
        return {alias if isinstance(alias := aliases.get(key), str) else key: part for key, part in data.items()}

    @property
    def _may_be_bare(self) -> bool:
        """Whether the output is one value or a list of choices, which a model may write with no JSON around it."""
        is_choice = any(isinstance(choice, str) for choice in self.schema.get("enum", ()))
        return bool(self.sole_field) or self.schema.get("type") == "string" or is_choice or self._is_list_of_choices

    @property
    def _is_list_of_choices(self) -> bool:
        items = self.schema.get("items")
        return isinstance(items, dict) and "enum" in items

    @property
    def is_text(self) -> bool:
        """Whether the output is a signature's sole text field, typed only for constraints such as a length."""
        return bool(self.model and self.sole_field and self.model.model_fields[self.sole_field].annotation is str)

    def _bare_values(self, text: str) -> list[Any]:
        """Return the text as it stands, and without a label, quotes or a full stop. Broken JSON is no bare value."""
        text = text.strip()
        if not text or text.startswith('{"' if self.is_text else ("{", "[", "```")):
            return []
        if self._is_list_of_choices:
            return [[normal_answer(item) for item in text.split(",")]]
        name, colon, rest = text.partition(":")
        named = colon and normal_answer(name).replace(" ", "_") == (self.sole_field or "").casefold()
        text = rest.strip() if named else text
        return [text] if self.is_text else [text, normal_answer(text)]

    def _validated(self, data: Any) -> tuple[Any, Any]:
        if (name := self.sole_field) and not (isinstance(data, dict) and name in data):
            try:
                return self._validated({name: data})
            except InvalidOutputError:
                if not isinstance(data, dict):
                    raise
        try:
            return data, self._checked(data)
        except InvalidOutputError:
            data = plain(conformed(data, self.schema))
            return data, self._checked(data)

    def _checked(self, data: Any) -> Any:
        if self.model is None:
            if faults := schema_faults(data, self.schema):
                raise InvalidOutputError("\n".join(faults))
            return data
        try:
            return self.model.model_validate_json(json.dumps(data))
        except pydantic.ValidationError as error:
            faults = [
                f"{'.'.join(map(str, fault['loc'])) or 'The JSON'}: {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()[:MOST_FAULTS]
            ]
            raise InvalidOutputError("\n".join(faults)) from None


def _untitled(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _untitled(part) for key, part in schema.items() if not (key == "title" and isinstance(part, str))}
    return [_untitled(part) for part in schema] if isinstance(schema, list) else schema
