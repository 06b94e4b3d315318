"""Adapting a JSON Schema to what strict providers can enforce. The reply is still validated against the original."""

from typing import Any

Schema = dict[str, Any]

# Constrained decoding at Anthropic and in OpenAI's strict mode refuses these.
UNENFORCEABLE = frozenset({
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern",
    "format", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties",
})  # fmt: skip
_HOLD_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_HOLD_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")


class OpenObjectError(ValueError):
    """The schema has a mapping with keys of any name, which closing it would force to be empty."""


def simplified(schema: Schema) -> Schema | None:
    """`schema` with every object closed and every bound moved into its description, or None if it can't be closed."""
    try:
        simple: Schema = _simplify(schema)
    except OpenObjectError:
        return None
    return simple


def can_be_strict(node: Any) -> bool:
    """Whether every object lists and requires all of its keys, so that strict mode rules out no valid value."""
    if not isinstance(node, dict):
        return not isinstance(node, list) or all(map(can_be_strict, node))
    if node.get("type") == "object":
        keys = set(node.get("properties", ()))
        if not keys or keys != set(node.get("required", ())) or node.get("additionalProperties", False) is not False:
            return False
    return all(map(can_be_strict, node.values()))


def _simplify(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_simplify(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    simple = {key: value for key, value in schema.items() if key not in UNENFORCEABLE}
    if bounds := [f"{key}: {value}" for key, value in schema.items() if key in UNENFORCEABLE]:
        simple["description"] = f"{schema.get('description', '')} ({', '.join(bounds)})".strip()
    for key in simple.keys() & _HOLD_NAMED_SCHEMAS:
        simple[key] = {name: _simplify(part) for name, part in simple[key].items()}
    for key in simple.keys() & _HOLD_SCHEMAS:
        simple[key] = _simplify(simple[key])
    if "oneOf" in simple:
        simple["anyOf"] = simple.pop("oneOf")
        simple.pop("discriminator", None)
    kinds = schema.get("type", ())
    if "properties" in schema or kinds == "object" or (isinstance(kinds, list) and "object" in kinds):
        if not schema.get("properties") and schema.get("additionalProperties") is not False:
            raise OpenObjectError
        simple["additionalProperties"] = False
    return simple
