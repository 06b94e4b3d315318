"""MCT Self-Refine (Zhang et al. 2024, arXiv 2406.07394): a tree search in which each edge is a critique and a rewrite.

Unlike the paper's code, this never sees a label, identifies nodes by position and not by text, and samples each reward
anew. Grades are capped at 95, so that a higher grade is never worse, and scaled to 0..1, so that the exploration term
has an effect. `rounds` is the number of rollouts. With check feedback, the checks give the reward.
With `p_correct`, that is the reward and takes no call, and expanding the dummy root samples a new draft.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from pydantic import Field

from redraft.core.trajectory import StopReason
from redraft.programs.estimate import NEUTRAL
from redraft.programs.estimating import EstimatingProgram
from redraft.programs.settings import Costs, EstimateSettings, Rounds
from redraft.programs.steps.critics import Critic, with_check_results
from redraft.programs.steps.step import Models, Step
from redraft.programs.steps.writers import Refiner
from redraft.programs.tree import Tree
from redraft.signatures.rate import grade_signature

DUMMY = "I don't know."
# The dummy root where there is a `p_correct`. As an attempt, its text would count against the others' agreement.
NO_ATTEMPT = -1
HIGHEST_GRADE = 95
FULL_CHILDREN = 3


class TreeSettings(EstimateSettings):
    rounds: Rounds = 3
    exploration: float = Field(default=0.3, ge=0)

    def most_calls(self, costs: Costs) -> int:
        if self.weights:
            return costs.attempt + self.rounds * (max(2, costs.draft) + costs.checks)
        if not costs.spec.checks:
            return costs.draft + 2 + 4 * self.rounds
        return costs.attempt + costs.check + self.rounds * (2 + costs.checks)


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


class TreeSearch(EstimatingProgram):
    name = "mctsr"
    settings_type = TreeSettings
    settings: TreeSettings

    def build(self, models: Models) -> None:
        spec = self.spec
        self.critic, self.refiner = Critic(spec, models), Refiner(spec, models)
        self.grader = None if spec.checks else Grader(spec, grade_signature, models)

    def grow(self, tree: Tree) -> StopReason:
        # The nodes are attempts, by their indexes. A node's text may be a reviewer's fix of what the model wrote.
        tree.standing = [self.add(tree, self.draft(tree))]
        dummy = NO_ATTEMPT if self.settings.weights else tree.add(DUMMY, note="dummy root")
        parents: dict[int, int | None] = dict.fromkeys([*tree.standing, dummy])
        rewards: dict[int, list[float]] = defaultdict(list, {NO_ATTEMPT: [NEUTRAL]})
        self._reward(tree, rewards, list(parents), 0)
        for rollout in range(1, self.settings.rounds + 1):
            if reason := self.settled(tree):
                return reason
            nodes = list(parents)
            places = [None if parent is None else nodes.index(parent) for parent in parents.values()]
            node = nodes[select(places, [rewards[node] for node in nodes], self.settings.exploration)]
            # Expansions after the first are sampled, so that they don't repeat it.
            sample = list(parents.values()).count(node) + len(tree.bad_replies)
            for _, text in tree.fan(partial(self._expand, tree, sample), [node]):
                tree.standing.append(child := self.add(tree, text, None if node == NO_ATTEMPT else node))
                parents[child] = node
                self._reward(tree, rewards, [node, child], rollout)
        return "round_limit"

    def _expand(self, tree: Tree, sample: int, node: int) -> str:
        """Critique and rewrite a node."""
        if node == NO_ATTEMPT:
            return self.draft(tree, 1 + sample)
        tree.record(node, self.critic(tree.inputs, with_check_results(tree[node]), sample).finding)
        text: str = self.refiner(tree.inputs, [tree[node]], 0, sample)
        return text

    def _reward(self, tree: Tree, rewards: dict[int, list[float]], nodes: list[int], rollout: int) -> None:
        def grade(node: int) -> float:
            if (estimate := self.reward(tree, node)) is not None:
                return estimate
            if (score := tree[node].score) or not self.grader:
                return score.value if score else 0.0
            given = self.grader.ask(1 + rollout, tree.inputs, draft=tree[node].text).grade
            return float(max(-100, min(given, HIGHEST_GRADE)) + 100) / 200

        for node, reward in tree.fan(grade, [node for node in nodes if node != NO_ATTEMPT]):
            rewards[node].append(reward)
            tree.rate(node, value(rewards[node]))
