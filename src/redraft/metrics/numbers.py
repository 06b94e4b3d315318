"""Finds a text's final numeric answer, and says whether two such answers are the same.

math-verify does more algebra, but it takes 2e3 for 2e4, and its time limit works only in the main thread.
"""

import re
from decimal import Decimal
from typing import NamedTuple

from redraft.metrics.notation import DECIMAL, plain_numbers

SCALES = {
    **{"hundred": 2, "thousand": 3, "k": 3, "lakh": 5, "million": 6, "mn": 6, "crore": 7, "billion": 9, "bn": 9},
    **{
        "mln": 6,
        "bln": 9,
        "trillion": 12,
        "百": 2,
        "千": 3,
        "万": 4,
        "萬": 4,
        "亿": 8,
        "億": 8,
        "%": -2,
        "percent": -2,
    },
}
# 0.333 stands for a third, and 0.3 does not.
LEAST_PLACES, LEAST_DIGITS = 3, 2
FLOAT_NOISE = Decimal("1e-7")

_SCALE = "|".join(SCALES)
_SIGN = r"(?:(?<![A-Za-z0-9)%])-[$€£¥]?)?"
_PLAIN = r"(?:\d+(?:\.\d+)?|(?<![A-Za-z0-9.])\.\d+)"
_NUMBER = re.compile(
    r"(?<![\d:])(?P<clock>\d{1,4}(?::\d{1,4})++)(?!\.?\d)(?: ?(?P<half>[ap])\.?m\b)?"
    rf"|(?P<sign>{_SIGN})(?:(?<![\d./)])(?:(?P<whole>\d{{1,9}}) )?(?P<above>{DECIMAL})/(?P<below>{DECIMAL})(?![\d/])"
    rf"|(?P<decimal>{_PLAIN}))"
    rf"(?P<scales>(?:[ -]?(?:{_SCALE})s?(?![a-z])(?<! k)){{0,3}})",
    re.I,
)
_BOXED = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+)\}")
# "The answer is 70 on all 5 baskets", or the number in bold.
_ANNOUNCED = re.compile(
    r"(?:\banswer(?: is)?|####|(?<![\w%])\*\*)[ :*$\\(]{0,9}(?:about |approximately )?[$€£¥]?(?=-?\.?\d)", re.I
)
# A statement of the answer that stands even if a check, a remark or a further question comes after it.
_STATED = re.compile(
    r"<answer>[^<\d]{0,20}\d[^<]{0,80}</answer>|^#### ?[-$]{0,2}\d[\d.,/]*+ *$"
    r"|(?:\bfinal answer(?: is)?|^[#* ]{0,6}answer(?=\**:)|\bthe answer is)[\s:*$\\(€£¥-]{1,12}\d"
    r"(?:[^.\n]|\.\S){0,200}+",
    re.I | re.M,
)
SECOND_THOUGHTS = re.compile(
    r"\b(?:wait|actually|oops|sorry|correction|mistake|wrong|incorrect|instead|should be|but|however|then)\b|\bno,",
    re.I,
)
# The digits of CO2, ft2 and x_1 are no numbers. Those of Rs5 are.
_IN_A_NAME = re.compile(r"(?<![A-Za-z\d])(?!Rs|USD|EUR)(?:[A-Za-z]++\d)++(?![.,]?\d)|(?<=\w)_(?:\d++|\{\d++\})")
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|[\n。]")


class Number(NamedTuple):
    """`value` is before any `scale`, the power of ten of "million", "%" or the like.

    `places` counts the decimals as written. `clock` holds the parts of a time or a ratio, and `half` "a" or "p".
    """

    value: Decimal
    text: str
    places: int = 0
    scale: int = 0
    clock: tuple[int, ...] = ()
    half: str = ""

    @property
    def scaled(self) -> Decimal:
        return self.value.scaleb(self.scale) if self.scale else self.value

    @property
    def amount(self) -> Decimal:
        """The one value to count it under. Answers to one question say "50" and "50%" more often than "0.5"."""
        return self.scaled if self.scale > 0 else self.value

    @property
    def time_of_day(self) -> tuple[int, ...]:
        hour, *rest = self.clock
        return (hour % 12 + 12 * (self.half == "p") if self.half else hour, *rest)


