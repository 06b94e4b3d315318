"""Self-Consistency (Wang et al. 2022, arXiv 2203.11171): sample, and return the commonest answer.

It stops once the leader is all but sure. On free text it returns the sample that agrees most with the rest.
"""

from redraft.core.trajectory import StopReason
from redraft.programs import rules, votes
from redraft.programs.program import Program
from redraft.programs.settings import Samples, Settings
from redraft.programs.tree import Tree

# Fewer samples than the first wave can't settle a vote.
FIRST_WAVE, WAVE = 4, 2


class VoteSettings(Settings):
    samples: Samples = 8


class SelfConsistency(Program):
    name = "self-consistency"
    settings_type = VoteSettings
    settings: VoteSettings
    usual_feedback = "self"

    def grow(self, tree: Tree) -> StopReason:
        samples, answers = range(self.settings.samples), []
        for wave in [samples[:FIRST_WAVE], *(samples[n : n + WAVE] for n in samples[FIRST_WAVE::WAVE])]:
            for _, text in tree.fan(lambda sample: self.draft(tree, sample), wave):
                answers.append(votes.answer_of(self.assignment, tree[tree.add(text)]))
            if votes.settled(answers):
                return "agreed"
        return "sampled"

    def pick(self, tree: Tree) -> int:
        return votes.elect(self.assignment, tree.attempts, rules.finalists(tree.attempts))

    def calls_to_grow(self) -> int:
        return self.settings.samples * self._calls_to_write
