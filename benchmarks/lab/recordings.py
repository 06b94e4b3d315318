"""The lab's stored recordings. They hold numbers only: each text is replaced by a number, and each message by "-"."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from redraft.core.attempt import Attempt
from redraft.core.finding import Finding
from redraft.optimizers.record import Recording, Take

FOLDER = Path(__file__).parents[1] / "results" / "lab"


class RecordedRow(NamedTuple):
    """One row, without and with the findings and fixes of the reviewers that were trained on other rows' labels."""

    fold: str
    plain: Recording
    reviewed: Recording


def to_line(row: RecordedRow) -> str:
    texts, answers = list[str](), list[object]()

    def number(value: Any, known: list) -> int:
        if value not in known:
            known.append(value)
        return known.index(value)

    def attempts(take: Take) -> list:
        return [
            [
                *(
                    number(attempt.text, texts),
                    number(answer, answers),
                    round(score, 4),
                    attempt.parent,
                    attempt.fixed_by,
                ),
                [[f.source, round(f.value, 4), f.weight, int(f.objects)] for f in attempt.findings],
            ]
            for attempt, answer, score in zip(take.attempts, take.answers, take.scores, strict=True)
        ]

    views = [
        {
            name: [[take.calls, take.cost, round(take.similarity, 3), attempts(take)] for take in takes]
            for name, takes in view.items()
        }
        for view in (row.plain, row.reviewed)
    ]
    return json.dumps([row.fold, *views], separators=(",", ":"))


def from_line(line: str) -> RecordedRow:
    def attempt(text: int, parent: int | None, fixed_by: str, found: list) -> Attempt:
        findings = [Finding(source=s, value=value, weight=w, message="-" * objects) for s, value, w, objects in found]
        return Attempt(text=str(text), parent=parent, fixed_by=fixed_by, findings=findings)

    def take(calls: int, tokens: int, similarity: float, stored: list) -> Take:
        attempts = [attempt(text, *rest) for text, _, _, *rest in stored]
        return Take(attempts, [one[1] for one in stored], [one[2] for one in stored], calls, tokens, similarity)

    fold, *views = json.loads(line)
    return RecordedRow(fold, *({name: [take(*one) for one in takes] for name, takes in view.items()} for view in views))


def without_checks(row: RecordedRow) -> RecordedRow:
    """Return the row as it would be in a task with no hand-written check: without their findings and their fixes."""

    def bare(take: Take) -> Take:
        checks = {finding.source for attempt in take.attempts for finding in attempt.findings if finding.weight}
        kept = [n for n, attempt in enumerate(take.attempts) if attempt.fixed_by not in checks]
        attempts = [one.but(findings=[f for f in one.findings if not f.weight]) for one in take.attempts]
        parts = ([values[n] for n in kept] for values in (attempts, take.answers, take.scores))
        return Take(*parts, take.calls, take.cost, take.similarity)

    return RecordedRow(row.fold, *({name: list(map(bare, takes)) for name, takes in view.items()} for view in row[1:]))


def load(folder: Path = FOLDER) -> dict[str, list[RecordedRow]]:
    """Return each set's rows, by the set's name."""
    files = sorted(folder.glob("*.jsonl"))
    return {file.stem: [from_line(line) for line in file.read_text("utf-8").splitlines()] for file in files}
