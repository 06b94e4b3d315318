"""Differences between two sequences of tokens. RapidFuzz stays fast on long texts, where difflib does not."""

import itertools
from collections.abc import Sequence

from rapidfuzz.distance import Indel, Levenshtein

# The operation, the start and end in the old sequence, and the start and end in the new one.
Opcode = tuple[str, int, int, int, int]
# The longest common subsequence takes one bit of memory for each pair of tokens, so this is 50 MB.
MAX_TOKEN_PAIRS = 400_000_000


def opcodes(old: Sequence[str], new: Sequence[str]) -> list[Opcode]:
    """Return the operations that turn `old` into `new`, in the form of `difflib.SequenceMatcher.get_opcodes`.

    The operations are "equal", "replace", "delete" and "insert". Adjacent changes are merged into one.
    """
    if len(old) * len(new) <= MAX_TOKEN_PAIRS:
        steps = Indel.opcodes(old, new)
    else:
        steps = Levenshtein.opcodes(old, new, score_hint=0)
    merged = []
    for equal, group in itertools.groupby(steps, key=lambda step: step.tag == "equal"):
        run = list(group)
        start, end, new_start, new_end = run[0].src_start, run[-1].src_end, run[0].dest_start, run[-1].dest_end
        operation = "equal" if equal else "insert" if start == end else "delete" if new_start == new_end else "replace"
        merged.append((operation, start, end, new_start, new_end))
    return merged


def similarity(old: Sequence[str], new: Sequence[str]) -> float:
    """Return the share of tokens that the two sequences have in common and in the same order, from 0 to 1."""
    return Indel.normalized_similarity(old, new)
