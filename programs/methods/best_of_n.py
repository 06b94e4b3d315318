"""Best of N: sample several drafts, and rank them by the checks, or by the step scorer if there are no checks."""

from typing import Any, ClassVar

from redraft.core.trajectory import StopReason
from redraft.programs.program import Program
from redraft.programs.settings import Costs, SampleSettings
from redraft.programs.steps.step import Models
from redraft.programs.steps.step_scores import StepScorer
from redraft.programs.tree import Tree

# Drafts are sampled in batches of this size, so that sampling can stop as soon as one passes the checks.
WAVE = 3


class BestOfNSettings(SampleSettings):
    scorer: str | None = None
    rebuilds: ClassVar[dict[str, str]] = {"scorer": "score"}
    offline: ClassVar[dict[str, Any]] = {"scorer": None}

    def most_calls(self, costs: Costs) -> int:
        return self.samples * (costs.attempt + bool(self.scorer or not costs.spec.checks))


class BestOfN(Program):
    """The first draft is the greedy one, so this method starts from the same draft as the loop."""

    name = "best-of-n"
    settings_type = BestOfNSettings
    settings: BestOfNSettings
    usual_feedback = "checks"

    def build(self, models: Models) -> None:
        by_steps = self.settings.scorer or not self.spec.checks
        self.scorer = StepScorer(self.spec, models, self.settings.scorer) if by_steps else None

    def grow(self, tree: Tree) -> StopReason:
        samples = range(self.settings.samples)
        waves = [samples[:1], *(samples[n : n + WAVE] for n in samples[1::WAVE])] if self.spec.checks else [samples]
        for wave in waves:
            for _, text in tree.fan(lambda sample: self.draft(tree, sample), wave):
                tree.add(text)
            if any(attempt.score and attempt.score.passed for attempt in tree.attempts):
                return "checks_passed"
        if scorer := self.scorer:
            for index, scores in tree.fan(lambda i: scorer(tree.inputs, tree[i].text), range(len(tree.attempts))):
                tree.rate(index, scores.rating, scores.steps)
        return "sampled"
