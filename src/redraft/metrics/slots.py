"""Slot filling: the output is a JSON object whose values are copied from a text."""

import difflib
import json
from collections import Counter
from typing import Any

import regex

from redraft.core.errors import InputError
from redraft.core.replies import json_in
from redraft.core.score import Score
from redraft.core.text import as_text, straight
from redraft.core.value import Row
from redraft.core.words import UNSPACED

NO_OBJECT = Score(0, "Reply with one JSON object, with a key for each slot.")
# How alike a value and a stretch of the text must be for the message to suggest that stretch.
LIKENESS = 0.7

Pair = tuple[str, str]


def slot_f1(row: Row, output: str, *, label: str) -> Score:
    """The F1 of slot and value pairs, so an invented slot costs as much as a missed one."""
    expected, given = _pairs(row[label]), _pairs(output)
    if expected is None:
        raise InputError(f"the label {as_text(row[label])[:60]!r} is no JSON object. Mend {label!r} in that row.")
    if given is None:
        return NO_OBJECT
    wanted, found = (Counter((key, _normal(value)) for key, value in pairs) for pairs in (expected, given))
    if wanted == found:
        return Score(1, parts={"precision": 1, "recall": 1})
    missed, extra = ({key: None for key, _ in pairs} for pairs in (wanted - found, found - wanted))
    faults = {
        "Missing": [key for key in missed if key not in extra],
        "Wrong value": [key for key in missed if key in extra],
        "Should not be there": [key for key in extra if key not in missed],
    }
    right = (wanted & found).total()
    return Score(
        2 * right / (len(expected) + len(given)),
        " ".join(f"{fault}: {', '.join(keys)}." for fault, keys in faults.items() if keys),
        {"precision": right / max(len(given), 1), "recall": right / max(len(expected), 1)},
    )


def known_keys(row: Row, output: str, *, keys: list[str]) -> Score:
    """Every filled slot is one of the `keys`."""
    pairs = _pairs(output)
    if pairs is None:
        return NO_OBJECT
    unknown = list(dict.fromkeys(key for key, _ in pairs if key not in keys))
    if not unknown:
        return Score(1)
    known = sum(key in keys for key, _ in pairs)
    return Score(0.5 * known / len(pairs), f"Not a slot: {', '.join(unknown)}. The slots are: {', '.join(keys)}.")


def values_in_text(row: Row, output: str, *, column: str = "text", allow_empty: bool = False) -> Score:
    """Every value is copied from the text, and no two values are the same stretch of it."""
    text, pairs = _normal(as_text(row[column])), _pairs(output)
    if pairs is None:
        return NO_OBJECT
    if not pairs:
        # Or else dropping every slot would be the surest way to pass.
        return Score(1) if allow_empty else Score(0, "No slot is filled. Give each one that the text states.")
    owners: dict[int, str] = {}
    faults = []
    # Longest first, so that "York" does not take the place of "New York" where the text has both.
    for key, value in sorted(pairs, key=lambda pair: -len(pair[1])):
        places = _places(_normal(value), text)
        if free := next((place for place in places if not any(at in owners for at in place)), None):
            owners.update(dict.fromkeys(free, key))
        elif places:
            other = next(owners[at] for at in places[0] if at in owners)
            faults.append(f'"{value}" is used twice, in {other} and in {key}. Keep it only in the slot that it fits.')
        else:
            faults.append(f'{key}: "{value}" is not in the text. {_advice(value, as_text(row[column]))}')
    return Score(0.5 * (1 - len(faults) / len(pairs)), "\n".join(faults)) if faults else Score(1)


def _pairs(slots: Any) -> list[Pair] | None:
    """`None` for anything but a JSON object. A list fills its slot several times; null and "" leave it empty."""
    try:
        slots = json_in(slots) if isinstance(slots, str) else slots
    except ValueError:
        return None
    if not isinstance(slots, dict):
        return None
    values = [(key, item) for key, value in slots.items() for item in (value if isinstance(value, list) else [value])]
    texts = [(key, v if isinstance(v, str) else json.dumps(v, default=str)) for key, v in values if v is not None]
    return [(key, text) for key, text in texts if text.strip()]


def _normal(text: str) -> str:
    return " ".join(straight(text).casefold().split())


def _places(value: str, text: str) -> list[range]:
    """Where the value stands as whole words. Where no space would divide words, anywhere will do."""
    letter = rf"[^\W{UNSPACED}\p{{Hangul}}]"
    inside_a_word = rf"(?<={letter}){letter}"
    pattern = rf"(?!{inside_a_word}){regex.escape(value)}(?!{inside_a_word})"
    return [range(*match.span()) for match in regex.finditer(pattern, text)]


def _advice(value: str, text: str) -> str:
    words, size = [word.strip(".,;:!?") for word in text.split()], len(value.split())
    lengths = range(max(size - 1, 1), size + 2)
    stretches = [" ".join(words[start : start + length]) for length in lengths for start in range(len(words))]
    if near := difflib.get_close_matches(value, stretches, n=1, cutoff=LIKENESS):
        return f'The text says "{near[0]}".'
    return "Copy the text's own words, or leave the slot out."
