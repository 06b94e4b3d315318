"""Edits as data: finding those that turn one text into another, applying them, and putting them into words.

A JSON object is edited by field. Any other text is edited by whole tokens, so "well" is no part of "well-known",
and "5" is no part of "-5".
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import regex

from redraft.core.diff import opcodes, similarity
from redraft.core.value import Row
from redraft.core.words import UNSPACED

# Texts with a smaller share of words in common are different answers, and not corrections of each other.
LEAST_IN_COMMON = 0.3
REMOVED = object()

_WORD = rf"[^\W{UNSPACED}]+"
_JOINER = r"(?:[-\u2010\u2011'\u2019./:@&]|(?<=\d),(?=\d))"
_TOKEN = regex.compile(rf"(?:(?<!\w)[-+\u2212$#@.])*{_WORD}(?:{_JOINER}{_WORD})*(?:[+#%]+(?!\w))?|(?=\S)\X")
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


class WordEdit(NamedTuple):
    """Replace the passage `old` with `new`. With no `old`, insert `new` after the passage `after`, or at the start."""

    old: str = ""
    new: str = ""
    after: str = ""

    def __str__(self) -> str:
        old, new, after = map(_quoted, self)
        if self.old:
            return f"Replace {old} with {new}." if self.new else f"Remove {old}."
        return f"Add {new} after {after}." if self.after else f"Start with {new}."


class FieldEdit(NamedTuple):
    """Set the field at `path` of a JSON object. `REMOVED` stands for a field that is not there."""

    path: tuple[str, ...]
    new: Any = REMOVED
    old: Any = REMOVED

    def __str__(self) -> str:
        path = ".".join(key if regex.fullmatch(_KEY, key) else _quoted(key) for key in self.path)
        if self.new is REMOVED:
            return f"Remove {path}."
        if self.old is REMOVED:
            return f"Add {path}: {_quoted(self.new)}."
        return f"{path} should be {_quoted(self.new)}, not {_quoted(self.old)}."


Edit = WordEdit | FieldEdit


def edits_between(old: str, new: str) -> list[Edit]:
    """Return the edits that turn `old` into `new`, leaving out changes of case and punctuation alone."""
    before, after = object_in(old), object_in(new)
    return list(_word_edits(old, new) if before is None or after is None else _field_edits(before, after))


def in_words(edits: Sequence[Edit]) -> str:
    """Return the edits as feedback for a model or a person. `read_edits` reads it back."""
    return " ".join(map(str, edits))


def read_edits(feedback: str, text: str) -> list[Edit]:
    """Return the edits of `text` that the feedback lists, or none if it says anything else as well."""
    fields, feedback, edits, position = object_in(text), feedback.strip(), list[Edit](), 0
    with suppress(ValueError, LookupError, TypeError):
        while found := (_WORD_EDIT if fields is None else _FIELD_EDIT).match(feedback, position):
            if fields is not None:
                path = tuple(json.loads(key) if key.startswith('"') else key for key in found.captures("key"))
                edits.append(edit := FieldEdit(path, json.loads(found["value"]) if found["value"] else REMOVED))
                # "Remove duplicates." is an edit only if the object has such a field. Otherwise this raises.
                _edit_field(fields, edit)
            else:
                edits.append(WordEdit(**{part: json.loads(said) for part, said in found.groupdict().items() if said}))
            position = found.end()
    return edits if position == len(feedback) else []


def apply_edits(text: str, edits: Sequence[Edit]) -> str:
    """Return the edited text. An edit of a passage or a field that is not there changes nothing."""
    by_field = [edit for edit in edits if isinstance(edit, FieldEdit)]
    if by_field and (fields := object_in(text)) is not None:
        for edit in by_field:
            with suppress(LookupError, TypeError):
                _edit_field(fields, edit)
        return text if fields == object_in(text) else _quoted(fields)
    places = [_place(text, edit) for edit in edits if isinstance(edit, WordEdit)]
    free_up_to = len(text)
    # From the end, so that each place is still where it was found.
    for start, end, new in sorted(filter(None, places), reverse=True):
        if end <= free_up_to:
            rest = text[end:]
            opens_a_sentence = not new and not start and text[0].isupper()
            text, free_up_to = text[:start] + new + (_capitalized(rest) if opens_a_sentence else rest), start
    return text


def object_in(text: str) -> Row | None:
    """Return the JSON object that the whole text is, in a code block or not."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text.strip().strip("`").removeprefix("json")), dict):
            return value
    return None


def _field_edits(old: Row, new: Row, parents: tuple[str, ...] = ()) -> Iterator[FieldEdit]:
    for key in old | new:
        before, after = old.get(key, REMOVED), new.get(key, REMOVED)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _field_edits(before, after, (*parents, key))
        elif before != after:
            yield FieldEdit((*parents, key), after, before)


def _word_edits(draft: str, label: str) -> Iterator[WordEdit]:
    old, new = draft.split(), label.split()
    bare, done = (list(map(_bare, old)), list(map(_bare, new))), 0
    for change, start, end, new_start, new_end in opcodes(*bare) if similarity(*bare) >= LEAST_IN_COMMON else ():
        if change == "equal":
            continue
        wanted, first = new[new_start:new_end], start - (change == "insert" and start > 0)
        # An edit goes to the first place that fits, so a passage that also comes earlier needs the words before it.
        while first > done and f" {' '.join(bare[0][first:end])} " in f" {' '.join(bare[0][: end - 1])} ":
            first -= 1
        passage, done = " ".join(old[first:end]), end
        if change == "insert":
            yield WordEdit(new=" ".join(wanted), after=passage)
        else:
            yield WordEdit(passage, " ".join([*old[first:start], *wanted]))


def _bare(word: str) -> str:
    """Drop case and punctuation, which would bury the changes that matter. The marks in "!=" and ".5" stay."""
    return word.casefold().lstrip("\"'").rstrip(".,;:!?\"'")


def _edit_field(fields: Any, edit: FieldEdit) -> None:
    for parent in edit.path[:-1]:
        fields = fields[parent]
    if edit.new is REMOVED:
        del fields[edit.path[-1]]
    else:
        fields[edit.path[-1]] = edit.new


def _place(text: str, edit: WordEdit) -> tuple[int, int, str] | None:
    """Return the start and end of the stretch that an edit replaces, and what replaces it."""
    space = " " if " " in text or text.isascii() else ""
    if not (passage := (edit.old or edit.after).strip()):
        return (0, 0, edit.new + space) if edit.new else None
    if not (found := _find(passage, text) or _find(passage, text, regex.IGNORECASE)):
        return None
    start, end = found
    if not edit.old:
        return end, end, space + edit.new
    if edit.new:
        return start, end, _capitalized(edit.new) if text[start].isupper() and passage[0].islower() else edit.new
    # One space goes with a removed passage, but never a line break or an indent.
    if (before := text[:start].rstrip(" ")) and not before.endswith(("\n", "\t")):
        return len(before), end, ""
    return start, len(text) - len(text[end:].lstrip(" ")), ""


def _find(passage: str, text: str, flags: int = 0) -> tuple[int, int] | None:
    """Return the first place where the passage starts and ends at the boundaries of the text's tokens."""
    boundaries = {boundary for token in _TOKEN.finditer(text) for boundary in token.span()}
    matches = regex.finditer(r"\s+".join(map(regex.escape, passage.split())), text, flags, overlapped=True)
    return next((match.span() for match in matches if boundaries.issuperset(match.span())), None)


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
