"""A tagger for the fields of a JSON object whose values are copied from the input."""

import json
from collections.abc import Callable
from typing import Any, Literal

import regex

from redraft.core.finding import Finding
from redraft.core.value import Row, Value
from redraft.programs.reviewers.trained.fields import Path, get, items, listed, named, put, read, written
from redraft.programs.reviewers.trained.segments import (
    MAX_TOKENS,
    Features,
    Lattice,
    Segment,
    Weights,
    segment_features,
)
from redraft.programs.reviewers.trained.tokens import Token, places, text_of, tokenize, words_of

# A span is proposed at this probability. It is below a half because a missed value costs as much as a wrong one.
CHOSEN = 0.25
_NUMBER = regex.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?")


class Slot(Value):
    """A field that the tagger fills. `blank` is the JSON that labels have in it when empty, or None if it is absent."""

    path: Path
    many: bool
    number: bool
    blank: str | None


def span_features(tokens: list[Token], longest: int) -> Features:
    def own(start: int, end: int) -> list[str]:
        words, shapes = [token.word for token in tokens[start:end]], [token.shape for token in tokens[start:end]]
        short = [f"= {' '.join(words)}", f"=s {' '.join(shapes)}"] if len(words) < 5 else []
        return ["", f"n {min(end - start, 6)}", *short]

    features = segment_features(tokens, longest, own)
    for at, token in enumerate(tokens):
        features.first[at] += [f"near {other.word}" for other in tokens[max(at - 4, 0) : at]]
        features.inside[at].append(f"sn {token.shape} {min(len(token.word), 5)}")
    return features


def locate(data: Any, slots: list[Slot], tokens: list[Token], rank: Callable[[Segment], float]) -> list[Segment | None]:
    """Return the segment of each value in the slots, or None for a value that has no free place among the tokens."""
    values = [(written(item), tag) for tag, slot in enumerate(slots) for item in items(get(data, slot.path))]
    found: list[Segment | None] = []
    # Longest first, so that "York" does not take the place of "New York".
    for value, tag in sorted(values, key=lambda pair: -len(pair[0])):
        options = [Segment(*place, tag) for place in places(value, tokens)]
        found.append(max((new for new in options if _is_free(new, found)), key=rank, default=None))
    return found


def _is_free(new: Segment, taken: list[Any]) -> bool:
    return all(old is None or old.end <= new.start or new.end <= old.start for old in taken)


def _spelling(values: list[Any]) -> list[list[str]]:
    return sorted(words_of(written(value), marks=True) for value in values)


class SpanTagger(Value):
    """Rates the spans that an output's fields copy, and proposes its own. Other fields stay as the output has them.

    Attributes:
        whole: Whether the slots are nearly all that the labels hold, so that the tagger can answer alone.
        sure: The probability from which its spans were nearly always right in cross-validation, if there is one.
        score: Its cross-validated F1.
    """

    kind: Literal["span_tagger"] = "span_tagger"
    name: str = "span tagger"
    columns: tuple[str, ...]
    slots: list[Slot]
    whole: bool
    longest: int
    weights: Weights
    sure: float | None = None
    score: float = 0

    def review(self, inputs: Row, output: str) -> Finding | None:
        text, data = text_of(inputs, self.columns), read(output, structured=True)
        if not 0 < len(tokens := tokenize(text, marks=True)) <= MAX_TOKENS:
            return None
        lattice = self.lattice(tokens)
        chosen, given = self.choose(lattice), locate(data, self.slots, tokens, lattice.marginal)
        values = {span: text[tokens[span.start].start : tokens[span.end - 1].end] for span in chosen}
        if not isinstance(data, dict | list):
            return Finding(source=self.name, value=0, fix=written(self._filled({}, values)) if self.whole else None)
        faults = [
            f'"{value}" belongs in {named(self.slots[span.tag].path)}.'
            for span, value in values.items()
            if span not in given and lattice.marginal(span) >= (self.sure or 2)
        ]
        # The root keeps the probability of a whole tagging from vanishing, so that two poor outputs still differ.
        value = (lattice.probability(filter(None, given)) * 0.001 ** given.count(None)) ** 0.25
        fixed = self._filled(data, values)
        fix = written(fixed) if fixed != data else None
        return Finding(source=self.name, value=value, message=" ".join(faults), fix=fix)

    def answer(self, inputs: Row) -> str | None:
        finding = self.review(inputs, "")
        return finding.fix if finding else None

    def describe(self) -> str:
        return (
            f"Finds the values of {listed([named(slot.path) for slot in self.slots], 20)} in "
            f"{listed(list(self.columns))}, by their words and context. Its cross-validated F1 is {self.score:.0%}."
        )

    def lattice(self, tokens: list[Token]) -> Lattice:
        return Lattice(span_features(tokens, self.longest), self.weights, len(self.slots))

    def choose(self, lattice: Lattice) -> list[Segment]:
        """Return the likeliest spans that don't overlap, with one for each slot that is not a list."""
        chosen: list[Segment] = []
        for new in lattice.likely(CHOSEN):
            if _is_free(new, chosen) and (self.slots[new.tag].many or all(old.tag != new.tag for old in chosen)):
                chosen.append(new)
        return sorted(chosen)

    def _filled(self, data: Any, values: dict[Segment, str]) -> Any:
        from_nothing = not data
        for tag, slot in enumerate(self.slots):
            texts = [text for span, text in values.items() if span.tag == tag]
            new = [json.loads(text) if slot.number and _NUMBER.fullmatch(text) else text for text in texts]
            old = items(get(data, slot.path))
            if not new and (old or (slot.blank and from_nothing)):
                data = put(data, slot.path, json.loads(slot.blank or "null"), drop=slot.blank is None)
            elif _spelling(old) != _spelling(new):
                data = put(data, slot.path, new if slot.many else new[0])
        return data