def final_numbers(text: str) -> list[Number]:
    """The text's numbers up to its answer: the last boxed, else one that it calls the answer, else the last."""
    for boxed in reversed(_BOXED.findall(text)):
        if numbers := [number for _, number in _read(_without_names(plain_numbers(boxed)))]:
            return numbers
    stated = list(_STATED.finditer(text))
    if stated and not SECOND_THOUGHTS.search(text, stated[-1].end()):
        text = text[: stated[-1].end()]
    plain = _without_names(plain_numbers(text))
    found = _read(plain)
    if not found:
        return []
    last = found[-1][0]
    sentence = max((end.end() for end in _SENTENCE_END.finditer(plain, 0, last.start() + 1)), default=0)
    marks = {mark.end() for mark in _ANNOUNCED.finditer(plain, sentence)}
    announced = [index for index, (match, _) in enumerate(found) if match.start() in marks]
    if announced and _only_explains(plain[found[announced[-1]][0].end() : last.start()]):
        found = found[: announced[-1] + 1]
    return [number for _, number in found]


def expected_numbers(label: str) -> list[Number]:
    """A label's answer. One that is little but numbers, such as a date, a pair or "5 ft 3 in", is all of them."""
    numbers, words = final_numbers(label), re.findall(r"[^\W\d]{2,}", label)
    is_worked = re.search(r"\n|: |#|\\|[\d)%] ?=|\b(?:or|is)\b|\S ?\(", label.strip())
    return numbers[-1:] if is_worked or len(words) > len(numbers) else numbers


def same_number(one: Number, other: Number) -> bool:
    if one.clock and other.clock:
        return one.time_of_day == other.time_of_day or (one.clock == other.clock and not (one.half and other.half))
    if one.clock or other.clock:
        # 3:00 is 3, and 2:30 is neither 2 nor 30.
        time, number = (one, other) if one.clock else (other, one)
        return not any(time.clock[1:]) and time.clock[0] == number.value
    if {one.scale, other.scale} == {0, SCALES["%"]} and one.value == other.value:
        return True  # A percent sign is a unit, which a label may leave out. "Million" is part of the number.
    return _close(one.scaled, other.scaled) or _rounds_to(one, other) or _rounds_to(other, one)


def last_number(text: str) -> float | None:
    """The text's answer as a float."""
    numbers = final_numbers(text)
    return float(numbers[-1].amount) if numbers else None


def numbers_in(text: str) -> list[float]:
    """Every number in the text, with a fraction's or a time's parts on their own."""
    return [float(re.sub("[$€£¥]", "", found)) for found in re.findall(_SIGN + _PLAIN, plain_numbers(text))]


def _only_explains(rest: str) -> bool:
    """Whether what follows an announced number leaves it standing, as "+ 4 = 7" and "or maybe 8" do not."""
    if not re.match(r"\**,? ?(?!(?:or|and|but|no|to|plus|minus|times|x)\b)(?:[^\W\d]|\()", rest):
        return False
    return not re.search(r"=|\b(?:so|total)\b", re.split(r"\(|\b(?:since|because|as)\b", rest)[0])


def _without_names(plain: str) -> str:
    rest = _IN_A_NAME.sub("x", plain)
    return rest if re.search(r"\d", rest) else plain


def _read(plain: str) -> list[tuple[re.Match[str], Number]]:
    return [(match, _number(match)) for match in _NUMBER.finditer(plain)]


def _number(match: re.Match[str]) -> Number:
    text = match[0][:40]
    if match["clock"]:
        parts = tuple(map(int, match["clock"].split(":")))
        value = sum((Decimal(part) / 60**place for place, part in enumerate(parts[:4])), Decimal(0))
        return Number(value, text, clock=parts, half=(match["half"] or "").lower())
    digits = (match["decimal"] or match["below"])[:2000]
    value, places = Decimal(digits), len(digits.partition(".")[2])
    if match["above"] and value:
        value, places = Decimal(match["whole"] or 0) + Decimal(match["above"][:2000]) / value, 0
    scale = sum(SCALES.get(name.lower(), 0) for name in re.findall(_SCALE, match["scales"], re.I))
    return Number(value.copy_negate() if match["sign"] else value, text, places, scale)


def _close(one: Decimal, other: Decimal) -> bool:
    """Equal but for the noise of floating point, such as a program prints."""
    return abs(one - other) <= min(FLOAT_NOISE * max(abs(one), abs(other)), Decimal("1e-3"))


def _rounds_to(exact: Number, rounded: Number) -> bool:
    is_precise = rounded.places >= LEAST_PLACES and len(rounded.value.as_tuple().digits) >= LEAST_DIGITS
    is_finer = exact.places > rounded.places or "/" in exact.text
    unit = Decimal(1).scaleb(-rounded.places)
    return is_precise and is_finer and exact.scale == rounded.scale and abs(exact.value - rounded.value) < unit
