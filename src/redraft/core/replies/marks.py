"""Reads a critic's or a judge's marks on the criteria of a rubric."""

import re
from collections.abc import Collection
from typing import Any

TOP_MARK = 5
_MARK = r"(?P<mark>\d{1,3}(?:\.\d{1,6})?)\**(?: ?(?:/|out of) ?(?P<top>[1-9]\d{0,2}))?"
# Only punctuation may follow a mark, so "Length: 3 words too many" has none.
_MARK_END = r"(?= ?(?:$|[-\u2013\u2014|(),;:.*](?!\d)))"


def plain_key(name: str) -> str:
    """Return a name without its case and separators, so that "Word choice" equals "word_choice"."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def by_plain_key(value: Any) -> dict[str, Any]:
    """Return a JSON object with `plain_key` applied to its keys. Any other value gives an empty one."""
    return {plain_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def share(mark: Any) -> float | None:
    """Return a mark such as 4, "4/5" or {"score": 4} as a share of the top mark, or `None` if it is no mark."""
    found = re.match(_MARK + _MARK_END, str(by_plain_key(mark).get("score", mark)))
    if not found:
        return None
    value = float(found["mark"]) / int(found["top"] or TOP_MARK)
    return value if value <= 1 else None


def marks_in(prose: str, criteria: Collection[str]) -> tuple[dict[str, float], str]:
    """Return the marks that are written like "Clarity: 4/5", and the prose without the lines that hold only marks."""
    scores, kept = {}, []
    for line in prose.splitlines():
        rest = line
        for criterion in criteria:
            name = "[ _-]".join(map(re.escape, re.split("[ _-]", criterion)))
            pattern = rf"(?:^|[,;])[\W\d]{{0,8}}{name}\W{{1,8}}(?<!-)(?P<given>{_MARK}){_MARK_END}"
            if (found := re.search(pattern, line, re.I)) and (value := share(found["given"])) is not None:
                scores[criterion], rest = value, rest.replace(found[0], "")
        if rest == line or re.search(r"\w", rest):
            kept.append(line)
    return scores, "\n".join(kept)
