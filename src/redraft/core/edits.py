"""Feedback that is written as edits: saying how one text differs from another, and carrying that out.

A JSON object is edited by field, and any other text by word.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import regex

from redraft.core.diff import opcodes, similarity
from redraft.core.value import Row
from redraft.core.words import as_whole_words

# With less in common, the other text is no correction of the first.
LEAST_IN_COMMON = 0.3
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_END = r"(?:\.?\s*$|\.\s+)"
_WORD_EDIT = regex.compile(
    rf"(?:Remove (?P<old>{_TEXT})|Replace (?P<old>{_TEXT}) with (?P<new>{_TEXT})"
    rf"|Add (?P<new>{_TEXT}) after (?P<after>{_TEXT})|Start with (?P<new>{_TEXT})){_END}"
)
_KEY = r"[\w-]++"
_PATH = rf"(?P<key>{_KEY}|{_TEXT})(?:\.(?P<key>{_KEY}|{_TEXT}))*"
_VALUE = rf"(?:{_TEXT}|[-+\w]++(?:\.\d[-+\w]*+)?|(?&nested))"
_NESTED = rf'(?(DEFINE)(?P<nested>[\[{{](?:{_TEXT}|[^"\[\]{{}}]|(?&nested))*+[\]}}]))'
_FIELD_EDIT = regex.compile(
    rf"{_NESTED}(?:Remove {_PATH}|Add {_PATH}: (?P<value>{_VALUE})"
    rf"|{_PATH} should be (?P<value>{_VALUE})(?:, not {_VALUE})?){_END}"
)


def edits_between(old: str, new: str) -> list[str]:
    """A sentence for each change."""
    before, after = object_in(old), object_in(new)
    return list(_by_word(old, new) if before is None or after is None else _by_field(before, after))


def edited(text: str, feedback: str) -> str | None:
    """The text after the feedback's edits, or `None` unless the feedback is edits and nothing else.

    An edit of words that are not there changes nothing.
    """
    fields = object_in(text)
    if not (edits := _all_of(feedback.strip(), _WORD_EDIT if fields is None else _FIELD_EDIT)):
        return None
    if fields is None:
        return _with_word_edits(text, edits)
    with suppress(ValueError, LookupError, TypeError):
        for edit in edits:
            _edit_field(fields, edit)
        return text if fields == object_in(text) else _quoted(fields)
    return None


def object_in(text: str) -> Row | None:
    """The JSON object that the whole text is, in a code block or not."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text.strip().strip("`").removeprefix("json")), dict):
            return value
    return None


def _by_field(old: Row, new: Row, parents: str = "") -> Iterator[str]:
    for key in old | new:
        path = parents + (key if regex.fullmatch(_KEY, key) else _quoted(key))
        if key not in new:
            yield f"Remove {path}."
        elif key not in old:
            yield f"Add {path}: {_quoted(new[key])}."
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from _by_field(old[key], new[key], f"{path}.")
        elif old[key] != new[key]:
            yield f"{path} should be {_quoted(new[key])}, not {_quoted(old[key])}."


def _by_word(draft: str, label: str) -> Iterator[str]:
    old, new = draft.split(), label.split()
    bare, done = (list(map(_bare, old)), list(map(_bare, new))), 0
    for change, start, end, new_start, new_end in opcodes(*bare) if similarity(*bare) >= LEAST_IN_COMMON else ():
        if change == "equal":
            continue
        wanted, first = new[new_start:new_end], start - (change == "insert" and start > 0)
        # An edit goes to the first place that fits, so a passage that comes earlier too needs the words before it.
        while first > done and _find(" ".join(old[first:end]), " ".join(old[: end - 1])):
            first -= 1
        was, done = _quoted(" ".join(old[first:end])), end
        if change == "insert":
            added = _quoted(" ".join(wanted))
            yield f"Add {added} after {was}." if start else f"Start with {added}."
        else:
            wanted = [*old[first:start], *wanted]
            yield f"Replace {was} with {_quoted(' '.join(wanted))}." if wanted else f"Remove {was}."


def _bare(word: str) -> str:
    """Case and punctuation would bury the changes that matter. A mark that opens "!=" or ".5" is no punctuation."""
    return word.casefold().lstrip("\"'").rstrip(".,;:!?\"'")


def _all_of(feedback: str, sentence: Any) -> list[Any]:
    """The feedback's sentences, if every one is of this form."""
    found, position = [], 0
    while edit := sentence.match(feedback, position):
        found.append(edit)
        position = edit.end()
    return found if position == len(feedback) else []


def _edit_field(fields: Any, edit: Any) -> None:
    *parents, key = [json.loads(key) if key.startswith('"') else key for key in edit.captures("key")]
    for parent in parents:
        fields = fields[parent]
    if edit["value"]:
        fields[key] = json.loads(edit["value"])
    else:
        del fields[key]


def _with_word_edits(text: str, edits: list[Any]) -> str:
    places = [_placed(text, **{part: json.loads(said) for part, said in e.groupdict().items() if said}) for e in edits]
    free_up_to = len(text)
    # From the end, so that each place is still where it was found.
    for start, end, new in sorted(filter(None, places), reverse=True):
        if end <= free_up_to:
            rest = text[end:]
            opens_a_sentence = not new and not start and text[0].isupper()
            text, free_up_to = text[:start] + new + (_capitalized(rest) if opens_a_sentence else rest), start
    return text


def _placed(text: str, old: str = "", new: str = "", after: str = "") -> tuple[int, int, str] | None:
    """The stretch of the text that an edit replaces, and with what."""
    space = " " if " " in text or text.isascii() else ""
    if not (passage := (old or after).strip()):
        return (0, 0, new + space) if new else None
    if not (found := _find(passage, text) or _find(passage, text, regex.IGNORECASE)):
        return None
    start, end = found.span()
    if after:
        return end, end, space + new
    if new:
        return start, end, _capitalized(new) if text[start].isupper() and passage[0].islower() else new
    # A space goes with it, and never a line's end or its indent.
    if (before := text[:start].rstrip(" ")) and not before.endswith(("\n", "\t")):
        return len(before), end, ""
    return start, len(text) - len(text[end:].lstrip(" ")), ""


def _find(passage: str, text: str, flags: int = 0) -> Any:
    """No part of "3.5" or "don't" is a word."""
    inside = r"(?<=\d[.,])\d|(?<=\w['\u2019])\w|(?<=\d)[.,]\d|(?<=\w)['\u2019]\w"
    return regex.search(f"(?!{inside}){as_whole_words(passage)}(?!{inside})", text, flags)


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
