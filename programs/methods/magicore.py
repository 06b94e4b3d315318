"""MAgICoRe (Chen et al. 2024, arXiv 2409.12147): vote on easy inputs; on hard ones, review and refine first.

Unlike the paper, this uses one step scorer in place of two trained reward models. Its confidence divides the answers'
entropy by the maximum for that number of samples, because the paper's test calls every input easy at three samples or
fewer. The mean reward is measured on train rows, and the best solutions are carried from round to round.
With `p_correct`, that is the reward and decides which inputs are easy, and the step scorer only guides the reviews.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Any, Self

from pydantic import Field

from redraft.core.score import Unit
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.programs.estimating import EstimatingProgram
from redraft.programs.settings import Costs, SampleSettings, ScorerSettings
from redraft.programs.steps import votes
from redraft.programs.steps.critics import Critic, with_check_results
from redraft.programs.steps.select import finalists
from redraft.programs.steps.step import Models
from redraft.programs.steps.step_scores import StepScorer, StepScores, split_steps
from redraft.programs.steps.writers import Refiner
from redraft.programs.tree import Tree

CONFIDENT = 0.5


class MagicoreSettings(SampleSettings, ScorerSettings):
    """A compile measures `mean_reward`, which depends on the scorer. Without it, only agreement makes an input easy."""

    samples: int = Field(default=3, ge=2, le=256)
    mean_reward: Unit | None = None

    def most_calls(self, costs: Costs) -> int:
        return self.samples * (costs.attempt + 1 + self.rounds * (3 + costs.checks))


def confidence(answers: Sequence[Hashable | None], weights: Sequence[float]) -> float:
    """Return 1 if all the weight is on one answer, down to 0 if all answers differ. A missing answer is unique."""
    shares: dict[Hashable, float] = defaultdict(float)
    for position, (answer, weight) in enumerate(zip(answers, weights, strict=True)):
        shares[(position,) if answer is None else answer] += weight
    if len(answers) < 2 or not (total := sum(weights)):
        return 0.0
    entropy = -sum(share / total * math.log(share / total) for share in shares.values() if share)
    return 1 - entropy / math.log(len(answers))


def is_easy(answers: Sequence[Hashable | None], rewards: Sequence[float], mean_reward: float | None) -> bool:
    """Whether the majority's solutions are rated above the mean reward, or the answers largely agree."""
    majority = answers[votes.plurality(answers)]
    if majority is None:
        return False
    quality = fmean(reward for answer, reward in zip(answers, rewards, strict=True) if answer == majority)
    return (mean_reward is not None and quality >= mean_reward) or confidence(answers, rewards) >= CONFIDENT


class Magicore(EstimatingProgram):
    name = "magicore"
    settings_type = MagicoreSettings
    settings: MagicoreSettings

    def build(self, models: Models) -> None:
        spec = self.spec
        self.critic, self.refiner = Critic(spec, models), Refiner(spec, models)
        self.scorer = StepScorer(spec, models, self.settings.scorer)

    def grow(self, tree: Tree) -> StopReason:
        solved = tree.fan(lambda sample: self.draft(tree, sample), range(self.settings.samples))
        self._keep_best(tree, [self.add(tree, text) for _, text in solved])
        for sample in range(self.settings.rounds):
            if not tree.standing or self._easy(tree):
                return "confident"
            self._review_and_refine(tree, sample)
        return "round_limit"

    def pick_without_estimate(self, tree: Tree) -> int:
        return votes.elect(self.spec, tree, finalists(tree.attempts, tree.standing), weighted=True)

    def calibrated(self, inputs: Sequence[Row]) -> Self:
        def reward(row: Row) -> float | None:
            tree = Tree(self.spec, row)
            self._keep_best(tree, [tree.add(self.draft(tree))])
            return tree[0].rating

        if self.settings.weights:
            return self
        rewards = [found for _, found in Tree(self.spec, {}).fan(reward, inputs) if found is not None]
        return self.with_settings(mean_reward=fmean(rewards)) if rewards else self

    def _review_and_refine(self, tree: Tree, sample: int) -> None:
        """Run one round. Later rounds are sampled, so that a solution that was kept does not get the same review."""
        if self.settings.weights:
            self._score(
                tree, [n for n in tree.standing if len(split_steps(tree[n].text)) > 1 and not tree[n].step_scores]
            )
        for index, critique in tree.fan(lambda index: self._review(tree, index, sample), tree.standing):
            tree.record(index, critique.finding)
        faulted = [index for index in tree.standing if tree[index].feedback]
        refined = tree.fan(lambda index: self.refiner(tree.inputs, [tree[index]], 0, sample), faulted)
        self._keep_best(tree, [self.add(tree, text, index) for index, text in refined])

    def _score(self, tree: Tree, solutions: list[int]) -> None:
        for index, scores in tree.fan(lambda index: self.scorer(tree.inputs, tree[index].text), solutions):
            outcome = scores._replace(answer=score.value) if (score := tree[index].score) else scores
            tree.rate(index, outcome.rating, scores.steps)

    def _keep_best(self, tree: Tree, new: list[int]) -> None:
        if not self.settings.weights:
            self._score(tree, new)
        ranked = sorted([*tree.standing, *new], key=lambda index: self.rank(tree, index), reverse=True)
        tree.standing = ranked[: self.settings.samples]

    def _easy(self, tree: Tree) -> bool:
        if self.spec.checks or self.settings.threshold:
            return bool(self.settled(tree))
        answers = [votes.ballot(self.spec, tree, index) for index in tree.standing]
        rewards = [self.reward(tree, index) or tree[index].rating or 0.0 for index in tree.standing]
        return is_easy(answers, rewards, self.settings.mean_reward)

    def _review(self, tree: Tree, index: int, sample: int) -> Any:
        """Ask the critic for a review, and tell it each step's score and which step is the first bad one."""
        chain = tree[index]
        marks = ", ".join(f"step {n}: {round(10 * score)}/10" for n, score in enumerate(chain.step_scores, 1))
        bad = StepScores(chain.step_scores, 0).first_bad
        pointer = "" if bad is None else f". Look first at step {bad + 1}: {split_steps(chain.text)[bad]}"
        return self.critic(
            tree.inputs, with_check_results(chain), sample, hint=marks and f"the steps scored {marks}{pointer}"
        )
