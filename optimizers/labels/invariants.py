"""Mining the rules that the labels keep."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from redraft.optimizers.labels.shape import Labels
from redraft.programs.reviewers.trained.fields import Path, get, items, written
from redraft.programs.reviewers.trained.invariants import Invariants, Rule, format_of

# A rule is kept if at most this share of right outputs is expected to break it.
MAX_DOUBT = 0.1


def mine_invariants(labels: Labels, classified: Path | None) -> Invariants | None:
    """Return the rules with enough evidence, if any. `classified` is a field that a classifier showed to be classes."""
    rules = [
        rule.but(doubt=round(rule.doubt, 3))
        for rule in _candidates(labels)
        if rule.doubt <= MAX_DOUBT or (rule.test == "classes" and rule.path == classified)
    ]
    return Invariants(columns=labels.columns, structured=labels.structured, rules=rules) if rules else None


def _candidates(labels: Labels) -> Iterator[Rule]:
    for path in labels.objects:
        yield _closed_set("keys", path, [items(get(data, path)) for data in labels.data])

    # Copied fields share their evidence. Where other fields are not copied, a rare one may be so by chance.
    sizes = {path: labels.counts(path).total() for path in labels.copied}
    copied = [path for path, size in sizes.items() if size >= 10 or len(sizes) == len(labels.values)]
    shared = _doubt(sum(labels.copied[path] for path in copied), sum(sizes[path] for path in copied))
    for path in copied:
        yield Rule(test="copied", path=path, doubt=max(shared, labels.copied[path] / sizes[path]))

    for path, rows in labels.values.items():
        values = [item for row in rows for item in row]
        # A bare number is often the answer alone, where the output shows its working too.
        numbers = all(set(format_of(value)) <= set('"9-.,') for value in values)
        if path in labels.copied or (numbers and not path and not labels.structured):
            continue
        if not any(character.isalpha() for value in values for character in written(value)):
            yield _closed_set("format", path, [[format_of(item) for item in row] for row in rows if row])
        elif labels.could_be_classes(path):
            yield _closed_set("classes", path, [row for row in rows if row])
        elif not labels.structured:
            rule = Rule(test="words", path=path, doubt=1)
            broken = sum(bool(rule.faults(*pair)) for pair in zip(labels.data, labels.texts, strict=True))
            yield rule.but(doubt=_doubt(broken, len(rows)))


def _closed_set(test: Any, path: Path, rows: list[list[Any]]) -> Rule:
    """Return the rule that no other value occurs. Its doubt is Good-Turing's: the share of rows with a unique value."""
    keys = [list(dict.fromkeys(map(json.dumps, row))) for row in rows]
    counts = Counter(key for row in keys for key in row)
    novel = sum(any(counts[key] == 1 for key in row) for row in keys)
    allowed = [json.loads(key) for key, _ in counts.most_common()]
    return Rule(test=test, path=path, allowed=allowed, doubt=_doubt(novel, len(rows)) if allowed else 1)


def _doubt(exceptions: int, rows: int) -> float:
    return (exceptions + 1) / (rows + 2)
