"""A critic's or a judge's marks on the criteria of a rubric, in the layouts that models write them in."""

import re
from collections.abc import Collection, Mapping
from typing import Any

TOP_MARK = 5

_NUMBER = r"\d{1,3}(?:[.,]\d{1,6})?(?![.,]?\d)"
_MARK = re.compile(
    rf"(?P<mark>{_NUMBER})\**(?: ?(?:/|\uff0f|(?:stars |points )?(?:out of|of|von|sur|de|su|"
    r"из)) ?(?P<top>[1-9]\d{0,2})(?![\d/]))?"
    r"|(?P<stars>[★⭐]{1,5})☆*",
    re.I,
)
_BULLET = re.compile(r"\W*+(?:\d{1,2}[.)]\W++)?")
_LEAD = re.compile(r"\W{0,12}?(?:(?:score|rating|mark)\W{1,8}?)?(?<!^-)(?<! -)(?=[\d★⭐])", re.I)
_TRAILING = re.compile(
    r"[(\[|] ?(?:(?:score|rating|mark):? )?$|(?:score|rating|mark)\W{0,4}$|[.!:\u2013\u2014-] \**$", re.I
)
_AFTER_BARE_NUMBER = re.compile(r"\** ?(?:$|[-\u2013\u2014|(),;.])")
_TABLE_RULE = re.compile(r"\|?(?: ?:?-++:? ?\|?)++")
_PUNCTUATION = " \t*_|:;,()[]-\u2013\u2014\uff1a"
_LONGEST_LINE = 2000


def plain_key(name: str) -> str:
    """A name without its case and separators, so that "Word choice" is "word_choice"."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def by_plain_key(value: Any) -> dict[str, Any]:
    """A JSON object under its plain keys. Any other value gives an empty one."""
    return {plain_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def share(mark: Any) -> float | None:
    """A mark such as 4, "4/5" or {"score": 4} as a share of the top mark, or None if it is no mark."""
    if isinstance(mark, Mapping):
        mark = next((value for key, value in mark.items() if plain_key(key) in ("score", "mark", "rating")), None)
    found = _leading_mark(str(mark)) if isinstance(mark, str | int | float) else None
    return _share(found) if found else None


def marks_in(prose: str, criteria: Collection[str]) -> tuple[dict[str, float], str]:
    """Each criterion's mark as a share of the top mark, and the prose without the marks. Their reasons stay in it."""
    if not criteria:
        return {}, prose
    names = {plain_key(criterion): criterion for criterion in criteria}
    spellings = (r"[ _-]".join(map(re.escape, re.split(r"[ _-]", name))) for name in sorted(criteria, key=len)[::-1])
    named = re.compile(rf"(?<![^\W_])(?:{'|'.join(spellings)})(?![^\W_])", re.I)
    scores: dict[str, float] = {}
    kept: list[str] = []
    heading = ""
    for line in prose.splitlines():
        # A mark may stand on the line under its criterion.
        under_heading = heading and _LEAD.match(line)
        marked = _marks_on(f"{heading}: {line}" if under_heading else line, named)
        if marked and under_heading:
            kept.pop()
        for name, mark, reason in marked:
            scores[names.get(plain_key(name), name)] = mark
            kept += [f"{name}: {reason}"] if reason else []
        kept += [] if marked else [line]
        heading = bare if named.fullmatch(bare := line.strip(_PUNCTUATION + "#")) and not marked else ""
    return scores, "\n".join(_without_table_heads(kept) if scores else kept)


def _marks_on(line: str, named: re.Pattern[str]) -> list[tuple[str, float, str]]:
    """The criterion, mark and reason of each mark on a line that starts with a criterion."""
    bullet = _BULLET.match(line)
    first = named.match(line, bullet.end() if bullet else 0) or named.match(line.replace("_", " ", 2), 2)
    if not first or len(line) > _LONGEST_LINE:
        return []
    names = [first, *(name for name in named.finditer(line, first.end()) if _leading_mark(line[name.end() :]))]
    ends = [*(name.start() for name in names[1:]), len(line)]
    marked = []
    for name, end in zip(names, ends, strict=True):
        rest = line[name.end() : end]
        if mark := _leading_mark(rest):
            reason = rest[mark.end() :].lstrip(_PUNCTUATION + ".")
        elif mark := _trailing_mark(rest):
            reason = _TRAILING.sub(lambda lead: lead[0][0] * (lead[0][0] in ".!"), rest[: mark.start()])
        else:
            return []
        if (value := _share(mark)) is None:
            return []
        marked.append((name[0], value, _trimmed(reason)))
    return marked


def _leading_mark(text: str) -> re.Match[str] | None:
    lead = _LEAD.match(text)
    mark = _MARK.match(text, lead.end()) if lead else None
    # The number in "Length: 3 words too many" is no mark.
    return mark if mark and (mark["top"] or mark["stars"] or _AFTER_BARE_NUMBER.match(text, mark.end())) else None


def _trailing_mark(text: str) -> re.Match[str] | None:
    *_, mark = None, *_MARK.finditer(text)
    closes = mark and mark["top"] and not text[mark.end() :].strip(_PUNCTUATION + ".")
    return mark if mark and closes and _TRAILING.search(text[: mark.start()]) else None


def _share(found: re.Match[str]) -> float | None:
    mark = len(found["stars"]) if found["stars"] else float(found["mark"].replace(",", "."))
    top = int(found["top"] or TOP_MARK)
    return mark / top if mark <= top else None


def _trimmed(reason: str) -> str:
    reason = reason.lstrip(_PUNCTUATION).rstrip(" \t*|,;-")
    return reason.removesuffix(")") if reason.count(")") > reason.count("(") else reason


def _without_table_heads(lines: list[str]) -> list[str]:
    rules = {number for number, line in enumerate(lines) if "|" in line and _TABLE_RULE.fullmatch(line.strip())}
    return [line for number, line in enumerate(lines) if number not in rules and number + 1 not in rules]
