"""Self-Refine with a number of rounds that adapts to each input: it refines while its confidence is low and rising.

With a fitted `p_correct`, this is only a preset of the loop: rewrites and new samples until `stop_probability`. The
code here measures confidence where there is none. The calls that it takes count toward the cost.
"""

from statistics import fmean
from typing import ClassVar, Literal, Self

from pydantic import Field

from redraft.core.attempt import Attempt
from redraft.core.errors import InputError
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import Costs, LoopSettings, Rounds, Samples
from redraft.programs.steps import votes
from redraft.programs.steps.select import finalists
from redraft.programs.steps.step import Models
from redraft.programs.steps.step_scores import StepScorer
from redraft.programs.tree import Tree
from redraft.tasks.spec import TaskSpec

LEVELS = (1.0, 0.85, 0.7, 0.5)


class AdaptiveSettings(LoopSettings):
    """`signal` is the measure of confidence.

    By default it is the checks' score if they give the feedback, else agreement between samples if the task's answers
    can be compared, and otherwise the step scorer's rating.
    """

    rounds: Rounds = 4
    signal: Literal["checks", "agreement", "scores"] | None = None
    confident: float = Field(default=0.85, gt=0, le=1)
    stop_without_gain: bool = True
    samples: Samples = 2
    scorer: str | None = None
    rebuilds: ClassVar[dict[str, str]] = {**LoopSettings.rebuilds, "signal": "", "scorer": "score"}
    offline: ClassVar[Row] = {"scorer": None}

    @property
    def names_a_reward(self) -> bool:
        return bool(self.signal or self.scorer)

    def signal_for(self, spec: TaskSpec) -> str:
        return self.signal or ("checks" if spec.checks else "agreement" if spec.answer else "scores")

    def cheaper(self) -> Self | None:
        return super().cheaper() or (self.but(samples=self.samples - 1) if self.samples > 2 else None)

    def to_stop_at(self, threshold: float | None) -> Row:
        # A doubtful draft may have no feedback to rewrite it from, but it can be sampled again.
        repair = ("rewrite", *["resample"] * (self.rounds - 1)) if self.repair == ("rewrite",) else self.repair
        return super().to_stop_at(threshold) | {"repair": repair}

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        if self.threshold:
            return super().to_replay(spec)
        return [{"confident": level, "stop_without_gain": stop} for level in LEVELS for stop in (False, True)]


class Adaptive(SelfRefine):
    name = "adaptive"
    settings_type = AdaptiveSettings
    settings: AdaptiveSettings
    usual_feedback = "checks"

    def build(self, models: Models) -> None:
        super().build(models)
        self.signal = self.settings.signal_for(self.spec)
        if self.signal == "checks" and not self.spec.checks:
            raise InputError('the signal "checks" needs [[checks]] in the task, and feedback "checks".')
        self.scorer = StepScorer(self.spec, models, self.settings.scorer) if self.signal == "scores" else None

    def calls_for(self, costs: Costs) -> int:
        # Each of the model's texts is scored, and so is the critic's fix of it.
        scored = (1 + self.settings.rounds) * (1 + self.policy.applies_edits)
        signal = {"scores": scored, "agreement": self.settings.samples * costs.draft}
        return super().calls_for(costs) + (0 if self.settings.threshold else signal.get(self.signal, 0))

    def stop_reason(self, tree: Tree) -> StopReason | None:
        stop = super().stop_reason(tree)
        is_measured = self.settings.rounds and tree.attempts and not self.settings.threshold
        if not is_measured or stop in ("checks_passed", "repeated", "bad_reply"):
            return stop
        current = self.policy.current(tree)
        if (confidence := tree[current].rating) is None:
            tree.rate(current, confidence := self._confidence(tree, tree[current]))
        if confidence >= self.settings.confident:
            return "confident"
        earlier = [attempt.rating for attempt in tree.attempts[:current] if attempt.rating is not None]
        if self.settings.stop_without_gain and earlier and confidence <= earlier[-1]:
            return stop or "no_gain"
        return stop

    def pick(self, tree: Tree) -> int:
        """Return the attempt with the highest confidence. The loop's own ranking breaks ties."""
        return max(finalists(tree.attempts), key=lambda i: (tree[i].rating or 0.0, self.policy.rank(tree, i)))

    def _confidence(self, tree: Tree, attempt: Attempt) -> float:
        if attempt.score and (attempt.invalid or self.signal == "checks"):
            return attempt.score.value
        if self.scorer:
            return float(self.scorer(tree.inputs, attempt.text).rating)
        if not tree.second_opinions:
            samples = range(1, 1 + self.settings.samples)
            tree.second_opinions = [text for _, text in tree.fan(lambda sample: self.draft(tree, sample), samples)]
        return fmean([self._agreement(attempt.text, other) for other in tree.second_opinions] or [0.0])

    def _agreement(self, text: str, other: str) -> float:
        if answer := self.spec.answer:
            return float((given := answer(text)) is not None and given == answer(other))
        return votes.overlap(text, other)
