"""The parts of an acronym's quality that can be measured."""

import functools
import re

from redraft.core.score import Score
from redraft.core.value import Row
from redraft.metrics.lexicon import is_word

SHORTEST, LONGEST = 3, 7
SMALL_WORDS = frozenset(["a", "an", "and", "at", "by", "for", "from", "in", "of", "on", "the", "to", "with"])
# A title word may give up to this many of its first letters, as "radio" gives RADAR two.
LETTERS_PER_WORD = 3
_ONSET = "(?:[bcfgps]l|[bcdfgpt]r|s[ckmnptw]|s[cpt]r|spl|[cpstw]h|[cst]hr|[dt]w|qu|[^aeiou])?"
_CODA = "(?:(?:[lr][^aeiouhjqwy]|m[bp]|n[cdgkt]|s[kpt]|[cfp]t|[cpst]h|ck|ff|tt|ght|[^aeiouhjq])s?)?"
_SAYABLE = re.compile(f"(?:{_ONSET}[aeiouy]{{1,2}}{_CODA})+")


def acronym(row: Row, output: str, *, column: str = "title") -> Score:
    """The other parts count only as far as the letters come from the title: any short word would have them all."""
    text = output.strip().strip("*\"'`.")
    letters = re.sub(r"[.-]", "", text).lower()
    if not re.fullmatch("[a-z]{2,12}", letters):
        return Score(0, "Reply with the acronym alone: one word of letters.")
    words = tuple(re.findall("[a-z]+", str(row[column]).lower().replace("'", "")))
    drawn, used = _draw(letters, words)
    main_words = sum(word not in SMALL_WORDS for word in words)
    spans_title = min(1.0, 2 * used / max(1, main_words)) if used > 1 or main_words == 1 else 0.0
    parts = {
        "letters": (drawn / len(letters)) ** 2 * spans_title,
        "pronounceable": float(bool(_SAYABLE.fullmatch(letters))),
        "known_word": float(len(letters) >= SHORTEST and is_word(letters)),
        "length": float(SHORTEST <= len(letters) <= LONGEST),
    }
    faults = {
        "letters": f"Take the letters of {text} from the starts of the title's words, in order, and use most words.",
        "pronounceable": f"{text} is hard to say as a word.",
        "known_word": f"{text} is not an English word.",
        "length": f"Use {SHORTEST} to {LONGEST} letters.",
    }
    value = parts["letters"] * (1 + parts["pronounceable"] + parts["known_word"] + parts["length"]) / 4
    return Score(value, " ".join(faults[name] for name in parts if parts[name] < 1), parts)


@functools.lru_cache(maxsize=10_000)
def _draw(letters: str, words: tuple[str, ...]) -> tuple[int, int]:
    """The most letters that the words' starts can give in order, and how many main words then give some."""
    if not letters or not words:
        return 0, 0
    options = [_draw(letters[1:], words), _draw(letters, words[1:])]
    for size in range(1, min(LETTERS_PER_WORD, len(letters)) + 1):
        if words[0].startswith(letters[:size]):
            drawn, used = _draw(letters[size:], words[1:])
            options.append((drawn + size, used + (words[0] not in SMALL_WORDS)))
    return max(options)
