"""Feedback from known values: a phrase of the input that labels put in one field belongs there in a draft too."""

import json
from collections.abc import Mapping

import regex

from redraft.core.critique import Critique
from redraft.core.edits import edits_between, object_in
from redraft.core.errors import InputError, unknown_name
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.core.words import as_whole_words
from redraft.tasks.spec import TaskSpec

_NUMBER_WORD = regex.compile(
    r"\b(?:\d+|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|half|dozen|hundred|thousand"
    r"|[mb]illion|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:teen|ty))\b",
    regex.I,
)


def objection(known: Mapping[str, str], spec: TaskSpec, inputs: Row, draft: str) -> Critique | None:
    """`known` has each value's field."""
    if not known or (fields := object_in(draft)) is None:
        return None
    corrected = _corrected(fields, known, text_of(inputs))
    # A field that a value has left is dropped, or else blanked, as the output's type allows.
    forms = [json.dumps(form) for form in (corrected, *(dict.fromkeys(fields, b) | corrected for b in (None, "")))]
    edits = edits_between(draft, next((form for form in forms if not spec.parse(form)[1]), draft))
    return Critique(verdict="revise", feedback=" ".join(edits)) if edits else None


def require_fields(known: Mapping[str, str], spec: TaskSpec) -> None:
    names = spec.output_type.schema.get("properties") if spec.output_type else None
    if names and (strange := [name for name in known.values() if name not in names]):
        raise InputError(f"known_values: {unknown_name('field', strange[0], names)}")


def text_of(inputs: Row) -> str:
    return "\n".join(map(as_text, inputs.values()))


def holds(text: object, phrase: str) -> bool:
    """As whole words, and in the same case: "OR" is a state, and "or" is not."""
    return isinstance(text, str) and phrase in text and regex.search(as_whole_words(phrase), text) is not None


def _corrected(fields: Row, known: Mapping[str, str], text: str) -> Row:
    found = [value for value in known if holds(text, value)]
    found = [value for value in found if not any(holds(other, value) for other in found if other != value)]
    fields = dict(fields)
    # A value that took in its neighbours, such as "indoor pool" for "pool", is cut first, which frees them.
    for value in found:
        if _can_be_cut_from(fields.get(known[value]), value):
            fields[known[value]] = value
    for value in found:
        given = fields.get(known[value])
        is_taken = given and (not isinstance(given, str) or given.casefold() in text.casefold())
        if not is_taken and not any(holds(other, value) for other in fields.values() if other != value):
            fields = {name: other for name, other in fields.items() if other != value} | {known[value]: value}
    return fields


def _can_be_cut_from(given: object, value: str) -> bool:
    """A name or a number is more than its parts: "New York" is no "York", and "twenty two" is not "two"."""
    numbers, own = (len(_NUMBER_WORD.findall(str(text))) for text in (given, value))
    return value.islower() and holds(given, value) and not 0 < own < numbers
