"""Measures of text that need no model."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

_FENCED = re.compile(r"^[ \t]*```[ \t]*(\w*)[^\n`]*\n(.*?)(?:^[ \t]*```|```\s*\Z|\Z)", re.S | re.M)
# Control codes, the marks that reorder text, and halves of characters.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """With whatever would steer a display spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def estimate_tokens(text: str) -> int:
    """For allowances, where the model's tokenizer may be out of reach. Errs high for English."""
    return len(text.encode()) * 2 // 7 + 1


def as_text(value: Any) -> str:
    """A field's value as a model or a person reads it."""
    if isinstance(value, list | tuple):
        items = [as_text(item) for item in value]
        return ("\n" if any("," in item or "\n" in item for item in items) else ", ").join(items)
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict) else str(value)


def label(field: str) -> str:
    """`target_sentiment` as "Target sentiment"."""
    name = field.replace("_", " ").strip()
    return name[:1].upper() + name[1:]


def describe(row: Mapping[str, Any], fields: Iterable[str]) -> str:
    """Fields as labelled lines. As one text, a column may have any name at all."""
    return "\n".join(f"{label(name)}: {as_text(row[name])}" for name in fields)


def words(text: str) -> list[str]:
    """What stands between spaces, less lone punctuation."""
    return [word for word in text.split() if any(character.isalnum() for character in word)]


def fenced(text: str, languages: tuple[str, ...]) -> list[str]:
    """The Markdown code blocks that are marked with one of the languages, or with none."""
    return [textwrap.dedent(body) for language, body in _FENCED.findall(text) if language.lower() in ("", *languages)]


def python_in(text: str) -> str:
    """A reply's program: the first code block that defines something, else its first block, else all of it."""
    blocks = fenced(text, ("python", "python3", "py")) or [text]
    return next((block for block in blocks if re.search(r"^(def|class) ", block, re.M)), blocks[0])


def straight(text: str) -> str:
    """Curly quotes and apostrophes as typed ones."""
    return text.translate(str.maketrans("\u2018\u2019\u201c\u201d", "''\"\""))
