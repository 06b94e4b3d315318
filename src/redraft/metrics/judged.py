"""Scores that a model gives. With no `model`, the judge is the model that drafts."""

from typing import NamedTuple

from redraft.core.score import Score
from redraft.core.text import as_text, describe
from redraft.core.value import Row


class Subject(NamedTuple):
    """What a judge is told of the task."""

    brief: str
    inputs: tuple[str, ...]
    rubric: dict[str, str]


def judge(
    row: Row, output: str, *, subject: Subject, angles: list[str] | None = None, model: str | None = None
) -> Score:
    """Marks on the task's rubric, or on some `angles` of it. It never sees the label."""
    from redraft.models.judge import judge_model, rate  # DSPy takes a while to import.

    rubric = {angle: subject.rubric[angle] for angle in angles or subject.rubric}
    return rate(judge_model(model), subject.brief, rubric, describe(row, subject.inputs), output, explain=True)


def pairwise_judge(row: Row, output: str, *, label: str, subject: Subject, model: str | None = None) -> Score:
    """Against the label, in both orders: 1 for two wins, a half for one."""
    from redraft.models.judge import judge_model, losses

    brief = "\n".join([subject.brief, *subject.rubric.values()])
    lost = losses(judge_model(model), brief, describe(row, subject.inputs), output, as_text(row[label]), explain=True)
    verdict = ("", "The judge finds it no better than the reference text.", "The judge prefers the reference text.")
    return Score(1 - len(lost) / 2, " ".join([verdict[len(lost)], *lost[:1]]).strip())
