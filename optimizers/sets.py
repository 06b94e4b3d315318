"""Sets of examples worth racing."""

import random
from collections.abc import Sequence

from redraft.core.text import as_text, estimate_tokens
from redraft.optimizers.record import Example
from redraft.programs.similarity import word_similarity

# How much likeness to a chosen example counts against a candidate, whose gain is scaled to 0..1.
LIKENESS_PENALTY = 0.5
DRAWS = 40


def example_sets(
    pool: Sequence[Example], approvals: Sequence[Example], *, most: int, tokens: int, rng: random.Random
) -> list[tuple[str, list[Example]]]:
    """Distinct named sets, the most promising first, each of at most `most` examples and `tokens` tokens.

    A small model copies its examples' style, so most sets keep to one origin: that which gained most in all.
    """
    if not pool or most == 0:
        return []
    origins = {example.origin: [e for e in pool if e.origin == example.origin] for example in pool}
    ranked = sorted(origins, key=lambda origin: -sum(example.gain for example in origins[origin]))
    lead = origins[ranked[0]]
    recipes = [(f"best of {ranked[0]}", lead, most, 1), ("best of all", list(pool), most, 1)]
    recipes += [(f"best of {origin}", origins[origin], most, 1) for origin in ranked[1:2]]
    recipes.append((f"half a set of {ranked[0]}", lead, (most + 1) // 2, 1))
    for draw in range(1, DRAWS):
        source = lead if draw % 3 else list(pool)
        drawn = rng.sample(source, min(len(source), max(1, most - 1)))
        recipes.append((f"draw {draw}", drawn, most, max(1, most // 2) if draw % 2 == 0 else 1))
    sets: list[tuple[str, list[Example]]] = []
    for name, examples, size, approving in recipes:
        chosen = _compose(examples, rng.sample(list(approvals), min(len(approvals), approving)), size, tokens)
        if chosen and not any(_same(chosen, known) for _, known in sets):
            sets.append((name, chosen))
    return sets


def size_of(example: Example) -> int:
    return sum(estimate_tokens(as_text(value)) for value in example.fields.values())


def _compose(pool: Sequence[Example], approvals: Sequence[Example], size: int, tokens: int) -> list[Example]:
    # The best example is placed first, so that an approval never crowds out every critique.
    chosen = _complementary(pool, 1, tokens, [])
    approving: list[Example] = []
    for approval in approvals[: size - 1] if chosen else ():
        if sum(map(size_of, [*chosen, *approving, approval])) <= tokens:
            approving.append(approval)
    chosen = _complementary(pool, size - len(approving), tokens - sum(map(size_of, approving)), chosen)
    # Approvals go between the others and never last, since a small model leans towards its last example.
    for position, approval in enumerate(approving):
        chosen.insert(min(2 * position + 1, len(chosen) - 1), approval)
    return chosen


def _complementary(pool: Sequence[Example], size: int, tokens: int, start: list[Example]) -> list[Example]:
    """Greedily the example that gains most and is least like those before it, one for each row."""
    chosen = list(start)
    scale = max(example.gain for example in pool) or 1.0

    def merit(example: Example) -> float:
        likeness = max((word_similarity(_lesson(example), _lesson(other)) for other in chosen), default=0.0)
        return example.gain / scale - LIKENESS_PENALTY * likeness

    while len(chosen) < size:
        rows = {example.fields["task_input"] for example in chosen}
        room = tokens - sum(map(size_of, chosen))
        fitting = [e for e in pool if e.fields["task_input"] not in rows and size_of(e) <= room]
        if not fitting:
            break
        chosen.append(max(fitting, key=merit))
    return chosen


def _lesson(example: Example) -> str:
    return str(example.fields["critique"]["feedback"] if "critique" in example.fields else example.fields["output"])


def _same(one: list[Example], other: list[Example]) -> bool:
    return len(one) == len(other) and all(any(a.fields == b.fields for b in other) for a in one)
