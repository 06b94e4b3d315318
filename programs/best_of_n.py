"""Best of N: distinct drafts, ranked by the checks or, with none, by the step scorer."""

from typing import Any

from redraft.core.trajectory import StopReason
from redraft.programs.program import Program
from redraft.programs.settings import Samples, Settings
from redraft.programs.step_scores import StepScorer
from redraft.programs.steps import Models
from redraft.programs.tree import Tree
from redraft.tasks.assignment import Assignment
from redraft.tasks.task import Task

# Drafts come in waves, since the checks may pass before all are made.
WAVE = 3


class BestOfNSettings(Settings):
    samples: Samples = 4
    scorer: str | None = None


class BestOfN(Program):
    """The greedy draft comes first, so that sampling starts no worse off than the loop."""

    name = "best-of-n"
    settings_type = BestOfNSettings
    settings: BestOfNSettings
    usual_feedback = "checks"

    def __init__(self, task: Task | Assignment, model: Models = None, **settings: Any) -> None:
        super().__init__(task, model, **settings)
        by_steps = self.settings.scorer or not self.assignment.checks
        self.scorer = StepScorer(self.assignment, self.by_step(model), self.settings.scorer) if by_steps else None

    def grow(self, tree: Tree) -> StopReason:
        samples = range(self.settings.samples)
        waves = (
            [samples[:1], *(samples[n : n + WAVE] for n in samples[1::WAVE])] if self.assignment.checks else [samples]
        )
        for wave in waves:
            for _, text in tree.fan(lambda sample: self.draft(tree, sample), wave):
                tree.add(text)
            if any(attempt.score and attempt.score.passed for attempt in tree.attempts):
                return "checks_passed"
        if scorer := self.scorer:
            for index, scores in tree.fan(lambda i: scorer(tree.inputs, tree[i].text), range(len(tree.attempts))):
                tree.update(index, rating=scores.rating, step_scores=scores.steps)
        return "sampled"

    def calls_to_grow(self) -> int:
        return self.settings.samples * (self._calls_to_write + bool(self.scorer))
