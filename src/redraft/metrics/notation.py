"""Rewrites the many ways to write a number (grouped, in LaTeX, as a power) as plain decimals and fractions."""

import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

DECIMAL = r"(?:\d+(?:\.\d+)?|\.\d+)"
# How deep LaTeX's roots and fractions may nest.
DEEPEST = 4

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{FRACTION SLASH}": "/"})
_SHORT = r"\d{1,30}(?:\.\d{1,30})?"
_START = r"(?<![\d.])"
_EXPONENT = r"\^(?:[{(] ?([-+]?\d{1,3}) ?[})]|([-+]?\d{1,3})(?!\.?\d))"


def plain_numbers(text: str) -> str:
    text = re.sub("⁻?[⁰¹²³⁴-⁹]+", lambda power: f"^{power[0].translate(_SUPERSCRIPTS)}", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    # NFKC would make a decimal comma of the one that Chinese has between numbers.
    text = unicodedata.normalize("NFKC", text.replace("\N{FULLWIDTH COMMA}", ", ")).translate(_SIGNS)
    text = re.sub(r"\{,\}|,\\!", ",", text)
    text = re.sub(r"\\[,;: ]", " ", text).replace("\\$", "$").replace("\\%", "%")
    text = re.sub(r"(?i)(?:\bnegative|(?:^|(?<=\bis )|(?<=[:=] ))minus) (?=[$€£¥]?\d)", "-", text)
    # After a currency sign, "m" is no metre.
    text = re.sub(r"([$€£¥][\d.,]{1,12}) ?([mbt])\b", _spelled_out, text, flags=re.I)
    text = re.sub(r"(?<![\w.])(\d[\d.,]{0,11})([MB])\b", _spelled_out, text)
    text = re.sub(r"\\(?:text|mathrm|mathbf|textbf|mbox)\{([^{}]*)\}", r"\1", text)
    text = re.sub(
        r"(?<![\w.,/:])[1-9]\d{0,2}(?:[ _'\u2019]\d{3})++(?![\d/:])", lambda run: re.sub(r"\D", "", run[0]), text
    )
    text = re.sub(r"(?<!\d)\d++(?:[.,]\d++)++", lambda run: _ungrouped(run[0]), text)
    for _ in range(DEEPEST):
        before = text
        for pattern, value in _FORMULAS:
            text = pattern.sub(lambda match, value=value: _worked_out(match, value), text)  # type: ignore[misc]
        if text == before:
            break
    # What is left of a power belongs to a unit, as in m^2.
    return re.sub(rf"(?<=[^\W\d]){_EXPONENT}|(?<=\d)( ?[ckm]?m)[23]\b", lambda unit: unit[3] or "", text)


def _spelled_out(match: re.Match[str]) -> str:
    return match[1] + {"m": " million", "b": " billion", "t": " trillion"}[match[2].lower()]


def _ungrouped(run: str) -> str:
    """Digits with points and commas among them. Where both readings fit, as for 1,200, it is English."""
    if re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?", run):
        return run.replace(",", "")
    if re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}|\d+,\d+", run):
        return run.replace(".", "").replace(",", ".")
    # A list, a date or a version.
    return run.replace(",", ", ") if "," in run or run.count(".") == 1 else run.replace(".", ". ")


def _worked_out(match: re.Match[str], value: Callable[..., Decimal | str]) -> str:
    try:
        result = value(*(group for group in match.groups() if group is not None))
    except ArithmeticError:
        return match[0]
    if isinstance(result, str):
        return result
    return f"{result:f}" if result.is_finite() and abs(result.adjusted()) < 1000 else match[0]


def _times(factor: str, value: Decimal) -> Decimal:
    return Decimal(factor or 1) * value


def _fraction(whole: str, sign: str, above: str, below: str) -> Decimal | str:
    if (above + below).isdigit():
        return f"{whole} {sign}{above}/{below}".lstrip()
    return Decimal(sign + above) / Decimal(below) * Decimal(whole or 1)


_FORMULAS: list[tuple[re.Pattern[str], Callable[..., Decimal | str]]] = [
    (re.compile(pattern), value)
    for pattern, value in (
        (rf"(?<![\w.])({_SHORT})[eE]([-+]?\d{{1,3}})(?!\w)", lambda a, n: Decimal(a).scaleb(int(n))),
        (
            rf"{_START}({_SHORT}) ?(?:[x*\u00b7\u00d7]|\\times|\\cdot) ?10{_EXPONENT}",
            lambda a, n: Decimal(a).scaleb(int(n)),
        ),
        (rf"{_START}({_SHORT}){_EXPONENT}", lambda a, n: Decimal(a) ** int(n)),
        (
            rf"{_START}({_SHORT}|)(?:\\sqrt|√)(?:[{{(]({_SHORT})[}})]| ?({_SHORT}))",
            lambda factor, a: _times(factor, Decimal(a).sqrt()),
        ),
        (rf"{_START}({_SHORT})(?:\\pi\b|π)", lambda factor: _times(factor, Decimal(str(math.pi)))),
        (r"(?<=\{)\\pi(?=\})", lambda: Decimal(str(math.pi))),
        (rf"{_START}(?:(\d{{1,9}}) ?|())\\[dt]?frac\{{(-?)({_SHORT})\}}\{{({_SHORT})\}}", _fraction),
        (rf"{_START}(\d{{1,4}})万(\d)千", lambda myriads, thousands: f"{myriads}{thousands}000"),
        (rf"{_START}(\d{{1,4}})万(\d{{4}})", lambda myriads, rest: myriads + rest),
        (r"\\[dt]?frac(\d)(\d)", lambda above, below: f"{above}/{below}"),
    )
]
