"""Finds the JSON value that a model meant, among the prose, citations and code fences around it."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import json_repair

from redraft.core.fences import code_blocks

MAX_DEPTH = 100
# json_repair takes more than linear time on some texts.
MAX_REPAIRED_CHARACTERS = 20_000

# A bracket opens JSON only if JSON follows, so "{name}" and "[0, 1)" are prose.
_OPENING = re.compile(
    r"""\{\s*+(?:["'\u201c}]|//|\w++\s*+:)|\[(?:\s*+(?:[-+.\deE]++|true|false|null|NaN)\s*+,?)*+\s*+[\[\]{"']"""
)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]|```', re.S)
_CITATION = re.compile(r"\[[\d, ]*\]|\{\}")
_LINE_END = re.compile(r"[ \t\r`*.]*+(?:\n|\Z)")


def json_in(reply: str, schema: Mapping[str, Any] | None = None, *, repair: bool = False) -> Any:
    """Return the JSON value in a reply. Raises `ValueError`, with the parser's reason, if there is none.

    Of several values, this takes the one with the type and keys of `schema`, then one that is set apart from the
    prose, then the last. It does not validate. A part of a broken value is never taken for the whole: with
    `repair`, slips such as a trailing comma or single quotes are fixed, and without it they are an error.
    """
    schema, values, broken = schema or {}, list[tuple[Any, Any]](), ""
    if not reply.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return _parse(reply)
    for start, end in _spans(reply):
        text, before = reply[start:end], reply[max(0, start - 40) : start].rstrip(" \t`*")
        introduced = not before or before.endswith(("\n", ":", "\uff1a", "```json"))
        ends_line = bool(_LINE_END.match(reply, end))
        set_apart = introduced and ends_line
        is_citation = _CITATION.fullmatch(text) and not set_apart and not (ends_line and "," in text)
        if is_citation and schema.get("type") != "array":
            continue
        try:
            value = _parse(text)
        except ValueError:
            broken = max(broken, text, key=len)
        else:
            prominence = set_apart and isinstance(value, dict), introduced + ends_line, 0 if set_apart else len(text)
            values.append(((_fit(value, schema), prominence, start), value))
    if repair and 0 < len(broken) <= MAX_REPAIRED_CHARACTERS:
        with suppress(ValueError, RecursionError):
            if fixed := _parse(json_repair.repair_json(broken)):
                values.append(((_fit(fixed, schema), (), 0), fixed))
    if values:
        return max(values, key=lambda ranked: ranked[0])[1]
    return _parse(broken or next((block.code for block in code_blocks(reply, ("json",))), reply))


def fields_in(reply: str, keys: Iterable[str]) -> dict[str, Any]:
    """Return the reply's JSON object that has most of these keys, repaired if need be, or else an empty one."""
    with suppress(ValueError):
        if isinstance(value := json_in(reply, {"properties": dict.fromkeys(keys)}, repair=True), dict):
            return value
    return {}


def _spans(reply: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each outermost bracket. One that is never closed ends with its fence or the reply."""
    end = 0
    while opening := _OPENING.search(reply, end):
        start, end, depth = opening.start(), len(reply), 0
        for token in _TOKEN.finditer(reply, start):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if depth > MAX_DEPTH:
                raise ValueError("it is nested too deeply")
            if not depth or token[0] == "```":
                end = token.start() if depth else token.end()
                break
        yield start, end


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_number, parse_float=_number, parse_int=_number)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _number(digits: str) -> float:
    if not math.isfinite(float(digits)):
        raise ValueError(f"{digits[:20]} is too large, or is no JSON number")
    return int(digits) if digits.lstrip("-").isdigit() else float(digits)


def _fit(value: Any, schema: Mapping[str, Any]) -> tuple[bool, int]:
    """Return whether a value has the schema's type, and how many of the schema's keys it has, in any case."""
    wanted = schema.get("type") or ("object" if "properties" in schema else ())
    keys = {key.casefold() for key in value} if isinstance(value, dict) else set()
    known = sum(name.casefold() in keys for name in schema.get("properties", ()))
    return ("object" if isinstance(value, dict) else "array") in wanted, known
