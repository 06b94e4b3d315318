"""Chain-of-Verification (Dhuliawala et al. 2023, arXiv 2309.11495): question the draft's facts, answer, revise.

Except in the form `joint`, the answering step never sees the draft, and a question that reveals the draft is dropped.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import Field

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError
from redraft.core.threads import in_order
from redraft.core.value import Row
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import LoopSettings, Rounds
from redraft.programs.steps.critics import Critic
from redraft.programs.steps.step import Models, Step
from redraft.programs.steps.step_scores import split_steps
from redraft.signatures.verify import PLAN_CUE, Answer, CrossCheck, plan_signature
from redraft.tasks.spec import TaskSpec

REVISE = "Correct whatever these answers contradict, and keep the rest."
SHORTEST_CLAIM = 3
_AGREES = re.compile(r"\W*consistent(?:\W*$|[.!:](?!.*\b(?:but|except|however|not)\b))", re.I | re.S)
_QUESTION = re.compile(r"^\W*(?:(?:Q(?:uestion)? ?\d*|\d+)[:.)]\s*)?(\w[^?\uff1f\n]*[?\uff1f])", re.M)
_YES_OR_NO = re.compile(r"(?:is|are|was|were|do|does|did|has|have|had|can|could|will|would|should)(?:n't)?\b", re.I)


class CoveSettings(LoopSettings):
    rounds: Rounds = 1
    form: Literal["joint", "two-step", "factored", "factor-revise"] = "factored"
    questions: int = Field(default=3, ge=1, le=20)
    rebuilds: ClassVar[dict[str, str]] = {**LoopSettings.rebuilds, "form": "critique", "questions": ""}

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        return super().to_replay(spec) if self.threshold else [{}]


class Answerer(Step):
    name, kin = "answer", "critique"


class CrossChecker(Step):
    name, kin = "cross-check", "critique"


class Verifier(Critic):
    """The critic of this method. Its prompt plans the questions, so its examples are plans that improved an answer."""

    writes_feedback = False

    def __init__(self, spec: TaskSpec, model: Models, settings: CoveSettings) -> None:
        Step.__init__(self, spec, partial(plan_signature, joint=settings.form == "joint"), model)
        self.form, self.most = settings.form, settings.questions
        self.calls = 1 + {"joint": 0, "two-step": 1, "factored": self.most, "factor-revise": 2 * self.most}[self.form]
        if self.form != "joint":
            self.answerer = Answerer(spec, Answer, model)
        if self.form == "factor-revise":
            self.cross_checker = CrossChecker(spec, CrossCheck, model)

    def forward(self, inputs: Row, draft: str, sample: int = 0, hint: str = "") -> Critique:
        plan: Critique = super().forward(inputs, draft, sample, hint)
        if plan.approves or self.form == "joint":
            return plan if plan.approves else Critique(verdict="revise", feedback=REVISE, evidence=plan.feedback)
        questions = open_questions(plan.feedback, draft, self.spec.describe(inputs))[: self.most]
        if not questions:
            raise BadReplyError("critique: the plan has no question that can be answered without the draft")
        asked = ["\n".join(questions)] if self.form == "two-step" else questions
        facts = list(in_order(lambda question: self._answer(inputs, question), asked, len(asked)))
        if self.form != "factor-revise":
            return Critique(verdict="revise", feedback=REVISE, evidence="\n".join(facts))
        verdicts = in_order(lambda fact: self.cross_checker.ask(0, draft=draft, checked_fact=fact), facts, len(facts))
        conflicts = [said.verdict for said in verdicts if not _AGREES.match(said.verdict)]
        verdict: Any = "revise" if conflicts else "approve"
        return Critique(verdict=verdict, feedback="\n".join(conflicts), evidence="\n".join(facts))

    def example(self, inputs: Row, draft: str, critique: Critique) -> Row:
        plan = critique.evidence if self.form == "joint" else "\n".join(_QUESTION.findall(critique.evidence))
        return super().example(inputs, draft, critique.but(feedback=plan or critique.feedback, scores={}))

    def critique_in(self, fields: Any) -> Critique:
        return Critique.read(fields["to_answer"])

    def fields_for(self, critique: Critique) -> Row:
        return {"to_answer": str(critique)}

    def context(self, inputs: Row, draft: str, evidence: str = "") -> Row:
        answer = " Answer each on the line after it." * (self.form == "joint")
        return {"cue": PLAN_CUE.format(most=self.most) + answer}

    def template(self, inputs: Row, blank: Callable[[str], str], **fields: Any) -> list[Row]:
        return super().template(inputs, blank, **self.context(inputs, ""))

    def _answer(self, inputs: Row, question: str) -> str:
        return f"{question}\nAnswer: {self.answerer.ask(0, inputs, to_answer=question).answers}"


class ChainOfVerification(SelfRefine):
    name = "cove"
    settings_type = CoveSettings
    settings: CoveSettings
    usual_feedback = "self"
    has_plain_critic = False

    def build(self, models: Models) -> None:
        super().build(models)
        self.critic = Verifier(self.spec, models, self.settings)


def open_questions(plan: str, draft: str, inputs_text: str) -> list[str]:
    """Return the plan's questions, except those that quote the draft and yes/no questions, which restate a claim."""
    sentences = [sentence for sentence in split_steps(draft) if len(sentence.split()) >= SHORTEST_CLAIM]
    for sentence in sentences:
        plan = re.sub(rf"{re.escape(sentence.rstrip('.'))}\.", "", plan, flags=re.I)
    claims = [
        re.compile(rf"(?<![\w.]){re.escape(text.strip().rstrip('.'))}(?!\.?\w)", re.I) for text in (draft, *sentences)
    ]
    secrets = [claim for claim in claims if not claim.search(inputs_text)]
    return [
        question
        for question in dict.fromkeys(_QUESTION.findall(plan))
        if not _YES_OR_NO.match(question) and not any(claim.search(question) for claim in secrets)
    ]
