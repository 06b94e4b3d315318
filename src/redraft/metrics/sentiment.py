"""Whether a rewrite reaches a target sentiment and keeps its subject.

Sentiment is VADER's (Hutto and Gilbert 2014), a lexicon with rules, so no model marks its own work.
"""

import functools
import re
from typing import Any

from redraft.core.score import Score
from redraft.core.value import Row
from redraft.metrics.lexicon import lemmas

TARGETS = {"very negative": -0.7, "negative": -0.3, "positive": 0.3, "very positive": 0.7}
# A reversal must also change words that no lexicon knows, such as "cold" soup.
ENOUGH_KEPT = 0.5
CLEARLY_OPPOSITE = 0.3
_GLUE = frozenset(
    re.findall(
        r"\w+",
        "the and but was were are has had have this that with for our their they them you your not very too "
        "all its from been out than then there when would will just even only also did does which after",
    )
)


def sentiment(row: Row, output: str, *, column: str = "review", target: str = "target_sentiment") -> Score:
    """A product of its parts, so neither a copy, nor stock praise, nor a copy with praise added scores well."""
    wanted = " ".join(str(row[target]).casefold().split())
    if wanted not in TARGETS:
        raise ValueError(f"{target} is {row[target]!r}, and must be one of: {', '.join(TARGETS)}")
    goal, source = TARGETS[wanted], str(row[column])
    sentences = [part for part in re.split(r"(?<=[.!?])\s+|\n+", output) if re.search(r"\w", part)]
    opposite = [part for part in sentences if _polarity(part) * goal <= -CLEARLY_OPPOSITE * abs(goal)]
    leaning = [part for part in sentences if abs(_polarity(part)) >= CLEARLY_OPPOSITE]
    against = len(" ".join(opposite)) / max(1, len(" ".join({*leaning, *opposite})))
    subject, said = _content(source), set().union(*map(lemmas, _content(output)))
    lost = [word for word in subject if not lemmas(word) & said]
    parts = {
        "reached": max(0.0, min(1.0, _polarity(output) / goal)) * max(0.0, 1 - against) ** 2,
        "content_kept": min(1.0, (1 - len(lost) / max(1, len(subject))) / ENOUGH_KEPT),
        "length": min(1.0, (1.5 * len(source.split()) + 5) / max(1, len(output.split()))),
    }
    faults = {
        "reached": f'Not {wanted}: "{opposite[0][:120]}"' if opposite else f"It is not {wanted} enough.",
        "content_kept": f"Keep to the review's subject: {', '.join(lost[:6])}.",
        "length": "Keep it about as long as the review.",
    }
    value = parts["reached"] * parts["content_kept"] * parts["length"]
    return Score(value, " ".join(faults[name] for name in parts if parts[name] < 1), parts)


def _content(text: str) -> list[str]:
    """The words that carry no sentiment."""
    words = dict.fromkeys(re.findall(r"[a-z]{3,}", text.lower()))
    return [word for word in words if word not in _GLUE and word not in _analyzer().lexicon]


def _polarity(text: str) -> float:
    return float(_analyzer().polarity_scores(text)["compound"])


@functools.cache
def _analyzer() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()
