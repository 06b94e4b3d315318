"""Self-Refine whose depth is chosen for each input: it refines only while it is unsure and still gaining.

A compile calibrates `confident` on dev. The calls that measure confidence count like any other.
"""

from statistics import fmean
from typing import ClassVar, Literal, Self

from pydantic import Field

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
    """With no `signal`: the checks where they steer, else agreement where answers compare, else the step scorer."""

    rounds: Rounds = 4
    signal: Literal["checks", "agreement", "scores"] | None = None
    confident: float = Field(default=0.85, gt=0, le=1)
    stop_without_gain: bool = True
    samples: Samples = 2
    scorer: str | None = None
    shaping: ClassVar[dict[str, str]] = {**LoopSettings.shaping, "signal": "", "scorer": "score"}
    offline: ClassVar[Row] = {"scorer": None}

    def signal_for(self, spec: TaskSpec) -> str:
        return self.signal or ("checks" if spec.checks else "agreement" if spec.answer else "scores")

    def most_calls(self, costs: Costs) -> int:
        signal = {"scores": 1 + self.rounds, "agreement": self.samples * costs.draft}
        return super().most_calls(costs) + signal.get(self.signal_for(costs.spec), 0)

    def cheaper(self) -> Self | None:
        return super().cheaper() or (self.but(samples=self.samples - 1) if self.samples > 2 else None)

    def to_replay(self, spec: TaskSpec) -> list[Row]:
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

    def first_reason(self, tree: Tree) -> StopReason | None:
        stop = super().first_reason(tree)
        if self.settings.rounds == 0 or stop in ("checks_passed", "repeated"):
            return stop
        confidence = self._confidence(tree)
        tree.update(tree.last, rating=confidence)
        if confidence >= self.settings.confident:
            return "confident"
        if self.settings.stop_without_gain and tree.last and confidence <= (tree[-2].rating or 0.0):
            return stop or "no_gain"
        return stop

    def pick(self, tree: Tree) -> int:
        """The surest; of equals, the last."""
        return max(reversed(finalists(tree.attempts, tree.standing)), key=lambda i: tree[i].rating or 0.0)

    def _confidence(self, tree: Tree) -> float:
        latest = tree[-1]
        if latest.score and (latest.invalid or self.signal == "checks"):
            return latest.score.value
        if self.scorer:
            return float(self.scorer(tree.inputs, latest.text).rating)
        if all(attempt.invalid for attempt in tree.attempts[:-1]):
            samples = range(1, 1 + self.settings.samples)
            tree.second_opinions = [text for _, text in tree.fan(lambda sample: self.draft(tree, sample), samples)]
        return fmean([self._agreement(latest.text, other) for other in tree.second_opinions] or [0.0])

    def _agreement(self, text: str, other: str) -> float:
        if answer := self.spec.answer:
            return float((given := answer(text)) is not None and given == answer(other))
        return votes.overlap(text, other)
