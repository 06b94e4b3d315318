"""Building the sets of examples that a search compares."""

import itertools
import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from redraft.core.text import as_text
from redraft.optimizers.proposers.shorten import shortened, size_of
from redraft.optimizers.report import Example
from redraft.programs.steps.step import Step
from redraft.programs.steps.votes import overlap

# The penalty for being similar to an example that is already chosen. Gains are scaled from 0 to 1.
LIKENESS_PENALTY = 0.5
DRAWS = 40
# An example is shortened only if fewer than this many of its size would fit.
FEWEST_IN_A_SET = 4


class Allowance(NamedTuple):
    """The most examples, and tokens, that one step's prompt may hold."""

    examples: int
    tokens: int

    def fitted(
        self, pool: Sequence[Example], inputs: Collection[str], brief: str, step: str, notes: list[str]
    ) -> list[Example]:
        """Shorten the long examples, and leave out any that are still too long. Both are reported in `notes`."""
        short = [shortened(e, inputs, brief, self.tokens // max(1, min(self.examples, FEWEST_IN_A_SET))) for e in pool]
        if any(new is not old for new, old in zip(short, pool, strict=True)):
            notes.append(
                f"Long inputs in the {step} step's examples were shortened to the passages that share the most words "
                "with the rest of the example and the brief. If other passages matter, raise --demo-tokens."
            )
        if any(size_of(example) > self.tokens for example in short):
            notes.append(
                f"Examples for the {step} step that do not fit its {self.tokens} tokens even when shortened were not "
                "tried. Raise --demo-tokens to try them."
            )
        return [example for example in short if size_of(example) <= self.tokens]

    def room_for(self, pool: Sequence[Example], count: int) -> int:
        """Return how many examples fit in a request, up to `count`, even if they are the pool's longest."""
        largest = itertools.accumulate(sorted(map(size_of, pool), reverse=True)[: min(count, self.examples)])
        return sum(size <= self.tokens for size in largest)

    def first_of(self, examples: Iterable[Example], count: int | None = None) -> list[Example]:
        chosen, room = list[Example](), self.tokens
        for example in examples:
            if len(chosen) < min(self.examples, count or self.examples) and size_of(example) <= room:
                chosen.append(example)
                room -= size_of(example)
        return chosen


def can_retrieve(step: Step) -> bool:
    """Whether to try examples that differ for each input. They defeat prompt caching, which a local model needs."""
    return not step.lm.name.startswith("local:")


def windows(pool: list[Example], count: int, allowance: Allowance) -> list[list[Example]]:
    """Return evenly spaced runs of the pool. The first is as long as the allowance permits.

    The others hold at most two thirds of the pool, so that the sets differ even if all of it would fit.
    """
    starts = [number * len(pool) // count for number in range(count)]
    return [allowance.first_of(pool[start:] + pool[:start], 2 * len(pool) // 3 if start else None) for start in starts]


def example_sets(
    pool: Sequence[Example], approvals: Sequence[Example], allowance: Allowance, rng: random.Random
) -> Iterator[list[Example]]:
    """Yield distinct sets of examples, the most promising first.

    A small model copies its examples' style, so most sets come from the one proposer whose critiques gained most.
    """
    if not pool or allowance.examples == 0:
        return
    origins = {example.origin: [e for e in pool if e.origin == example.origin] for example in pool}
    ranked = sorted(origins, key=lambda origin: -sum(example.gain for example in origins[origin]))
    lead, most = origins[ranked[0]], allowance.examples
    recipes = [
        (lead, most, most // 2),
        (lead, (most + 1) // 2, 1),
    ]
    recipes += [
        (list(pool), most, 1),
        *((origins[o], most, most // 2) for o in ranked[1:2]),
    ]
    for draw in range(1, DRAWS):
        among = lead if draw % 3 else list(pool)
        drawn = rng.sample(among, min(len(among), max(1, most - 1)))
        recipes.append((drawn, most, max(1, most // 2) if draw % 2 == 0 else 1))
    seen: list[list[Example]] = []
    for examples, size, approving in recipes:
        chosen = _compose(examples, rng.sample(list(approvals), min(len(approvals), approving)), size, allowance.tokens)
        if not any(len(chosen) == len(known) and all(example in known for example in chosen) for known in seen):
            seen.append(chosen)
            yield chosen


def _compose(pool: Sequence[Example], approvals: Sequence[Example], size: int, tokens: int) -> list[Example]:
    # The best example is placed first, so that an approval never crowds out every critique.
    chosen = complementary(pool, 1, tokens)
    approving = Allowance(size - 1, (tokens - size_of(chosen[0])) * len(approvals) // max(1, size - 1)).first_of(
        approvals
    )
    chosen = complementary(pool, size - len(approving), tokens - sum(map(size_of, approving)), chosen)
    # Approvals go between the others and never last, since a small model leans towards its last example.
    for position, approval in enumerate(approving):
        chosen.insert(min(2 * position + 1, len(chosen) - 1), approval)
    return chosen


def complementary(pool: Sequence[Example], size: int, tokens: int, start: Sequence[Example] = ()) -> list[Example]:
    """Pick examples one at a time, each with the largest gain and least like the others. No draft is used twice."""
    chosen, scale = list(start), max((example.gain for example in pool), default=0.0) or 1.0
    texts = {id(e): " ".join(map(as_text, e.fields.values()))[-2000:] for e in itertools.chain(pool, start)}

    def merit(example: Example) -> float:
        likeness = max((overlap(texts[id(example)], texts[id(other)]) for other in chosen), default=0.0)
        return example.gain / scale - LIKENESS_PENALTY * likeness

    while len(chosen) < size:
        taken, room = [e.fields.get("draft", e.fields) for e in chosen], tokens - sum(map(size_of, chosen))
        fitting = [e for e in pool if e.fields.get("draft", e.fields) not in taken and size_of(e) <= room]
        if not fitting:
            break
        chosen.append(max(fitting, key=merit))
    return chosen
