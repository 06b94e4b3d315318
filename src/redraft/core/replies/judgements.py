"""Reads a judge's reply: the better of two texts, or a mark for each criterion."""

import re
from collections.abc import Mapping

from redraft.core.errors import BadReplyError
from redraft.core.replies.json_values import fields_in
from redraft.core.replies.marks import TOP_MARK, by_plain_key, marks_in, plain_key, share

_CHOICE = re.compile(r"\W*+(?:better\W++)?(?:text[ _])?([ab])\W*+", re.I)


def choice_in(reply: str) -> str:
    """Return "A" or "B", from JSON or from a reply that says nothing else. Raises `BadReplyError` for any other."""
    answer = by_plain_key(fields_in(reply, ["better"])).get("better", reply)
    if not (choice := _CHOICE.fullmatch(str(answer))):
        raise BadReplyError("unreadable reply")
    return choice[1].upper()


def ratings_in(reply: str, criteria: Mapping[str, str]) -> dict[str, float]:
    """Return a mark from 1 to 5 for each key of `criteria`, which maps the keys asked for to the criteria's names.

    Raises `BadReplyError` unless every criterion has one.
    """
    names = (*criteria, *criteria.values())
    fields = fields_in(reply, names) or {name: TOP_MARK * mark for name, mark in marks_in(reply, names)[0].items()}
    loose, marks = by_plain_key(fields.get("scores")) | by_plain_key(fields), {}
    for key, criterion in criteria.items():
        given = (fields.get(key), fields.get(criterion), loose.get(plain_key(key)), loose.get(plain_key(criterion)))
        marks[key] = round(TOP_MARK * next(filter(None, map(share, given)), 0), 6)
        if marks[key] < 1:
            raise BadReplyError("unreadable reply")
    return marks
