"""The three steps. Each is a module with one predictor, and any module with the same call can take its place."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import dspy

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, ContextOverflowError
from redraft.core.text import as_text, estimate_tokens
from redraft.core.trajectory import Attempt
from redraft.core.value import Row
from redraft.models.adapter import ADAPTER
from redraft.models.connect import Model, connect
from redraft.models.metered import MeteredLM
from redraft.signatures import critique_signature, draft_signature, refine_signature
from redraft.signatures.draft import lines
from redraft.tasks.assignment import Assignment
from redraft.tasks.schema import EXAMPLE_FIELDS, StepName

# One model, or one for each step by its name.
Models: TypeAlias = Model | Mapping[str, Model | None] | None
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
            demo["critique"] = Critique.read(demo["critique"], assignment.rubric).model_dump(exclude={"evidence"})
        demos.append(demo)
    return demos


def held_to(schema: Row, lm: MeteredLM) -> Row:
    """The option for constrained decoding. Strict mode would refuse a schema that has optional fields."""
    form = {"type": "json_schema", "json_schema": {"name": "Output", "schema": schema, "strict": False}}
    return {"response_format": form} if lm.supports_response_schema else {}


class Role(dspy.Module):
    """A part that has a model: its own, else the one that the task names for its `kin`, else DSPy's, else the default.

    `calls` is the most that it makes at one go.
    """

    name: str
    kin: StepName
    calls = 1

    def __init__(self, assignment: Assignment, model: Models) -> None:
        super().__init__()
        self.assignment = assignment
        if isinstance(model, Mapping):
            model = model.get(self.name) or model.get(self.kin)
        model = model or assignment.prompts[self.kin].model
        # Not on a predictor, where DSPy's optimizers would drop it and its saved state would hold it.
        self.model = connect(model) if model else None

    @property
    def lm(self) -> MeteredLM:
        return connect(self.model)


class Step(Role):
    """A role with one prompt."""

    def __init__(self, assignment: Assignment, signature: type[dspy.Signature], model: Models) -> None:
        super().__init__(assignment, model)
        self.predict = dspy.Predict(signature)
        self.predict.demos = given_examples(assignment, self.kin) if self.name == self.kin else []

    @property
    def lm(self) -> MeteredLM:
        return connect(self.predict.lm or self.model)

    def ask(
        self, sample: int, *, lm: MeteredLM | None = None, options: Row | None = None, **fields: Any
    ) -> dspy.Prediction:
        """Sample 0 is the model's own setting, which is greedy for a model given by name. Others all differ."""
        lm = lm or self.lm
        config: Row = {"rollout_id": sample} if sample else {}
        if not lm.reasons:
            config["temperature"] = SAMPLING_TEMPERATURE if sample else lm.kwargs.get("temperature") or 0.0
            if self.assignment.reply_tokens:
                config["max_tokens"] = self.assignment.reply_tokens
        try:
            with dspy.context(adapter=ADAPTER, redraft_step=self.name):
                return self.predict(lm=lm, config=config | (options or {}), **fields)
        except ContextOverflowError as error:
            raise ContextOverflowError(f"the {self.name} step does not fit the model's context: {error}") from None
        except BadReplyError as error:
            named = BadReplyError(f"{self.name}: {error}")
            named.cut_off_text = error.cut_off_text
            raise named from None

    def write(self, sample: int, lm: MeteredLM | None = None, **fields: Any) -> str:
        """An output of the task. Where that has a type, a model that can be held to its schema is."""
        typed = self.assignment.output_type
        options = held_to(typed.schema, lm or self.lm) if typed else {}
        text = str(self.ask(sample, lm=lm, options=options, **fields).output)
        return typed.tidy(text) if typed else text


class Drafter(Step):
    name = kin = "draft"

    def __init__(self, assignment: Assignment, model: Models = None) -> None:
        super().__init__(assignment, draft_signature(assignment), model)

    def forward(self, inputs: Row, sample: int = 0, hint: str = "", model: MeteredLM | None = None) -> str:
        if self.assignment.start and not sample:
            return as_text(inputs[self.assignment.start])
        return self.write(sample, model, task_input=lines(self.assignment.describe(inputs), hint))


class Critic(Step):
    """Sees the current text only, as in the paper. `guidance` takes the place of the task's critique instructions."""

    name: str = "critique"
    kin = "critique"
    # Whether its reply is the feedback itself, so that anybody's feedback can be an example for it.
    writes_feedback = True

    def __init__(self, assignment: Assignment, model: Models = None, guidance: str = "") -> None:
        super().__init__(assignment, critique_signature(assignment, guidance), model)

    def forward(self, inputs: Row, draft: str, sample: int = 0, hint: str = "") -> Critique:
        return self.review(self.assignment.describe(inputs), draft, sample, hint)

    def review(self, task_input: str, draft: str, sample: int, hint: str) -> Critique:
        task_input += f"\nKnown fault: {hint}" if hint else ""
        critique: Critique = self.ask(sample, task_input=task_input, draft=draft).critique
        return critique

    def example(self, inputs: Row, draft: str, critique: Critique) -> Row:
        """The demo that would teach it this critique."""
        said = critique.model_dump(exclude={"evidence"})
        return {"task_input": self.assignment.describe(inputs), "draft": draft, "critique": said}


class FixedCritic(dspy.Module):
    """The same feedback for every text: the control that shows whether a critic's words matter."""

    def __init__(self, feedback: str = "Improve it.") -> None:
        super().__init__()
        self.feedback = feedback

    def forward(self, inputs: Row, draft: str) -> Critique:
        return Critique(verdict="revise", feedback=self.feedback)


class Refiner(Step):
    """Sees the latest attempt with its feedback, and as many earlier ones as fit in `history_tokens`."""

    name = kin = "refine"

    def __init__(self, assignment: Assignment, model: Models = None) -> None:
        super().__init__(assignment, refine_signature(assignment), model)

    def forward(self, inputs: Row, attempts: Sequence[Attempt], history_tokens: int, sample: int = 0) -> str:
        *earlier, latest = attempts
        history = [f"Earlier draft: {attempt.text}\nIts feedback: {attempt.feedback}" for attempt in earlier]
        while sum(map(estimate_tokens, history)) > history_tokens:
            del history[0]
        fields = {"task_input": self.assignment.describe(inputs), "draft": latest.text, "feedback": latest.feedback}
        while True:
            try:
                reply = self.write(sample, None, history="\n".join(history), **fields)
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
