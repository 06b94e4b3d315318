"""Reflexion (Shinn et al. 2023, arXiv 2303.11366): try, and on failure reflect in words and try again.

The checks and `p_correct`, or with neither the step scorer, decide what failed. The paper's HotpotQA runs use the label
for that, and this never does. The stored `memory`, which passes lessons on to other inputs, is not in the paper.
"""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveInt, model_validator

from redraft.core.critique import Critique
from redraft.core.text import as_text
from redraft.core.trajectory import StopReason
from redraft.programs.estimating import EstimatingProgram
from redraft.programs.settings import Costs, PathText, Rounds, ScorerSettings
from redraft.programs.steps.critics import Critic, with_check_results
from redraft.programs.steps.memory import Memory
from redraft.programs.steps.select import finalists
from redraft.programs.steps.step import Models
from redraft.programs.steps.step_scores import StepScorer
from redraft.programs.steps.writers import Refiner
from redraft.programs.tree import Tree

REFLECT = "The draft failed. Say in one or two sentences why, and what to do differently in the next try."
LOOKS_WRONG = "The answer looks wrong."


class ReflexionSettings(ScorerSettings):
    """`reflections` is how many of this input's latest reflections a retry sees."""

    rounds: Rounds = 3
    reflections: PositiveInt = 3
    memory: PathText = None
    learn: bool = False
    rebuilds: ClassVar[dict[str, str]] = {"scorer": "score", "memory": "", "learn": ""}
    offline: ClassVar[dict[str, Any]] = {"scorer": None, "memory": None, "learn": False}

    def most_calls(self, costs: Costs) -> int:
        evaluation = costs.checks + (not (costs.spec.checks or self.threshold))
        return costs.draft + evaluation + self.rounds * (2 + evaluation)

    @model_validator(mode="after")
    def _learns_into_a_file(self) -> "ReflexionSettings":
        if self.learn and not self.memory:
            raise ValueError("learn needs a memory file: add memory=lessons.jsonl")
        return self


class Reflexion(EstimatingProgram):
    name = "reflexion"
    settings_type = ReflexionSettings
    settings: ReflexionSettings
    usual_feedback = "checks"
    has_plain_critic = False

    def build(self, models: Models) -> None:
        memory = self.settings.memory
        self.critic = Critic(self.spec, models, REFLECT)
        self.refiner = Refiner(self.spec, models)
        self.scorer = None if self.spec.checks else StepScorer(self.spec, models, self.settings.scorer)
        self.memory = Memory(Path(memory), learning=self.settings.learn) if memory else None

    def grow(self, tree: Tree) -> StopReason:
        subject = "\n".join(map(as_text, tree.inputs.values()))
        lessons = self.memory.recall(subject) if self.memory else []
        recalled = "\n".join(f"Lesson from a like case: {lesson}" for lesson in lessons)
        latest, reflections = self.add(tree, self.draft(tree, hint=recalled)), list[str]()
        while failure := self._evaluate(tree, latest):
            if len(reflections) == self.settings.rounds:
                return "round_limit"
            recent = reflections[-self.settings.reflections :]
            hint = "\n".join([failure, *(f"Earlier reflection: {reflection}" for reflection in recent)])
            reflect = partial(self.critic, tree.inputs, hint=hint)
            for _, critique in tree.fan(reflect, [with_check_results(tree[latest])]):
                tree.record(latest, critique.finding)
            # If the critic approves or its reply is unusable, the evaluator's message serves as the reflection.
            reflections.append(getattr(tree[latest].critique, "feedback", "") or failure)
            memory = "\n".join(dict.fromkeys([*lessons, *reflections[-self.settings.reflections :]]))
            failed = tree[latest].with_findings(Critique(verdict="revise", feedback=memory).finding)
            repeats = sum(attempt.text == failed.text for attempt in tree.attempts) - 1
            latest = self.add(tree, self.refiner(tree.inputs, [failed], 0, sample=repeats), latest)
        if reflections and self.memory and self.settings.learn:
            self.memory.keep(subject, reflections[-1])
        return self.settled(tree) or "approved"

    def pick_without_estimate(self, tree: Tree) -> int:
        return finalists(tree.attempts, tree.standing)[-1]

    def _evaluate(self, tree: Tree, latest: int) -> str | None:
        """Return a message that says why the latest attempt failed, or `None` if the search has succeeded."""
        tree.standing.append(latest)
        score = tree[latest].score
        if self.settings.threshold:
            return None if self.settled(tree) else (score and score.feedback) or LOOKS_WRONG
        if score or not self.scorer:
            return None if not score or score.passed else score.feedback
        scores = self.scorer(tree.inputs, tree[latest].text)
        tree.rate(latest, scores.answer, scores.steps)
        if scores.answer >= 0.5:
            return None
        return LOOKS_WRONG if scores.first_bad is None else f"Step {scores.first_bad + 1} looks wrong."
