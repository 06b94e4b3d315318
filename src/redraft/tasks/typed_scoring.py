"""The row and the text that a built-in metric is given for a typed output, so that it compares parsed values."""

import json
from contextlib import suppress
from typing import Any

from redraft.core.text import as_text, plain
from redraft.core.value import Row
from redraft.metrics import MODEL_CALLS
from redraft.metrics.form import json_in
from redraft.tasks.output import InvalidOutputError, OutputType

BY_FIELD = ("field_match", "slot_f1")


def typed_arguments(metric: str, typed: OutputType, row: Row, label: str | None, output: str) -> tuple[Row, str]:
    """`output` is valid. `label` is the column that the metric reads, if it reads one."""
    if metric in ("json_schema", *MODEL_CALLS):
        return row, output
    data, parsed = typed.read(output)
    is_one_value = bool(typed.sole_field) or not isinstance(data, dict | list)
    if label is None or label not in row:
        return row, _value_text(typed, parsed) if is_one_value else output
    if metric in BY_FIELD:
        expected, given = _by_field(typed, row[label], data, parsed)
        return {**row, label: expected}, json.dumps(given)
    if (written := typed.written(row[label])) and (is_one_value or metric == "exact_match"):
        wanted = typed.parse(written)
        return {**row, label: _value_text(typed, wanted)}, _value_text(typed, wanted if wanted == parsed else parsed)
    if is_one_value:
        return row, _value_text(typed, parsed)
    if not written and len(fields := typed.fields_of(parsed)) == 1:
        return row, _text(*fields.values())  # The label is the value of the user's model's only field.
    return row, output


def _by_field(typed: OutputType, label: Any, data: Any, parsed: Any) -> tuple[Any, Any]:
    """The label's fields and the output's, spelt alike wherever their parsed values are equal."""
    expected = plain(label)
    if typed.sole_field and (written := typed.written(label)):
        expected = json.loads(written)
    elif isinstance(label, str):
        with suppress(ValueError):
            expected = json_in(label)
    if not isinstance(expected, dict) or not isinstance(data, dict):
        return label, data
    expected, given = typed.by_alias(expected), typed.by_alias(plain(typed.fields_of(parsed)))
    values = typed.by_alias(typed.fields_of(parsed))
    # A default that neither the label nor the output mentions is no field of the output's.
    given = {name: part for name, part in given.items() if name in data or name in expected}
    for name in expected.keys() & given.keys():
        # A label may hold only some of the fields, so each is parsed among the output's.
        with suppress(InvalidOutputError):
            wanted = typed.by_alias(typed.fields_of(typed.parse(json.dumps({**data, name: expected[name]}))))[name]
            expected[name] = given[name] if wanted == values[name] else plain(wanted)
    if typed.model:
        defaults = typed.by_alias({name: field.default for name, field in typed.model.model_fields.items()})
        given = {name: part for name, part in given.items() if name in expected or values[name] != defaults.get(name)}
    inner = typed.sole_field
    if inner and isinstance(expected.get(inner), dict) and isinstance(given.get(inner), dict):
        return expected[inner], given[inner]
    return expected, given


def _value_text(typed: OutputType, parsed: Any) -> str:
    return _text(typed.value_of(parsed))


def _text(value: Any) -> str:
    value = plain(value)
    return json.dumps(value, ensure_ascii=False, sort_keys=True) if isinstance(value, dict) else as_text(value)
