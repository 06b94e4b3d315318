"""The critic: any module that is called with the inputs and a draft, and returns a `Critique`."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from redraft.core.attempt import Attempt
from redraft.core.critique import Critique, approval_probability
from redraft.core.errors import BadReplyError
from redraft.core.text import as_text
from redraft.core.threads import off_loop
from redraft.core.value import Row
from redraft.models.adapter import LeanAdapter, critique_fields, reply_text
from redraft.programs.steps.step import Models, Step
from redraft.programs.steps.writers import Written
from redraft.signatures import critique_signature
from redraft.tasks.spec import TaskSpec


def with_check_results(attempt: Attempt) -> str:
    """Return the attempt's text with its checks' messages and its tool results attached, for a critic to read."""
    failures = score.feedback if (score := attempt.score) and attempt.failed else ""
    return Written(attempt.text).having(check_results=failures, tool_results=attempt.tool_results)


def check_results(spec: TaskSpec, inputs: Row, draft: str) -> str:
    """Return the messages of the checks that a draft fails. They are run only if the draft does not carry them."""
    if (known := getattr(draft, "check_results", None)) is not None:
        return str(known)
    score = off_loop(spec.check, inputs, draft) if spec.checks else None
    return "" if not score or score.passed else score.feedback


class Critic(Step):
    """Reviews a draft without seeing earlier ones, as in the paper. `guidance` replaces the task's instructions."""

    name: str = "critique"
    kin = "critique"
    # Whether this step's reply is the feedback itself. If so, feedback from any source can be one of its examples.
    writes_feedback = True

    def __init__(self, spec: TaskSpec, model: Models = None, guidance: str = "") -> None:
        super().__init__(spec, partial(critique_signature, guidance=guidance), model)

    def forward(self, inputs: Row, draft: str, sample: int = 0, hint: str = "") -> Critique:
        return self.review(sample, inputs, draft=draft, known_fault=hint, **self.context(inputs, draft))

    def context(self, inputs: Row, draft: str, evidence: str = "") -> Row:
        """Return what the critic sees beside the inputs and the draft: failed checks and an agent's tool results."""
        tool_results = getattr(draft, "tool_results", "")
        shown = {"check_results": check_results(self.spec, inputs, draft), "evidence": tool_results}
        return {name: text for name, text in shown.items() if text}

    def review(self, sample: int, inputs: Row, **fields: Any) -> Critique:
        options = self.lm.options(sample, self.reply_tokens, logprobs=True) if self.rates_itself else None
        try:
            reply = self.ask(sample, inputs, options=options, **fields)
        except BadReplyError as error:
            # Under DSPy's own adapters, a reply in prose is still read as a critique.
            if not error.unread_text or isinstance(self.active_adapter, LeanAdapter):
                raise
            return Critique.read(error.unread_text, self.spec.rubric)
        return self.critique_in(reply).but(p_approve=approval_probability(reply.get("logprobs")))

    def critique_in(self, fields: Any) -> Critique:
        """Return the critique that a prediction or an example holds."""
        typed = {name: fields[name] for name in self.predict.signature.output_fields if name in fields}
        return Critique.read(json.dumps(to_jsonable_python(typed)), self.spec.rubric)

    def fields_for(self, critique: Critique) -> Row:
        """Return a critique as this step's output fields."""
        return critique_fields(self.predict.signature, critique)

    def example(self, inputs: Row, draft: str, critique: Critique) -> Row:
        """Return a few-shot example in which the critic gives this critique."""
        said = self.fields_for(critique)
        return self.demo(inputs, draft=draft, **self.context(inputs, draft, critique.evidence), **said)

    def reply_for(self, critique: Critique) -> str:
        """Return the reply that a model would write to give this critique."""
        return reply_text(self.predict.signature, self.fields_for(critique))

    def template(self, inputs: Row, blank: Callable[[str], str], **fields: Any) -> list[Row]:
        if self.spec.checks and not fields:
            fields = {"check_results": blank("check_results")}
        return super().template(inputs, blank, **fields)

    def given_examples(self) -> list[Row]:
        rows = self.spec.examples["critique"] if self.name == "critique" and self.writes_feedback else []
        said = [Critique.read(as_text(row["critique"]), self.spec.rubric) for row in rows]
        fields = [self.fields_for(critique) for critique in said]
        return [self.demo(row, draft=as_text(row["draft"]), **own) for row, own in zip(rows, fields, strict=True)]
