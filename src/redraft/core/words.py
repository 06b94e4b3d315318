"""Words in any script, including those that are written without spaces."""

import unicodedata

import regex

from redraft.core.text import straight

UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED_LETTER = regex.compile(rf"(?=\w)[{UNSPACED}]")
# Korean has spaces, but joins its particles to the word before.
_JOINS_BEFORE, _JOINS_AFTER = rf"[^\W_{UNSPACED}]_*", rf"_*[^\W_{UNSPACED}\p{{Hangul}}]"
# Typeset hyphens, and characters that can't be seen.
_AS_TYPED = str.maketrans("\u2010\u2011", "--", "\u00ad\u200b\u2060\ufeff")
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_MEANINGFUL = (
    r"(?<=\d)(?:[-/:]|\.(?!0+\b(?!\.\d))|,(?!\d{3}\b))(?=\d)"  # Within a number, but for 1,000 and 5.0.
    r"|(?<![\w)%-])(?:-(?=\p{Sc}?\.?\d)|(?<!\.)\.(?=\d))"  # Before a number.
    r"|(?<=\w)[-#](?![\w-])|%|!(?==)"
)
_PUNCTUATION = regex.compile(rf"(?:{_MEANINGFUL})(*SKIP)(*FAIL)|(?<=\d)\.0+\b|(?<!\S)\+(?=\d)|[\p{{P}}`|~]")
_TOKEN = regex.compile(rf"(?=[{UNSPACED}])\X|[^\s{UNSPACED}\p{{Sc}}%<=>]+|\S")


def words(text: str) -> list[str]:
    """What stands between spaces, less lone punctuation. ICU's dictionaries divide the scripts that have no spaces."""
    pieces = []
    for piece in text.split():
        pieces += _divided(piece) if _UNSPACED_LETTER.search(piece) else [piece]
    return [piece for piece in pieces if any(character.isalnum() for character in piece)]


def contains(text: str, phrase: str) -> bool:
    """Whether the phrase is there as whole words, in any case. Where no space would divide words, anywhere will do."""
    text, phrase = _folded(text), _folded(phrase)
    # The plain test comes first, because a long phrase is expensive to compile into a pattern.
    return phrase in text and regex.search(as_whole_words(phrase), text) is not None


def as_whole_words(phrase: str) -> str:
    """A pattern for the phrase, with any white space between its words."""
    before = "" if _UNSPACED_LETTER.match(phrase) else f"(?<!{_JOINS_BEFORE})"
    after = "" if _UNSPACED_LETTER.match(phrase[-1:]) else f"(?!{_JOINS_AFTER})"
    return before + r"\s+".join(map(regex.escape, phrase.split())) + after


def tokens(text: str) -> list[str]:
    """Return the words and symbols without case or punctuation. In a script without spaces, each character is one.

    Marks that change a meaning stay, as in -5, 3.5, 1/2, C#, C++ and O-.
    """
    bare = _PUNCTUATION.sub("", _folded(text).translate(_MINUS_SIGNS))
    return [str(token) for token in _TOKEN.findall(bare)]


def as_typed(text: str) -> str:
    """With a keyboard's quotes and hyphens, and nothing invisible."""
    return straight(text).translate(_AS_TYPED)


def segments(text: str) -> list[str]:
    """The whole text as words and marks, each with the space before it. In a script without spaces, as characters."""
    return [str(segment) for segment in regex.findall(rf"\s*(?:[^\W{UNSPACED}]+|(?=\S)\X)|\s+", text)]


def _divided(piece: str) -> list[str]:
    from icu4py.breakers import WordBreaker

    # Only those scripts go to ICU, so that APP-7 is one word in any sentence.
    runs = regex.findall(rf"([{UNSPACED}]+)|([^{UNSPACED}\uff01\uff0c\uff1a\uff1b\uff1f]+)", piece)
    return [word for unspaced, other in runs for word in (WordBreaker(unspaced, "und") if unspaced else [other])]


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", as_typed(text)).casefold().split())
