"""The three steps. Each is a module with one predictor, and any module with the same call can take its place."""

import re
from collections.abc import Sequence
from typing import Any

import dspy

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, ContextOverflowError
from redraft.core.text import as_text, estimate_tokens
from redraft.core.trajectory import Attempt
from redraft.core.value import Row
from redraft.models.adapter import LeanAdapter
from redraft.models.connect import Model, connect
from redraft.models.metered import MeteredLM
from redraft.signatures import critique_signature, draft_signature, refine_signature
from redraft.tasks.assignment import Assignment
from redraft.tasks.schema import EXAMPLE_FIELDS, StepName

ADAPTER = LeanAdapter()
SAMPLING_TEMPERATURE = 0.7
_OPENING_LABEL = re.compile(r"\A(?:Revised (?:draft|text)|Draft):\s*", re.I)
_ECHOED_LABEL = re.compile(r"\n(?:Feedback|Draft|Earlier draft):")


def given_examples(assignment: Assignment, step: StepName) -> list[Row]:
    """The task's own examples for a step, as demos."""
    demos = []
    for row in assignment.examples[step]:
        demo: Row = {
            "task_input": assignment.describe(row),
            **{name: as_text(row[name]) for name in EXAMPLE_FIELDS[step]},
        }
        if step == "critique":
            demo["critique"] = Critique.read(demo["critique"], assignment.rubric).model_dump()
        demos.append(demo)
    return demos


class Step(dspy.Module):
    """Its model is its own, else the one that the task names for it, else DSPy's, else the default."""

    name: StepName

    def __init__(self, assignment: Assignment, signature: type[dspy.Signature], model: Model | None) -> None:
        super().__init__()
        self.assignment = assignment
        self.predict = dspy.Predict(signature)
        self.predict.demos = given_examples(assignment, self.name)
        # Not on the predictor, where DSPy's optimizers would drop it and its saved state would hold it.
        model = model or assignment.prompts[self.name].model
        self.model = connect(model) if model else None

    @property
    def lm(self) -> MeteredLM:
        return connect(self.predict.lm or self.model)

    def ask(self, sample: int, **fields: Any) -> dspy.Prediction:
        """Sample 0 is the model's own setting, which is greedy for a model given by name. Others all differ."""
        lm = self.lm
        config: dict[str, float] = {}
        if sample:
            config["rollout_id"] = sample
        if not lm.reasons:
            config["temperature"] = SAMPLING_TEMPERATURE if sample else lm.kwargs.get("temperature") or 0.0
            if self.assignment.reply_tokens:
                config["max_tokens"] = self.assignment.reply_tokens
        try:
            with dspy.context(adapter=ADAPTER, redraft_step=self.name):
                return self.predict(lm=lm, config=config, **fields)
        except ContextOverflowError as error:
            raise ContextOverflowError(f"the {self.name} step does not fit the model's context: {error}") from None
        except BadReplyError as error:
            raise BadReplyError(f"{self.name}: {error}") from None


class Drafter(Step):
    name: StepName = "draft"

    def __init__(self, assignment: Assignment, model: Model | None = None) -> None:
        super().__init__(assignment, draft_signature(assignment), model)

    def forward(self, inputs: Row, sample: int = 0) -> str:
        return str(self.ask(sample, task_input=self.assignment.describe(inputs)).output)


class Critic(Step):
    """Sees the current text only, as in the paper."""

    name: StepName = "critique"

    def __init__(self, assignment: Assignment, model: Model | None = None) -> None:
        super().__init__(assignment, critique_signature(assignment), model)

    def forward(self, inputs: Row, draft: str, sample: int = 0, hint: str = "") -> Critique:
        task_input = self.assignment.describe(inputs) + (f"\nKnown fault: {hint}" if hint else "")
        critique: Critique = self.ask(sample, task_input=task_input, draft=draft).critique
        return critique


class FixedCritic(dspy.Module):
    """The same feedback for every text: the control that shows whether a critic's words matter."""

    def __init__(self, feedback: str = "Improve it.") -> None:
        super().__init__()
        self.feedback = feedback

    def forward(self, inputs: Row, draft: str) -> Critique:
        return Critique(verdict="revise", feedback=self.feedback)


class Refiner(Step):
    """Sees the latest attempt with its feedback, and as many earlier ones as fit in `history_tokens`."""

    name: StepName = "refine"

    def __init__(self, assignment: Assignment, model: Model | None = None) -> None:
        super().__init__(assignment, refine_signature(assignment), model)

    def forward(self, inputs: Row, attempts: Sequence[Attempt], history_tokens: int, sample: int = 0) -> str:
        *earlier, latest = attempts
        history = [f"Earlier draft: {attempt.text}\nIts feedback: {attempt.feedback}" for attempt in earlier]
        while sum(map(estimate_tokens, history)) > history_tokens:
            del history[0]
        fields = {"task_input": self.assignment.describe(inputs), "draft": latest.text, "feedback": latest.feedback}
        while True:
            try:
                reply = self.ask(sample, history="\n".join(history), **fields).output
                return _without_echo(reply, given=f"{fields['task_input']}\n{latest.text}")
            except ContextOverflowError:
                if not history:
                    raise
                del history[0]


def _without_echo(reply: str, given: str) -> str:
    """A small model may repeat the prompt's labels around its text. Lines that the user's own text has stay."""
    if not _OPENING_LABEL.match(given.partition("\n")[2]):
        reply = _OPENING_LABEL.sub("", reply)
    echo = None if _ECHOED_LABEL.search(f"\n{given}") else _ECHOED_LABEL.search(f"\n{reply}")
    text = (reply[: echo.start()] if echo else reply).strip()
    if not text:
        raise BadReplyError("refine: unreadable reply")
    return text
