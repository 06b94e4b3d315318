"""Self-Consistency (Wang et al. 2022, arXiv 2203.11171): sample, and return the majority answer.

Sampling stops once the leading answer is 95% sure to win. For free text, the result is the sample most like the others.
"""

from redraft.core.trajectory import StopReason
from redraft.programs.program import Program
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


class SelfConsistency(Program):
    name = "self-consistency"
    settings_type = VoteSettings
    settings: VoteSettings
    usual_feedback = "self"

    def grow(self, tree: Tree) -> StopReason:
        samples, answers = range(self.settings.samples), []
        for wave in [samples[:FIRST_WAVE], *(samples[n : n + WAVE] for n in samples[FIRST_WAVE::WAVE])]:
            for _, text in tree.fan(lambda sample: self.draft(tree, sample), wave):
                answers.append(votes.answer_of(self.spec, tree[tree.add(text)]))
            if votes.settled(answers):
                return "agreed"
        return "sampled"

    def pick(self, tree: Tree) -> int:
        return votes.elect(self.spec, tree.attempts, finalists(tree.attempts))
