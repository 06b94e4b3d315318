"""What a report must say when a judge gave its scores."""

from statistics import fmean

from redraft.evaluation.report import Report
from redraft.metrics import MODEL_CALLS
from redraft.metrics.aligned import Agreement
from redraft.tasks.judge_file import judge_of
from redraft.tasks.schema import TaskFile

# A text is longer than its draft from this many times its characters.
LONGER = 1.1
FEWEST_GAINS = 3
# The gain comes with length if the texts that grew hold this share of it.
SHARE_OF_THE_GAIN = 0.9


def judge_cautions(task: TaskFile, draft: Report, tuned: Report) -> list[str]:
    """Which aligned judge scored a compile and whether it beats chance, and whether its gains are only length."""
    notes = []
    if judge := judge_of(task):
        agreement = judge.agreement
        notes.append(
            f"The scores are those of the aligned judge on {judge.model}, whose agreement with {agreement.ratings} "
            f"held-out ratings was {100 * agreement.aligned:.1f}. {chance_warning(agreement)}".strip()
        )
    if any(use.use in MODEL_CALLS for use in task.metrics) and (warning := length_warning(draft, tuned)):
        notes.append(warning)
    return notes


def chance_warning(agreement: Agreement) -> str:
    if agreement.beats_guess:
        return ""
    how = "not clearly" if agreement.aligned > agreement.guess else "no"
    return (
        f"The judge is {how} better than chance: a constant guess scores {100 * agreement.guess:.1f}. "
        "Gains by it may mean nothing. Add ratings with comments, or align a stronger model."
    )


def length_warning(draft: Report, tuned: Report) -> str:
    drafts = {row.key: row for row in draft.scored}
    changes = [
        ((row.score or 0.0) - (before.score or 0.0), len(row.output) / len(before.output))
        for row in tuned.scored
        if (before := drafts.get(row.key)) and before.output and row.output
    ]
    total = sum(gain for gain, _ in changes)
    grown = [(gain, growth) for gain, growth in changes if growth >= LONGER]
    gains = [gain for gain, _ in grown]
    if total <= 0 or sum(gain > 0 for gain in gains) < FEWEST_GAINS or sum(gains) < SHARE_OF_THE_GAIN * total:
        return ""
    return (
        f"The judge's gain comes with longer text alone: {len(grown)} outputs grew, by "
        f"{fmean(growth for _, growth in grown) - 1:.0%} on average, and the other {len(changes) - len(grown)} gained "
        "next to nothing. Judges tend to favour length, so read some, or add a `max_words` check."
    )
