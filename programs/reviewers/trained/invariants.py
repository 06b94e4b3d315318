"""Rules that the labels keep, and the nearest output that keeps them too."""

import json
from typing import Any, Literal

import regex
from rapidfuzz import fuzz, utils

from redraft.core.finding import Finding
from redraft.core.value import Row, Value
from redraft.programs.reviewers.trained.fields import Path, get, items, listed, named, put, read, written
from redraft.programs.reviewers.trained.tokens import places, text_of, tokenize, words_of

# A broken rule gets a message only if at most this share of right outputs is expected to break it.
SURE = 0.05
# How alike two names must be, from 0 to 100, for one to be taken as a misspelling of the other.
ALIKE = 70
_RULES = {
    "keys": "The keys of {field} are among: {allowed}.",
    "classes": "The values of {field} are among: {allowed}.",
    "format": "The values of {field} have the form {allowed} (9 is a digit, and a is a word).",
    "copied": "The values of {field} are copied from the input.",
    "words": "Every word of {field} is a word of the input.",
}


def format_of(value: Any) -> str:
    """Return a value's form, such as "99:99" with its quotes. Every number has the same form."""
    if type(value) in (int, float):
        return "9"
    return str(regex.sub(r"\d", "9", regex.sub(r"[\p{L}\p{M}]+", "a", json.dumps(value, ensure_ascii=False))))


def _nearest(value: Any, options: list[Any], least: float) -> Any:
    def likeness(option: Any) -> float:
        pair = [utils.default_process(written(side)[:200]) for side in (value, option)]
        return (fuzz.token_set_ratio(*pair) + fuzz.ratio(*pair)) / 2

    best = max(options, key=likeness, default=None)
    return best if likeness(best) >= least else None


class Rule(Value):
    """One thing that holds for a field in the labels. `doubt` is the estimated share of right outputs that break it."""

    test: Literal["keys", "classes", "format", "copied", "words"]
    path: Path
    allowed: list[Any] = []
    doubt: float

    def describe(self, most: int) -> str:
        return _RULES[self.test].format(field=named(self.path), allowed=listed(self.allowed, most))

    def faults(self, value: Any, text: str) -> list[Any]:
        """Return the keys, items or words of the field's value that break the rule."""
        if self.test == "words":
            known = set(words_of(text))
            return [word for word in words_of(written(value)) if word not in known]
        if self.test == "copied":
            return [item for item in items(value) if not places(written(item), tokenize(text, marks=True))]
        if self.test == "format":
            return [item for item in items(value) if format_of(item) not in self.allowed]
        return [item for item in (items(value) if value != "" or self.path else [""]) if item not in self.allowed]

    def fixed(self, value: Any, faults: list[Any], text: str) -> Any:
        """Return the nearest value that keeps the rule. A wrong key, item or word with nothing near it is dropped."""
        if self.test == "words":
            source = [text[token.start : token.end] for token in tokenize(text)]
            for token in reversed([token for token in tokenize(value) if token.word in faults]):
                near = _nearest(token.word, source, ALIKE)
                value = value[: token.start - (not near and token.before == " ")] + (near or "") + value[token.end :]
            return value.strip()
        if isinstance(value, dict):
            names = {key: self._replacement(key, text, ALIKE) if key in faults else key for key in value}
            return {new: value[old] for old, new in names.items() if new == old or (new and new not in value)}
        if isinstance(value, list):
            new = [self._replacement(item, text, ALIKE) if item in faults else item for item in value]
            return [item for at, item in enumerate(new) if item is not None and item not in new[:at]]
        return self._replacement(value, text, 1 if self.test == "classes" else ALIKE)

    def _replacement(self, value: Any, text: str, least: float) -> Any:
        if self.test == "format":
            is_count = isinstance(value, str) and value.isdecimal() and len(value) < 19 and "9" in self.allowed
            return int(value) if is_count else value
        if self.test != "copied":
            return _nearest(value, self.allowed, least)
        tokens, size = tokenize(text), len(words_of(written(value)))
        runs = [tokens[at : at + length] for at in range(len(tokens)) for length in range(max(size - 1, 1), size + 2)]
        return _nearest(value, [text[run[0].start : run[-1].end] for run in runs], least)


class Invariants(Value):
    """Gives 1 to an output that keeps every rule, and otherwise the product of the broken rules' doubts."""

    kind: Literal["invariants"] = "invariants"
    name: str = "invariants"
    columns: tuple[str, ...]
    structured: bool
    rules: list[Rule]

    def review(self, inputs: Row, output: str) -> Finding | None:
        text, data = text_of(inputs, self.columns), read(output, self.structured)
        if data is None:
            return Finding(source=self.name, value=0, message="The output must be JSON.")
        value, messages, fixed = 1.0, [], data
        for rule in self.rules:
            field = get(fixed, rule.path)
            if faults := rule.faults(field, text):
                value *= rule.doubt
                if rule.doubt <= SURE:
                    messages.append(f'{rule.describe(100)} That is not so for "{listed(faults)[:200]}".')
                new = rule.fixed(field, faults, text)
                fixed = put(fixed, rule.path, new, drop=new is None)
        fix = written(fixed) if fixed not in (data, None, "") else None
        return Finding(source=self.name, value=value, message="\n".join(messages), fix=fix)

    def answer(self, inputs: Row) -> str | None:
        return None

    def describe(self) -> str:
        copied = [named(rule.path) for rule in self.rules if rule.test == "copied"]
        lines = [rule.describe(12) for rule in self.rules if rule.test != "copied"]
        return " ".join([*lines, _RULES["copied"].format(field=listed(copied, 20))] if copied else lines)
