"""DPO on refinements (Ranaldi and Freitas 2024, arXiv 2405.00402): pairs of replies whose scores differ.

The student always writes the rejected reply. After a warm-up, the warmed model writes it and is DPO's reference.
"""

import logging
from itertools import chain
from typing import Literal

from redraft.core.critique import Critique
from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.models.metered import MeteredLM
from redraft.optimizers.credit import TOLERANCE, Credited, Creditor
from redraft.optimizers.loop import loop_of
from redraft.optimizers.proposers.critiques import proposers
from redraft.optimizers.proposers.labels import Labels, label_column
from redraft.optimizers.training.attempts import best
from redraft.optimizers.training.hyperparameters import Lora
from redraft.optimizers.training.rows import Collected, TrainingRow
from redraft.optimizers.training.star import Star, SupervisedOptions
from redraft.optimizers.training.student import Student
from redraft.optimizers.training.training import Count, NoRowsError, Options, Share, Stage, rose
from redraft.programs.program import Program
from redraft.programs.steps.critics import Critic

WARM_UP = "warm-up"
logger = logging.getLogger(__name__)


class DpoOptions(SupervisedOptions):
    epochs: Count = 2
    learning_rate: Share = 5e-5
    step: Literal["draft", "critique"] = "draft"
    min_gap: Share = 0.1
    warm_up: bool = False


class Dpo(Star):
    name = "dpo"
    options_type = DpoOptions

    @property
    def step(self) -> str:
        return str(self.options.step)

    def check(self) -> None:
        if self.options.warm_up and not self.teacher:
            raise InputError("--warm-up trains on a teacher's outputs. Name one with --teacher.")
        if self.step == "draft":
            return super().check()
        if type(self.program.critic) is not Critic or not self.program.settings.rounds:
            raise InputError("--step critique needs a target that runs a plain critic, as self-refine does.")
        return self.prepare_rows()

    def collect_first(self) -> Collected:
        if self.options.warm_up:
            raise InputError("pairs after a --warm-up need the warmed model. `train star --collect-only` has its rows.")
        return self._pairs(None)

    def train(self, student: Student) -> Stage:
        warm = None
        if self.options.warm_up:
            collected, usual = self._warm_up_rows(), Options()
            lora = Lora(usual.epochs, usual.learning_rate, self.options.seed)
            warm = self.add_stage(collected, self.learn(student, collected, lora=lora))
        try:
            pairs = self._pairs(warm.learned.model if warm else None)
        except NoRowsError as error:
            if warm is None:
                raise
            logger.warning("After the warm-up, there is %s The warmed model is kept.", error)
            return warm
        stage = self.add_stage(pairs, self.learn(student, pairs, warm.learned if warm else None))
        return warm if warm and rose(warm.dev, stage.dev) else stage

    def using(self, model: MeteredLM) -> Program:
        if self.step == "draft":
            return super().using(model)
        program = self.program.with_settings()
        program.critic.model = model
        return program

    def why_none(self, stage: str) -> str:
        if stage == WARM_UP and self.step == "draft":
            return super().why_none(stage)
        sides = "a critique that helped beside one that did not" if self.step == "critique" else "two attempts"
        return (
            f"none has {sides} with scores {self.options.min_gap:g} apart. "
            "If the model is already right on these rows, give it harder ones. "
            "If not, lower --min-gap, raise --drafts, or name a stronger --teacher."
        )

    def _warm_up_rows(self) -> Collected:
        if self.step == "draft":
            return self.right_attempts(WARM_UP)

        def make(row: Row) -> list[TrainingRow]:
            return [pair.but(rejected=None, rejected_score=None) for pair in self._critique_pairs(row, self.base)[:1]]

        return self.collect(WARM_UP, self.base, self.rows, make)

    def _pairs(self, warmed: MeteredLM | None) -> Collected:
        def make(row: Row) -> list[TrainingRow]:
            if self.step == "critique":
                return self._critique_pairs(row, warmed or self.base)
            return self._draft_pairs(row, warmed)

        return self.collect("pairs", warmed or self.base, self.rows, make)

    def _draft_pairs(self, row: Row, warmed: MeteredLM | None) -> list[TrainingRow]:
        """Pair the best attempt with each worse draft. The metric ranks them, as a later attempt may be worse."""
        own = list(self.writer(self.using(warmed or self.base)).sampled(row, greedy_too=True))
        chosen = best(chain(own, self.improver(warmed).attempts(row)))
        if chosen is None:
            return []
        worse = {attempt.text: attempt.score.value for attempt in own}
        return self._paired(self.draft_prompt(row), chosen.text, chosen.origin, chosen.score.value, worse)

    def _critique_pairs(self, row: Row, critic: MeteredLM) -> list[TrainingRow]:
        """Pair the best critique with worse ones. A critique has its rewrite's score, and an approval the draft's."""
        loop = loop_of(self.using(critic))
        column = label_column(self.task.definition.label, self.task.metric)
        creditor = Creditor(loop, Labels(loop.spec, column, self.grade), self.grade)
        case = creditor.case(row, loop.drafter(loop.spec.inputs_of(row)))
        by_name = proposers(creditor.labels, loop, self.teacher.critic.lm if self.teacher else None, self.options.seed)

        def tried(*origins: str) -> list[Credited]:
            credited = (creditor.measure(case, name, by_name[name]) for name in origins if name in by_name)
            return [one for one in credited if one and one.critique and one.fate != "gave_the_label"]

        def after(one: Credited) -> float:
            return case.score.value if one.after is None else one.after

        own = tried("critic", "sampled")
        worse = {loop.critic.reply_for(one.critique): after(one) for one in own if one.fate != "helped"}
        prompt = loop.critic.messages(row, draft=case.draft.text, **loop.critic.context(row, case.draft.text))
        if case.score.passed:
            approval = Critique(verdict="approve", scores=dict.fromkeys(loop.spec.rubric, 1.0))
            return self._paired(prompt, loop.critic.reply_for(approval), "approval", case.score.value, worse)
        helped = [one for one in (*own, *tried("teacher", "hinted", "metric", "label")) if one.fate == "helped"]
        if not helped:
            return []
        chosen = max(helped, key=after)
        return self._paired(prompt, loop.critic.reply_for(chosen.critique), chosen.origin, after(chosen), worse)

    def _paired(
        self, prompt: list[dict[str, str]], chosen: str, origin: str, score: float, others: dict[str, float]
    ) -> list[TrainingRow]:
        return [
            TrainingRow(prompt=prompt, chosen=chosen, rejected=text, origin=origin, score=score, rejected_score=low)
            for text, low in others.items()
            if text != chosen and score - low >= self.options.min_gap - TOLERANCE and score > low
        ]
