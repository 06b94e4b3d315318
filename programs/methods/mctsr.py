"""MCT Self-Refine (Zhang et al. 2024, arXiv 2406.07394): a tree search in which each edge is a critique and a rewrite.

Unlike the paper's code, this never sees a label, identifies nodes by position and not by text, and samples each reward
anew. Grades are capped at 95, so that a higher grade is never worse, and scaled to 0..1, so that the exploration term
has an effect. `rounds` is the number of rollouts. With check feedback, the checks give the reward.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from redraft.core.trajectory import StopReason
from redraft.programs.program import Program
from redraft.programs.settings import Costs, Rounds, Settings
from redraft.programs.steps.critics import Critic, with_check_results
from redraft.programs.steps.step import Models, Step
from redraft.programs.steps.writers import Refiner
from redraft.programs.tree import Tree
from redraft.signatures.rate import grade_signature

DUMMY = "I don't know."
HIGHEST_GRADE = 95
FULL_CHILDREN = 3


class TreeSettings(Settings):
    rounds: Rounds = 3
    exploration: float = Field(default=0.3, ge=0)

    def most_calls(self, costs: Costs) -> int:
        if not costs.spec.checks:
            return costs.draft + 2 + 4 * self.rounds
        return costs.attempt + costs.check + self.rounds * (2 + costs.check)


def value(rewards: Sequence[float]) -> float:
    return (min(rewards) + fmean(rewards)) / 2 if rewards else 0.0


def backed_up(parents: Sequence[int | None], values: Sequence[float]) -> list[float]:
    """Return each node's value averaged with that of its best child. Children must come after their parents."""
    backed = list(values)
    for node in reversed(range(len(values))):
        if children := [backed[child] for child, parent in enumerate(parents) if parent == node]:
            backed[node] = (values[node] + max(children)) / 2
    return backed


def select(parents: Sequence[int | None], rewards: Sequence[Sequence[float]], exploration: float) -> int:
    """Return the node with the highest UCT in the whole tree, among those that are not fully expanded."""
    values = [value(samples) for samples in rewards]
    backed = backed_up(parents, values)

    def is_open(node: int) -> bool:
        children = [values[child] for child, parent in enumerate(parents) if parent == node]
        return len(children) < FULL_CHILDREN or max(children) < values[node]

    def uct(node: int) -> float:
        parent = parents[node]
        visits = 0 if parent is None else len(rewards[parent])
        return backed[node] + exploration * math.sqrt(math.log(visits + 1) / (len(rewards[node]) + 1e-5))

    return max(filter(is_open, range(len(parents))), key=uct)


class Grader(Step):
    name, kin = "grade", "critique"


class TreeSearch(Program):
    name = "mctsr"
    settings_type = TreeSettings
    settings: TreeSettings

    def build(self, models: Models) -> None:
        spec = self.spec
        self.critic, self.refiner = Critic(spec, models), Refiner(spec, models)
        self.grader = None if spec.checks else Grader(spec, grade_signature, models)

    def grow(self, tree: Tree) -> StopReason:
        rewards: list[list[float]] = [[], []]
        tree.standing = [tree.add(self.draft(tree))]
        self._reward(tree, rewards, [0, tree.add(DUMMY, note="dummy root")], 0)
        for rollout in range(1, self.settings.rounds + 1):
            if any((score := tree[node].score) and score.passed for node in tree.standing):
                return "checks_passed"
            node = select([attempt.parent for attempt in tree.attempts], rewards, self.settings.exploration)
            for _, text in tree.fan(lambda node: self._rewrite(tree, node), [node]):
                tree.standing.append(tree.add(text, node))
                rewards.append([])
                self._reward(tree, rewards, [node, tree.last], rollout)
        return "round_limit"

    def _rewrite(self, tree: Tree, node: int) -> str:
        """Critique and rewrite a node. Expansions after the first are sampled, so that they don't repeat it."""
        sample = sum(attempt.parent == node for attempt in tree.attempts) + len(tree.bad_replies)
        tree.record(node, self.critic(tree.inputs, with_check_results(tree[node]), sample).finding)
        return str(self.refiner(tree.inputs, [tree[node]], 0, sample))

    def _reward(self, tree: Tree, rewards: list[list[float]], nodes: list[int], rollout: int) -> None:
        def grade(node: int) -> float:
            if (score := tree[node].score) or not self.grader:
                return score.value if score else 0.0
            given = self.grader.ask(1 + rollout, tree.inputs, draft=tree[node].text).grade
            return float(max(-100, min(given, HIGHEST_GRADE)) + 100) / 200

        for node, reward in tree.fan(grade, nodes):
            rewards[node].append(reward)
            tree.rate(node, value(rewards[node]))
