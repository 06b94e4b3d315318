"""Self-Consistency (Wang et al. 2022, arXiv 2203.11171): sample, and return the majority answer.

Samples that fail the checks have no vote, and sampling stops once the leading answer is 95% sure to win. For free text,
the result is the sample most like the others. With `p_correct`, an answer's share of the vote is one of its inputs.
"""

from redraft.core.trajectory import StopReason
from redraft.programs.estimating import EstimatingProgram
from redraft.programs.settings import Costs, Samples, SampleSettings
from redraft.programs.steps import votes
from redraft.programs.steps.select import finalists
from redraft.programs.tree import Tree

# The sizes of the batches of samples. Fewer than four samples can't settle a vote.
FIRST_WAVE, WAVE = 4, 2


class VoteSettings(SampleSettings):
    samples: Samples = 8

    def most_calls(self, costs: Costs) -> int:
        return self.samples * costs.attempt


class SelfConsistency(EstimatingProgram):
    name = "self-consistency"
    settings_type = VoteSettings
    settings: VoteSettings
    usual_feedback = "checks"

    def grow(self, tree: Tree) -> StopReason:
        samples = range(self.settings.samples)
        for wave in [samples[:FIRST_WAVE], *(samples[n : n + WAVE] for n in samples[FIRST_WAVE::WAVE])]:
            for _, text in tree.fan(lambda sample: self.draft(tree, sample), wave):
                tree.standing.append(self.add(tree, text))
            if votes.settled([votes.ballot(self.spec, tree, n) for n in tree.standing if not tree[n].failed]):
                return "agreed"
            if self.settings.threshold and (reason := self.settled(tree)):
                return reason
        return "sampled"

    def pick_without_estimate(self, tree: Tree) -> int:
        return votes.elect(self.spec, tree, finalists(tree.attempts, tree.standing))
