"""Ratings as people write them (thumbs, numbers, fractions, percentages), put on one scale from 0 to 1."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from redraft.core.errors import InputError
from redraft.tasks.columns import Placed, plain

UP = "true t yes y up thumbsup good pass like positive \N{THUMBS UP SIGN} \u2705 \u2713 \u2714"
DOWN = "false f no n down thumbsdown bad fail dislike negative \N{THUMBS DOWN SIGN} \u274c \u2717 \u2718"
THUMBS = dict.fromkeys(UP.split(), 1) | dict.fromkeys(DOWN.split(), 0)
# A mark is suspected of being a typo if it is far from all but this share of the marks.
RARE = 0.05
_EMOJI_MODIFIER = re.compile("[\ufe0f\U0001f3fb-\U0001f3ff]")
# A comma before three digits may separate thousands, so it is not read as a decimal mark.
_NUMBER = r"(?:\d*\.\d+|\d+,\d\d?|\d+\.?)(?:e[+-]?\d\d?)?"
_MARK = re.compile(rf"(?P<number>[+-]?{_NUMBER}) *(?:(?P<percent>%)|(?:/|of|out of) *(?P<top>{_NUMBER}))? *(?:stars?)?")


class Mark(NamedTuple):
    """One rating as it was written. `top` is the 5 of "4/5", or 100 for a percentage."""

    place: str
    text: str
    number: float
    top: float | None = None
    is_thumb: bool = False

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.place}: the rating {self.text[:40]!r} {fault}")


def scaled(ratings: Sequence[Placed]) -> list[float]:
    """Return each rating's position from 0, for the lowest that was given, to 1 for the highest."""
    marks = [_parse(place, rating) for place, rating in ratings]
    if any(mark.is_thumb for mark in marks):
        for mark in marks:
            if mark.top or mark.number not in (0, 1):
                raise mark.error("is a mark, and the ratings must not mix thumbs with marks. Keep one kind.")
    values = _fractions(marks) if any(mark.top for mark in marks) else _numbers(marks)
    low, high = min(values), max(values)
    return [(value - low) / ((high - low) or 1) for value in values]


def _parse(place: str, rating: Any) -> Mark:
    text = str(rating).strip()
    bare = _EMOJI_MODIFIER.sub("", unicodedata.normalize("NFKC", text)).replace("\N{MINUS SIGN}", "-").casefold()
    if plain(bare) in THUMBS:
        return Mark(place, text, THUMBS[plain(bare)], is_thumb=True)
    if not (found := _MARK.fullmatch(bare)):
        raise Mark(place, text, 0).error("is neither a mark, such as 4, 4/5 or 80%, nor a thumb, such as up or down.")
    number, top = (float(part.replace(",", ".")) if part else None for part in found.group("number", "top"))
    return Mark(place, text, number or 0.0, 100 if found["percent"] else top)


def _fractions(marks: Sequence[Mark]) -> list[float]:
    """Return each mark's share of its own top. A bare number has the top of the others, if they agree on one."""
    tops = {mark.top for mark in marks if mark.top}
    # Beside percentages, a bare 0.8 or 4 is unlikely to be one.
    shared = min(tops) if len(tops) == 1 and tops != {100} else None
    shares = []
    for mark in marks:
        if not (top := mark.top or shared):
            raise mark.error("does not say what it is out of, as other ratings do. Write it like 4/5 or 80%.")
        if mark.number > top:
            raise mark.error(f"is above the top of its scale, {top:g}. Correct it.")
        shares.append(round(mark.number / top, 9))
    return shares


def _numbers(marks: Sequence[Mark]) -> list[float]:
    """Return the bare numbers. One far from the rest is refused, since it would rescale them all."""
    numbers = [mark.number for mark in marks]
    rare = max(1, int(RARE * len(numbers)))
    usual = sorted(numbers)[rare:-rare]
    if len(set(numbers)) > 2 and usual:  # Any two numbers are thumbs.
        low, high = usual[0], usual[-1]
        for mark in marks:
            if abs(mark.number) > 2 * (max(-low, high) or 1) or mark.number < 0 < low:
                raise mark.error(
                    f"is far from the others, which are mostly from {low:g} to {high:g}. "
                    f"Correct it or, if it is right, add the top of the scale: {mark.text}/TOP."
                )
    return numbers
