"""Feedback that is written as edits: saying how one text differs from another, and carrying that out.

A JSON object is edited by field, and any other text by word.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import regex

from redraft.core.errors import BadReplyError
from redraft.core.replies import json_in
from redraft.core.value import Row
from redraft.core.words import as_whole_words

# With less in common, the other text is no correction of the first.
LEAST_IN_COMMON = 0.3
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_WORD_EDIT = regex.compile(
    rf"Remove (?P<old>{_TEXT})|Replace (?P<old>{_TEXT}) with (?P<new>{_TEXT})"
    rf"|Add (?P<new>{_TEXT}) after (?P<after>{_TEXT})|Start with (?P<new>{_TEXT})"
)
_PATH = r'"?(?P<path>[\w-]++(?:\.[\w-]++)*+)"?'
_FIELD_EDIT = regex.compile(rf"(?P<remove>Remove) {_PATH}(?=\.|$)|Add {_PATH}: |(?<![\w.-]){_PATH} should be ")


def edits_between(old: str, new: str) -> list[str]:
    """A sentence for each change."""
    before, after = object_in(old), object_in(new)
    return list(_by_word(old, new) if before is None or after is None else _by_field(before, after))


def edited(text: str, feedback: str) -> str | None:
    """The text after the feedback's edits, or `None` if it has none. An edit of what is not there changes nothing."""
    return _with_word_edits(text, feedback) if object_in(text) is None else _with_field_edits(text, feedback)


def object_in(text: str) -> Row | None:
    """The JSON object that the text is. One in a code block counts."""
    with suppress(BadReplyError):
        if text.lstrip().startswith(("{", "```")) and isinstance(value := json_in(text), dict):
            return value
    return None


def _by_field(old: Row, new: Row, path: str = "") -> Iterator[str]:
    for key in old | new:
        if key not in new:
            yield f"Remove {path}{key}."
        elif key not in old:
            yield f"Add {path}{key}: {_quoted(new[key])}."
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from _by_field(old[key], new[key], f"{path}{key}.")
        elif old[key] != new[key]:
            yield f"{path}{key} should be {_quoted(new[key])}, not {_quoted(old[key])}."


def _by_word(draft: str, label: str) -> Iterator[str]:
    old, new = draft.split(), label.split()
    # Case and punctuation would bury the changes that matter.
    bare_old, bare_new = ([word.casefold().strip(".,;:!?\"'") for word in words] for words in (old, new))
    matcher, done = SequenceMatcher(None, bare_old, bare_new), 0
    for change, start, end, new_start, new_end in matcher.get_opcodes() if matcher.ratio() >= LEAST_IN_COMMON else ():
        if change == "equal":
            continue
        wanted, first = new[new_start:new_end], start - (change == "insert" and start > 0)
        # An edit goes to the first place that fits, so a passage that comes earlier too needs the words before it.
        while first > done and _passage(" ".join(old[first:end])).search(" ".join(old[: end - 1])):
            first -= 1
        was, done = _quoted(" ".join(old[first:end])), end
        if change == "insert":
            added = _quoted(" ".join(wanted))
            yield f"Add {added} after {was}." if start else f"Start with {added}."
        else:
            wanted = [*old[first:start], *wanted]
            yield f"Replace {was} with {_quoted(' '.join(wanted))}." if wanted else f"Remove {was}."


def _with_word_edits(text: str, feedback: str) -> str | None:
    edits = [{k: json.loads(v) for k, v in edit.groupdict().items() if v} for edit in _WORD_EDIT.finditer(feedback)]
    if not edits:
        return None
    result, free_up_to = text, len(text)
    # From the end, so that each place is still where it was found.
    for start, end, new in sorted(filter(None, (_placed(text, **edit) for edit in edits)), reverse=True):
        if end <= free_up_to:
            result, free_up_to = result[:start] + new + result[end:], start
    return result[:1].upper() + result[1:] if text[:1].isupper() else result


def _placed(text: str, old: str = "", new: str = "", after: str = "") -> tuple[int, int, str] | None:
    """The stretch of the text that an edit replaces, and with what."""
    if not (passage := (old or after).strip()):
        return (0, 0, f"{new} ") if new else None
    if not (found := _passage(passage).search(text)):
        return None
    start, end = found.span()
    if after:
        return end, end, f" {new}"
    if not new:  # A space goes with it.
        start, end = (len(text[:start].rstrip()), end) if start else (0, len(text) - len(text[end:].lstrip()))
    return start, end, new


def _with_field_edits(text: str, feedback: str) -> str | None:
    fields, position, found = object_in(text), 0, False
    while edit := _FIELD_EDIT.search(feedback, position):
        *parents, key = edit["path"].split(".")
        holder: Any = fields
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        holder, position = holder if isinstance(holder, dict) else {}, edit.end()
        with suppress(ValueError, RecursionError):
            if edit["remove"]:
                holder.pop(key, None)
            else:
                holder[key], position = json.JSONDecoder().raw_decode(feedback, position)
            found = True
    if not found:
        return None
    return text if fields == object_in(text) else _quoted(fields)


def _passage(words: str) -> regex.Pattern[str]:
    return regex.compile(as_whole_words(words), regex.IGNORECASE)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
