"""A tagger for outputs that are the input with some words deleted."""

from bisect import bisect_left
from typing import Literal

from redraft.core.finding import Finding
from redraft.core.value import Row, Value
from redraft.programs.reviewers.trained.fields import listed
from redraft.programs.reviewers.trained.segments import Features, Lattice, Segment, Weights, segment_features
from redraft.programs.reviewers.trained.tokens import EDGE, Token, text_of, tokenize, words_of

# The tagger leaves a longer text alone.
MAX_WORDS = 120


def deletions(source: list[str], kept: list[str]) -> list[Segment] | None:
    """Return the fewest and earliest runs whose deletion turns `source` into `kept`, or None if there are none."""
    # For each place just after the last word matched, the best runs that lead there. The last word is the end.
    paths: dict[int, list[Segment]] = {0: []}
    for word in [*kept, None]:
        paths = {
            at + 1: min(options, key=lambda runs: (len(runs), runs))
            for at, other in enumerate([*source, None])
            if other == word
            and (options := [runs + [Segment(to, at, 0)] * (to < at) for to, runs in paths.items() if to <= at])
        }
        if not paths:
            return None
    return paths[len(source) + 1]


def edit_features(tokens: list[Token], longest: int, cues: list[str]) -> Features:
    """Describe each run by its words, by where the `cues` are, and by how it resembles the words that follow it."""
    padded, size = [*tokens, EDGE, EDGE], len(tokens)
    words = [token.word for token in padded]
    is_cue = [word in cues for word in words]
    cue_places = [*(at for at in range(size) if is_cue[at]), size]

    def likeness(one: int, other: int) -> str:
        if words[one] == words[other]:
            return "word"
        if words[one][:2] == words[other][:2] or words[one][-2:] == words[other][-2:]:
            return "affix"
        return f"shape {padded[one].shape}" if padded[one].shape == padded[other].shape else "none"

    def own(start: int, end: int) -> list[str]:
        cue = cue_places[bisect_left(cue_places, start)]
        names = ["", f"n {min(end - start, 8)}", f"like {likeness(start, end)}", f"then {likeness(start + 1, end + 1)}"]
        if words[start] in words[end + 1 : end + 4]:
            names.append("soon again")
        if cue >= end:
            return [*names, "no cue"]
        lead, rest = cue - start, size - end
        names += [f"lead {min(lead, 6)}", f"lead {min(lead, 3)} {start == 0}", f"tail {min(end - cue, 6)}"]
        if lead:
            names += [f"rest {max(min(rest - lead, 3), -3)}", f"cue like {likeness(start, end)}"]
            names.append(f"echo {likeness(cue - 1, min(end + lead - 1, size))}")
        return names

    features = segment_features(tokens, longest, own)
    for at, word in enumerate(words[:size]):
        later = [word in words[at + 1 :], any(words[at : at + 2] == words[to : to + 2] for to in range(at + 1, size))]
        features.inside[at] += [f"again {later}", f"seen {word in words[:at]}", f"cue {is_cue[at]}"]
        features.inside[at].append(f"g {tokens[at].before[:3]}")
        features.first[at] += [
            f"[cue {is_cue[at - 1]} {is_cue[at]}",
            f"[again {later} {words[at - 1] in words[at:size]}",
        ]
        features.last[at] += [f"]cue {is_cue[at]} {is_cue[at + 1]}", f"]seen {words[at + 1] in words[:at]}"]
    return features


class EditTagger(Value):
    """Rates the deletions that an output makes, and proposes the input with the likeliest ones.

    Attributes:
        cues: The words that the labels nearly always delete.
        capital: Whether the labels start with a capital letter.
        sure: The probability from which its texts were nearly always right in cross-validation, if there is one.
        score: The share of its texts that were exactly right in cross-validation.
    """

    kind: Literal["edit_tagger"] = "edit_tagger"
    name: str = "edit tagger"
    columns: tuple[str, ...]
    cues: list[str]
    capital: bool
    longest: int
    weights: Weights
    sure: float | None = None
    score: float = 0

    def review(self, inputs: Row, output: str) -> Finding | None:
        text, given = text_of(inputs, self.columns), words_of(output)
        if not 0 < len(tokens := tokenize(text)) <= MAX_WORDS:
            return None
        words, lattice = [token.word for token in tokens], self.lattice(tokens)
        best, implied = lattice.best(), deletions(words, given)
        kept = [at for at in range(len(tokens)) if not any(run.start <= at < run.end for run in best)]
        # The root keeps the probability of a whole tagging from vanishing, so that two poor outputs still differ.
        if given == [words[at] for at in kept]:
            return Finding(source=self.name, value=lattice.probability(best) ** 0.25)
        value = 0 if implied is None else lattice.probability(implied) ** 0.25
        runs = [f'"{text[tokens[run.start].start : tokens[run.end - 1].end]}"' for run in best]
        advice = (
            f"Delete {listed(runs)} from the input, and keep the rest." if runs else "Keep every word of the input."
        )
        message = advice if lattice.probability(best) >= (self.sure or 2) else ""
        return Finding(source=self.name, value=value, message=message, fix=self._joined(text, tokens, kept) or None)

    def answer(self, inputs: Row) -> str | None:
        finding = self.review(inputs, "")
        return finding.fix if finding else None

    def describe(self) -> str:
        cues = f" Words that nearly always go: {listed(self.cues)}." if self.cues else ""
        return (
            f"Deletes runs of words from {listed(list(self.columns))}.{cues} "
            f"It was exactly right on {self.score:.0%} of the rows in cross-validation."
        )

    def lattice(self, tokens: list[Token]) -> Lattice:
        return Lattice(edit_features(tokens, self.longest, self.cues), self.weights, 1)

    def _joined(self, text: str, tokens: list[Token], kept: list[int]) -> str:
        """Return the kept words with their punctuation. Where a run was deleted, the plainer of its two gaps stays."""
        joined, previous = "", -1
        for at in kept:
            gap = min(tokens[previous + 1].before, tokens[at].before, key=len)
            joined += gap + text[tokens[at].start : tokens[at].end]
            previous = at
        joined = (joined + text[tokens[-1].end :]).strip() if kept else ""
        return joined[:1].upper() + joined[1:] if self.capital else joined
