"""Self-Refine whose depth is chosen for each input: it refines only while it is unsure and still gaining.

A compile calibrates `confident` on dev. The calls that measure confidence count like any other.
"""

from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from redraft.core.errors import InputError
from redraft.core.trajectory import StopReason
from redraft.programs import rules, votes
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import LoopSettings, Rounds, Samples
from redraft.programs.step_scores import StepScorer
from redraft.programs.steps import Models
from redraft.programs.tree import Tree
from redraft.tasks.assignment import Assignment
from redraft.tasks.task import Task

LEVELS = (1.0, 0.85, 0.7, 0.5)


class AdaptiveSettings(LoopSettings):
    """With no `signal`: the checks where they steer, else agreement where answers compare, else the step scorer."""

    rounds: Rounds = 4
    signal: Literal["checks", "agreement", "scores"] | None = None
    confident: float = Field(default=0.85, gt=0, le=1)
    stop_without_gain: bool = True
    samples: Samples = 2
    scorer: str | None = None


class Adaptive(SelfRefine):
    name = "adaptive"
    settings_type = AdaptiveSettings
    settings: AdaptiveSettings
    usual_feedback = "checks"

    def __init__(self, task: Task | Assignment, model: Models = None, **settings: Any) -> None:
        super().__init__(task, model, **settings)
        usual = "checks" if self.assignment.checks else "agreement" if self.assignment.answer else "scores"
        self.signal = self.settings.signal or usual
        if self.signal == "checks" and not self.assignment.checks:
            raise InputError('the signal "checks" needs [[checks]] in the task, and feedback "checks".')
        if self.signal == "scores":
            self.scorer = StepScorer(self.assignment, self.by_step(model), self.settings.scorer)

    def stop_after_writing(self, tree: Tree) -> StopReason | None:
        stop = super().stop_after_writing(tree)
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
        return max(reversed(rules.finalists(tree.attempts, tree.standing)), key=lambda i: tree[i].rating or 0.0)

    def calls_to_grow(self) -> int:
        signal = {"scores": 1 + self.settings.rounds, "agreement": self.settings.samples * self.drafter.calls}
        return super().calls_to_grow() + int(signal.get(self.signal, 0))

    def policies(self) -> list[dict[str, Any]]:
        return [{"confident": level, "stop_without_gain": stop} for level in LEVELS for stop in (False, True)]

    def _confidence(self, tree: Tree) -> float:
        latest = tree[-1]
        if latest.score and (latest.invalid or self.signal == "checks"):
            return latest.score.value
        if self.signal == "scores":
            return float(self.scorer(tree.inputs, latest.text).rating)
        if all(attempt.invalid for attempt in tree.attempts[:-1]):
            samples = range(1, 1 + self.settings.samples)
            tree.second_opinions = [text for _, text in tree.fan(lambda sample: self.draft(tree, sample), samples)]
        return fmean([self._agreement(latest.text, other) for other in tree.second_opinions] or [0.0])

    def _agreement(self, text: str, other: str) -> float:
        if answer := self.assignment.answer:
            return float((given := answer(text)) is not None and given == answer(other))
        return votes.overlap(text, other)
