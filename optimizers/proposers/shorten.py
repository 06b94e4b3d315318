"""Shortening a long example to the passages that are relevant to its output."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from math import fsum
from typing import Any

from redraft.core.text import as_text, estimate_tokens
from redraft.optimizers.report import Example

GAP = "[...]"
# What a provider counts for an image, roughly. Its length in base64 says nothing.
MEDIA_TOKENS = 300
# The brief's words are matched by this many letters, so that "liability" finds "liable".
STEM = 4
_MEDIA = re.compile(r"<<CUSTOM-TYPE-START-IDENTIFIER>>.*?<<CUSTOM-TYPE-END-IDENTIFIER>>", re.S)


def tokens_of(value: Any) -> int:
    text, media = _MEDIA.subn("", as_text(value))
    return estimate_tokens(text) + media * MEDIA_TOKENS


def size_of(example: Example) -> int:
    return sum(map(tokens_of, example.fields.values()))


def shortened(example: Example, inputs: Collection[str], brief: str, tokens: int) -> Example:
    """Cut long `inputs` down to the sentences, lines or list items that share the rarest words with the other fields.

    Words of the brief count half. If the output is a class, such as "high", they are the only clue.
    """
    sizes = {name: tokens_of(value) for name, value in example.fields.items()}
    long = [
        name for name in inputs if sizes.get(name, 0) > tokens / 3 and not _MEDIA.search(as_text(example.fields[name]))
    ]
    if sum(sizes.values()) <= tokens or not long:
        return example
    rest = [as_text(value) for name, value in example.fields.items() if name not in long]
    room = max(tokens / 3, tokens - sum(sizes[name] for name in sizes if name not in long)) / len(long)
    own, stems = _words(" ".join(rest)), {word[:STEM] for word in _words(brief) if len(word) >= STEM}

    def weight(word: str) -> float:
        return 1.0 if word in own else 0.5 if word[:STEM] in stems else 0.0

    return example.but(fields=example.fields | {name: _cut(example.fields[name], weight, room) for name in long})


def _cut(value: Any, weight: Callable[[str], float], room: float) -> Any:
    """Return the value's best parts that fit. A list keeps its length, so a passage keeps its number."""
    is_list = isinstance(value, list)
    parts = [as_text(part) for part in value] if is_list else re.split(r"(?<=[.!?] )|(?<=[\n\u3002])", as_text(value))
    words = [_words(part) for part in parts]
    spread = Counter(word for own in words for word in own)
    kept: dict[int, str] = {}
    for index in sorted(range(len(parts)), key=lambda n: -fsum(weight(word) / spread[word] for word in words[n])):
        if tokens_of(parts[index]) <= room:
            kept[index] = parts[index]
        elif not kept:
            kept[index] = _cut(parts[index], weight, room) if is_list else f"{parts[index][: int(3 * room)]} {GAP} "
        room -= tokens_of(kept.get(index, ""))
    if is_list:
        return [kept.get(index, GAP) for index in range(len(parts))]
    return "".join(kept.get(n, f"{GAP} " if n == 0 or n - 1 in kept else "") for n in range(len(parts))).strip()


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
