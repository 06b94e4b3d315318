"""A judge's answer: the better of two texts, or a mark for each criterion. JSON is asked for, and prose is read too."""

import re
from collections.abc import Mapping
from typing import Any

from redraft.core.errors import BadReplyError
from redraft.core.replies.json_values import json_in
from redraft.core.replies.marks import TOP_MARK, by_plain_key, marks_in, plain_key, share

_TEXT = r"(?:(?:text|option|response|answer|version)[ _])?"
_CHOICE = re.compile(rf"\W*+{_TEXT}([ab])\W*+", re.I)
# In a sentence, a small "a" is the article.
_STATED = re.compile(
    rf"(?i:\b(?:better|winner|verdict|answer|choice)(?: text| one)?(?: is|\W{{0,3}}:)\W{{1,6}}{_TEXT})([AB]|"
    r"[ab]$)\b(?! or| and)"
    r"|(?<!nor )\b([AB])\W{0,3} (?:is (?:\w+ly |much |the )?better|does it better|wins)\b"
    rf"|\A\W*+(?i:{_TEXT})([AB])\**(?:$|[.,:] | [-\u2013\u2014] )|\[\[([AB])\]\]",
    re.M,
)


def choice_in(reply: str) -> str:
    """Which text a judge prefers, "A" or "B". Raises `BadReplyError` if it names neither, or both."""
    fields = _fields(reply, ("better",))
    answer = next((fields[key] for key in fields if plain_key(key) in ("better", "bettertext", "winner")), reply)
    if alone := _CHOICE.fullmatch(str(answer)):
        return alone[1].upper()
    named = {"".join(letters).upper() for letters in _STATED.findall(str(answer))}
    if len(named) != 1:
        raise BadReplyError("unreadable reply")
    return named.pop()


def ratings_in(reply: str, criteria: Mapping[str, str]) -> dict[str, float]:
    """A mark from 1 to 5 under each key of `criteria`, which maps the keys asked for to the criteria's own names.

    Raises `BadReplyError` unless every criterion has one.
    """
    names = (*criteria, *criteria.values())
    fields = _fields(reply, names)
    for nested in [value for value in fields.values() if isinstance(value, dict)]:
        fields = nested | fields
    loose, in_prose = by_plain_key(fields), {} if fields else marks_in(reply, names)[0]
    marks = {}
    for key, criterion in criteria.items():
        given = (fields.get(key), fields.get(criterion), loose.get(plain_key(key)), loose.get(plain_key(criterion)))
        found = next(filter(None, [*map(share, given), in_prose.get(key), in_prose.get(criterion)]), 0)
        marks[key] = round(found * TOP_MARK, 6)
        if marks[key] < 1:
            raise BadReplyError("unreadable reply")
    return marks


def _fields(reply: str, keys: tuple[str, ...]) -> dict[str, Any]:
    try:
        value = json_in(reply, {"type": "object", "properties": dict.fromkeys(keys)}, repair=True)
    except BadReplyError:
        return {}
    return value if isinstance(value, dict) else {}
