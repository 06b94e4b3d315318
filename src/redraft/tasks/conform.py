"""Uses a JSON schema to fix the slips in a model's JSON that have only one reading."""

from typing import Any

Schema = dict[str, Any]
DEEPEST = 50


def conformed(data: Any, schema: Schema) -> Any:
    """Fix a choice in the wrong case or type (`"3"` for `3`), and fill in a left-out nullable field with null.

    An array whose items have fixed positions is returned as a tuple.
    """
    return _conformed(data, [schema], schema)


def has_field(schema: Schema, path: str) -> bool:
    """Whether a path such as "items.price" can name a field. Any name can be a key of an object with no properties."""
    schemas: list[Any] = [schema]
    for name in path.split("."):
        options = [option for part in schemas for option in _options(part, schema)]
        for option in options:
            options += [item for item in _options(option.get("items"), schema) if item not in options]
        tables = [option["properties"] for option in options if "properties" in option]
        if not tables:
            return not any(option.get("type") in ("string", "number", "integer", "boolean") for option in options)
        if not (schemas := [table[name] for table in tables if name in table]):
            return False
    return True


def _conformed(data: Any, schemas: list[Any], root: Schema) -> Any:
    options = [option for schema in schemas for option in _options(schema, root)]
    if isinstance(data, dict):
        return _conformed_object(data, options, root)
    if isinstance(data, list):
        items = [
            _conformed(item, [_item_schema(option, index) for option in options], root)
            for index, item in enumerate(data)
        ]
        return tuple(items) if any("prefixItems" in option for option in options) else items
    choices = [choice for option in options for choice in _choices(option)]
    free_text = isinstance(data, str) and any(
        option.get("type") == "string" and not _choices(option) for option in options
    )
    alike = [choice for choice in choices if _spelling(choice) == _spelling(data)]
    return alike[0] if len(alike) == 1 and not free_text else data


def _conformed_object(data: dict[str, Any], options: list[Schema], root: Schema) -> dict[str, Any]:
    objects = [option for option in options if "properties" in option or option.get("type") == "object"]
    mended = {}
    for name, part in data.items():
        schemas = [option.get("properties", {}).get(name, option.get("additionalProperties")) for option in objects]
        mended[name] = _conformed(part, schemas, root)
    if len(objects) == 1:
        properties = objects[0].get("properties", {})
        # An object with only strange keys is some other object, and not one whose fields are all null.
        if not data or data.keys() & properties.keys():
            left_out = [name for name in objects[0].get("required", ()) if name not in data]
            mended |= {name: None for name in left_out if any(map(_is_null, _options(properties.get(name), root)))}
    return mended


def _options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """Return a schema's alternatives, with references followed."""
    if not isinstance(schema, dict) or depth > DEEPEST:
        return []
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if str(schema.get("$ref")).startswith("#"):
        target: Any = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        inner.append(target)
    return [schema, *(option for part in inner for option in _options(part, root, depth + 1))]


def _item_schema(schema: Schema, index: int) -> Any:
    by_position = schema.get("prefixItems", ())
    return by_position[index] if index < len(by_position) else schema.get("items")


def _choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _is_null(schema: Schema) -> bool:
    types = schema.get("type", ())
    return "null" in ([types] if isinstance(types, str) else types) or None in _choices(schema)


def _spelling(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip().casefold()
