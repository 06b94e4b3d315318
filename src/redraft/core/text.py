"""Measures of text that need no model."""

from typing import Any


def estimate_tokens(text: str) -> int:
    """For allowances, where the model's tokenizer may be out of reach. Errs high for English."""
    return len(text.encode()) * 2 // 7 + 1


def as_text(value: Any) -> str:
    """A field's value as a model or a person reads it."""
    if isinstance(value, list | tuple):
        items = [as_text(item) for item in value]
        return ("\n" if any("," in item or "\n" in item for item in items) else ", ").join(items)
    return str(value)


def label(field: str) -> str:
    """`target_sentiment` as "Target sentiment"."""
    name = field.replace("_", " ").strip()
    return name[:1].upper() + name[1:]


def words(text: str) -> list[str]:
    """What stands between spaces, less lone punctuation."""
    return [word for word in text.split() if any(character.isalnum() for character in word)]
