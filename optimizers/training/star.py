"""STaR (Zelikman et al. 2022, arXiv 2203.14465): train the base model on right attempts, until dev stops improving.

Unlike in the paper, a refinement that ends right counts as an attempt, so the model learns to get the loop's gain in
one call. A teacher, if given, writes the first round's attempts, and later those for the rows that the student fails.
"""

from itertools import chain
from typing import ClassVar

from redraft.core.value import Row
from redraft.models.metered import MeteredLM
from redraft.optimizers.training.attempts import Writer, best
from redraft.optimizers.training.rows import Collected, TrainingRow
from redraft.optimizers.training.student import Student
from redraft.optimizers.training.training import Count, Options, Share, Stage, Training, rose
from redraft.programs.program import Program


class SupervisedOptions(Options):
    min_score: Share = 1.0


class StarOptions(SupervisedOptions):
    iterations: Count = 3


class Star(Training):
    name = "star"
    options_type: ClassVar[type[Options]] = StarOptions

    def collect_first(self) -> Collected:
        return self.right_attempts("round-1")

    def train(self, student: Student) -> Stage:
        collected = self.collect_first()
        kept = self.add_stage(collected, self.learn(student, collected))
        if self.options.iterations == 1 or not rose(kept.dev, self.dev_score("base", self.base)):
            return kept
        for number in range(2, self.options.iterations + 1):
            collected = self.right_attempts(f"round-{number}", kept.learned.model)
            stage = self.add_stage(collected, self.learn(student, collected))
            if not rose(stage.dev, kept.dev):
                break
            kept = stage
        return kept

    def right_attempts(self, stage: str, trained: MeteredLM | None = None) -> Collected:
        def make(row: Row) -> list[TrainingRow]:
            own = self.writer(self.using(trained)).sampled(row, greedy_too=True) if trained else ()
            found = best(chain(own, self.improver(trained).attempts(row)))
            if found is None or found.score.value < self.options.min_score:
                return []
            prompt = self.draft_prompt(row)
            return [TrainingRow(prompt=prompt, chosen=found.text, origin=found.origin, score=found.score.value)]

        return self.collect(stage, trained or self.base, self.rows, make)

    def improver(self, trained: MeteredLM | None) -> Writer:
        """Return who writes better attempts: the teacher, or else the target with the latest model as its drafter."""
        program = (self.teacher or self.program).with_settings()
        if trained and not self.teacher:
            program.drafter.model = trained
        return self.writer(program)

    def writer(self, program: Program) -> Writer:
        return Writer(program, self.grade, self.task.definition.label, self.options.drafts, self.options.seed)

    def draft_prompt(self, row: Row) -> list[dict[str, str]]:
        """Return the prompt to train on. It has no hint or feedback, even if the attempt was made with them."""
        return self.program.drafter.messages(row)

    def why_none(self, stage: str) -> str:
        return f"no attempt scored {self.options.min_score:g}. Lower --min-score, or name a stronger --teacher."
