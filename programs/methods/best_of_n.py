"""Best of N: sample several drafts, and rank them by the checks and `p_correct`, or with neither by the step scorer.

Unlike a loop of new samples, this draws its samples in parallel.
"""

from redraft.core.trajectory import StopReason
from redraft.programs.estimating import EstimatingProgram
from redraft.programs.settings import Costs, SampleSettings, ScorerSettings
from redraft.programs.steps.step import Models
from redraft.programs.steps.step_scores import StepScorer
from redraft.programs.tree import Tree

# Drafts are sampled in batches of this size, so that sampling can stop as soon as one is good enough.
WAVE = 3


class BestOfNSettings(SampleSettings, ScorerSettings):
    def most_calls(self, costs: Costs) -> int:
        is_scored = self.scorer or not (costs.spec.checks or self.weights)
        return self.samples * (costs.attempt + bool(is_scored))


class BestOfN(EstimatingProgram):
    """The first draft is the greedy one, so this method starts from the same draft as the loop."""

    name = "best-of-n"
    settings_type = BestOfNSettings
    settings: BestOfNSettings
    usual_feedback = "checks"

    def build(self, models: Models) -> None:
        by_steps = self.settings.scorer or not self.spec.checks
        self.scorer = StepScorer(self.spec, models, self.settings.scorer) if by_steps else None

    def grow(self, tree: Tree) -> StopReason:
        samples, can_stop = range(self.settings.samples), self.spec.checks or self.settings.threshold
        for wave in [samples[:1], *(samples[n : n + WAVE] for n in samples[1::WAVE])] if can_stop else [samples]:
            for _, text in tree.fan(lambda sample: self.draft(tree, sample), wave):
                tree.standing.append(self.add(tree, text))
            if reason := self.settled(tree):
                return reason
        if (scorer := self.scorer) and not self.settings.weights:
            for index, scores in tree.fan(lambda i: scorer(tree.inputs, tree[i].text), tree.standing):
                tree.rate(index, scores.rating, scores.steps)
        return "sampled"
