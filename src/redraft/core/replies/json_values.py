"""Finding the JSON value that a model meant, among the prose, citations and code fences around it."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import json_repair

from redraft.core.errors import BadReplyError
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
_TYPES: dict[type, str] = {dict: "object", list: "array"}


class Span(NamedTuple):
    """A stretch of a reply from an opening bracket to its match, which may or may not be valid JSON."""

    text: str
    depth: int
    introduced: bool  # It starts a line or follows a colon.
    ends_line: bool

    @property
    def set_apart(self) -> bool:
        return self.introduced and self.ends_line

    @property
    def is_citation(self) -> bool:
        """As "[1]" or "[2, 3]" in a sentence. A list that ends its sentence is taken for a value."""
        ends_as_list = self.ends_line and "," in self.text
        return bool(_CITATION.fullmatch(self.text)) and not self.set_apart and not ends_as_list


def json_in(reply: str, schema: Mapping[str, Any] | None = None, *, repair: bool = False) -> Any:
    """The JSON value in a reply. Raises `BadReplyError`, with the parser's reason, if there is none.

    Of several values, this takes the one with the type and keys of `schema`, then one that is set apart from the
    prose, then the last. It does not validate. A part of a broken value is never taken for the whole: with
    `repair`, slips such as a trailing comma or single quotes are mended, and without it they are an error.
    """
    schema = schema or {}
    try:
        if not reply.lstrip().startswith(("{", "[")):
            return _parse(reply)
    except ValueError:
        pass
    values, broken = [], []
    for position, span in enumerate(_spans(reply)):
        if span.is_citation and schema.get("type") != "array":
            continue
        try:
            value = _parse(span.text, span.depth)
        except ValueError:
            broken.append(span)
        else:
            prominence = span.introduced + span.ends_line, 0 if span.set_apart else len(span.text)
            values.append(
                ((_fit(value, schema), span.set_apart and isinstance(value, dict), prominence, position), value)
            )
    longest = max(broken, key=lambda span: len(span.text), default=None)
    if repair and longest and (mended := _repaired(longest)):
        values.append(((_fit(mended, schema), False, (0, 0), -1), mended))
    if values:
        return max(values, key=lambda ranked: ranked[0])[1]
    try:
        if longest:
            return _parse(longest.text, longest.depth)
        return _parse(next((block.code for block in code_blocks(reply, ("json",))), reply))
    except ValueError as error:
        raise BadReplyError(str(error)) from None


def _spans(reply: str) -> Iterator[Span]:
    """The outermost bracketed stretches, in one pass. One that is never closed ends with its fence or the reply."""
    end = 0
    while opening := _OPENING.search(reply, end):
        start, end = opening.start(), len(reply)
        depth = deepest = 0
        for token in _TOKEN.finditer(reply, start):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            deepest = max(deepest, depth)
            if not depth or token[0] == "```":
                end = token.start() if depth else token.end()
                break
        before = reply[max(0, start - 40) : start].rstrip(" \t`*")
        introduced = not before or before.endswith(("\n", ":", "\uff1a", "```json"))
        yield Span(reply[start:end], deepest, introduced, bool(_LINE_END.match(reply, end)))


def _parse(text: str, depth: int = 0) -> Any:
    try:
        if depth > MAX_DEPTH:
            raise RecursionError
        return json.loads(text, parse_constant=_not_json, parse_float=_finite, parse_int=_integer)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _not_json(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError("a number is too large")
    return number


def _integer(digits: str) -> int:
    _finite(digits)
    return int(digits)


def _repaired(span: Span) -> Any:
    if span.depth > MAX_DEPTH or len(span.text) > MAX_REPAIRED_CHARACTERS:
        return None
    try:
        return _parse(json_repair.repair_json(span.text))
    except (ValueError, RecursionError):
        return None


def _fit(value: Any, schema: Mapping[str, Any]) -> tuple[bool, int]:
    """Whether a value has the schema's type, and how many of the schema's keys it has, in any case."""
    wanted = schema.get("type") or ("object" if "properties" in schema else ())
    keys = {key.casefold() for key in value} if isinstance(value, dict) else set()
    known = sum(name.casefold() in keys for name in schema.get("properties", ()))
    return _TYPES.get(type(value)) in ([wanted] if isinstance(wanted, str) else wanted), known
