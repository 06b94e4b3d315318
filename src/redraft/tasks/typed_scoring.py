"""Prepares the row and the text that a built-in metric is given for a typed output, so that it compares values."""

import json
from contextlib import suppress
from typing import Any

from redraft.core.errors import InputError
from redraft.core.text import as_text, plain
from redraft.core.value import Row
from redraft.metrics import MODEL_CALLS
from redraft.metrics.answers import json_or_none
from redraft.metrics.fields import comparable
from redraft.tasks.conform import conformed, has_field
from redraft.tasks.list_cells import listed
from redraft.tasks.output import OutputType


def typed_arguments(metric: str, typed: OutputType, row: Row, options: Row, output: str) -> tuple[Row, str]:
    """Return the row and the output for the built-in `metric` with these `options`. The output must be valid."""
    if metric in ("json_schema", *MODEL_CALLS):
        return row, output
    label = options.get("label")
    data, parsed = typed.read(output)
    is_one_value = bool(typed.sole_field) or not isinstance(data, dict | list)
    if label and metric in ("field_match", "slot_f1"):
        _require_known_fields(typed, options)
        expected, given = _records(typed, _label_of(typed, row, label), data, parsed)
        return {**row, label: expected if metric == "field_match" else plain(expected)}, json.dumps(given)
    if label is None or label not in row:
        return row, _value_text(typed, parsed) if is_one_value else output
    if (written := typed.written(row[label])) and (is_one_value or metric == "exact_match"):
        wanted = typed.parse(written)
        return {**row, label: _value_text(typed, wanted)}, _value_text(typed, wanted if wanted == parsed else parsed)
    if is_one_value:
        return row, _value_text(typed, parsed)
    if not written and len(fields := typed.fields_of(parsed)) == 1:
        return row, _text(*fields.values())  # The label is the value of the user's model's only field.
    return row, output


def _label_of(typed: OutputType, row: Row, label: str) -> Any:
    """Return the label as data. A signature with several outputs has a column for each."""
    fields = typed.schema.get("properties", {})
    if typed.holds_outputs and not typed.sole_field and label in fields and row.keys() & fields.keys():
        return comparable({name: row[name] for name in fields if name in row})
    if label not in row:
        raise InputError(f"a row has no label. Add the column {label!r}, or name another with `label`.")
    if not typed.sole_field:
        return _data(row[label])
    written = typed.written(row[label])
    return json.loads(written) if written else {typed.sole_field: _data(row[label])}


def _data(label: Any) -> Any:
    data = json_or_none(label) if isinstance(label, str) else None
    return data if isinstance(data, dict | list) else comparable(label)


def _records(typed: OutputType, label: Any, data: Any, parsed: Any) -> tuple[Any, Any]:
    """Return the label and the output, both as the type parses them."""
    expected, given = typed.by_alias(label), comparable(parsed)
    if not isinstance(expected, dict) or not isinstance(given, dict):
        if typed.model and (written := typed.written(label)):
            expected = comparable(typed.parse(written))
        expected = conformed(expected, typed.schema)
    else:
        fixed = conformed(expected, typed.schema)
        expected = {name: _parsed_field(typed, data, name, fixed[name]) for name in expected}
        # A default that the label does not mention is no claim of the output's.
        fields = typed.model.model_fields if typed.model else {}
        defaults = typed.by_alias({name: comparable(field.default) for name, field in fields.items()})
        given = {k: v for k, v in given.items() if k in expected or (k in data and v != defaults.get(k))}
    inner = typed.sole_field
    if inner and isinstance(expected.get(inner), dict) and isinstance(given.get(inner), dict):
        return expected[inner], given[inner]
    return (expected, given) if isinstance(given, dict | list | tuple) else ([expected], [given])


def _require_known_fields(typed: OutputType, options: Row) -> None:
    for option in ("tolerance", "weights", "ordered"):
        for path in () if options.get(option) is True else options.get(option) or ():
            if not (has_field(typed.schema, path) or has_field(typed.schema, f"{typed.sole_field}.{path}")):
                raise InputError(f"field_match: {option} names {path!r}, which is no field of the output type.")


def _parsed_field(typed: OutputType, data: Row, name: str, value: Any) -> Any:
    """A label may hold only some of the fields, so each is parsed among the output's. A CSV cell is text."""
    is_cell = isinstance(value, str) and value.strip()
    if is_cell and isinstance(data.get(name), list):
        value = listed(f"the label's {name!r}", value)
    for reading in [value, _data(value)] if is_cell else [value]:
        with suppress(ValueError, KeyError):
            if typed.model:
                return comparable(typed.model.model_validate_json(json.dumps({**data, name: reading}), by_name=True))[
                    name
                ]
    return value


def _value_text(typed: OutputType, parsed: Any) -> str:
    return _text(typed.value_of(parsed))


def _text(value: Any) -> str:
    value = plain(value)
    return json.dumps(value, ensure_ascii=False, sort_keys=True) if isinstance(value, dict) else as_text(value)
