"""Train rows with their drafts and scores. The drafter and the critic are taught from these."""

from collections.abc import Sequence
from typing import NamedTuple

from redraft.core.attempt import Attempt
from redraft.core.files import digest
from redraft.core.score import Score
from redraft.core.value import Row
from redraft.optimizers.plan import SMALL_SAMPLE
from redraft.optimizers.report import example_of
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.steps.step import Role
from redraft.tasks.spec import TaskSpec

GOOD_SCORE = 0.8


class Case(NamedTuple):
    """A train row, its draft, and the metric's score of that draft."""

    row: Row
    inputs: Row
    draft: Attempt
    score: Score

    def described(self, program: Program, label: str = "", feedback: str = "") -> Row:
        """Return the case as named texts, for a model that writes instructions from faults."""
        return {
            "input": program.spec.describe(self.inputs),
            "draft": self.draft.text,
            "score": f"{self.score.value:.2f} of 1",
            "feedback": feedback or self.score.feedback or self.draft.feedback,
            "right_output": label,
        }


def is_good(spec: TaskSpec, row: Row, text: str, score: float) -> bool:
    """Whether an output of the model's may be shown as an example: it scores well, parses and passes the checks."""
    return score >= GOOD_SCORE and not spec.parse(text)[1] and (not spec.checks or spec.check(row, text).passed)


def draft_cases(trials: Trials, program: Program, rows: Sequence[Row]) -> list[Case]:
    """Draft these rows. The meter answers a repeated request, so later runs of the same drafter reuse the drafts."""
    results = trials.run(program, rows)
    return [
        Case(row, result.inputs, result.trajectory.attempts[0], trials.grade(row, result.trajectory.output))
        for row, result in zip(rows, results, strict=True)
        if result.trajectory
    ]


def find_faults(trials: Trials, drafter: Program, faults: int, calls: float) -> list[Case]:
    """Draft train rows until that many have a fault, or `calls` are spent. `drafter` must have no rounds.

    A drafter makes no mistakes on its own examples. So if they leave too few rows, a third of them is taken out of
    its prompt, and those rows are drafted too.
    """
    step, rows = drafter.drafter, trials.train
    demos = list(step.predict.demos) if getattr(step, "predict", None) else []
    sources = [_rows_shown_by(demo, step, trials) for demo in demos]
    shown = set[int]().union(*sources)
    if 3 * len(unshown := [row for row in rows if id(row) not in shown]) < len(rows):
        unshown = [*unshown, *(row for row in rows[::-1] if id(row) in shown)][: max(1, len(rows) // 3)]
        hidden = set(map(id, unshown))
        step.predict.demos = [demo for demo, own in zip(demos, sources, strict=True) if own.isdisjoint(hidden)]
    floor, cases, done = max(0.0, trials.calls_left - calls), list[Case](), 0
    while (lacking := faults - sum(not case.score.passed for case in cases)) > 0:
        size = int(min(max(lacking, SMALL_SAMPLE, done // 2), (trials.calls_left - floor) // drafter.most_calls))
        if size < 1 or not (batch := unshown[done : done + size]):
            break
        cases += draft_cases(trials, drafter, batch)
        done += len(batch)
    trials.drafted_train_rows = max(trials.drafted_train_rows, done)
    return cases


def _rows_shown_by(demo: Row, step: Role, trials: Trials) -> set[int]:
    """Return the ids of the train rows that an example shows. Those of the task's own are found by their inputs."""
    if (source := trials.example_rows.get(digest(example_of(demo).fields))) is not None:
        return {id(source)}
    return {id(row) for row in trials.train if step.demo(row).items() <= dict(demo).items()}
