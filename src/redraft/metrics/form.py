"""Checks of a text's length, wording and shape."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeInt

from redraft.core.replies import json_in
from redraft.core.score import Score
from redraft.core.text import counted
from redraft.core.value import Row
from redraft.core.words import contains
from redraft.core.words import words as split_words

MOST_FAULTS = 5
Schema = Annotated[dict[str, Any], AfterValidator(lambda schema: _usable(schema))]


def max_words(row: Row, output: str, *, limit: NonNegativeInt) -> Score:
    count = len(split_words(output))
    if count <= limit:
        return Score(1)
    # Under a half, so that no failure looks nearly right, yet shorter is always better.
    return Score(0.5 * limit / count, f"Too long: {count} words. Use at most {limit}.")


def min_words(row: Row, output: str, *, limit: NonNegativeInt) -> Score:
    count = len(split_words(output))
    if count >= limit:
        return Score(1)
    return Score(0.5 * count / limit, f"Too short: {counted(count, 'word')}. Use at least {limit}.")


def required_words(row: Row, output: str, *, words: list[str]) -> Score:
    missing = [word for word in words if not contains(output, word)]
    return Score(1 - len(missing) / len(words), f"Missing: {', '.join(missing)}.") if missing else Score(1)


def forbidden_words(row: Row, output: str, *, words: list[str]) -> Score:
    found = [word for word in words if contains(output, word)]
    return Score(0, f"Do not use: {', '.join(found)}.") if found else Score(1)


def regex(row: Row, output: str, *, pattern: re.Pattern[str], message: str = "") -> Score:
    if re.search(pattern, output):
        return Score(1)
    return Score(0, message or f"The text must match the pattern {re.compile(pattern).pattern}")


def json_schema(row: Row, output: str, *, schema: Schema) -> Score:
    try:
        faults = schema_faults(json_in(output, schema), schema)
    except ValueError as error:
        faults = [f"Not valid JSON: {error}."]
    return Score(0, "\n".join(faults)) if faults else Score(1)


def schema_faults(value: Any, schema: dict[str, Any]) -> list[str]:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    validator = validator_for(schema)
    validator.check_schema(schema)
    # With a registry of our own, a $ref is never fetched from the network.
    errors = validator(schema, registry=Registry()).iter_errors(value)
    try:
        faults = [f"{'.'.join(map(str, error.path)) or 'The JSON'}: {error.message[:200]}." for error in errors]
    except RecursionError:
        raise SchemaError("a $ref leads back to itself") from None
    return sorted(faults)[:MOST_FAULTS]


def _usable(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError
    from referencing.exceptions import Unresolvable

    try:
        schema_faults(None, schema)
    except SchemaError as error:
        raise ValueError(f"this is no JSON schema: {error.message}") from None
    except Unresolvable as error:
        raise ValueError(f"the $ref {error.ref!r} is not within the schema, and nothing is fetched") from None
    return schema
