"""The steps that write an output of the task: the drafter and the refiner."""

import math
from collections.abc import Sequence
from typing import Any, Self

from redraft.core.attempt import Attempt
from redraft.core.errors import BadReplyError, ContextOverflowError
from redraft.core.replies import without_thinking
from redraft.core.text import as_text, estimate_tokens, label
from redraft.core.value import Row
from redraft.models.adapter import LeanAdapter
from redraft.models.context import current
from redraft.models.metered import MeteredLM
from redraft.programs.steps.step import Models, Step
from redraft.signatures import draft_signature, refine_signature
from redraft.signatures.derive import is_written_whole, output_names, output_values
from redraft.tasks.spec import TaskSpec

# A rewrite may be this much longer than its draft before the model's usual reply limit cuts it off.
ROOM_TO_GROW = 1.5
# The task's reply limit is for the output, so the tags around it get room of their own.
TAG_TOKENS = 12


class Written(str):
    """An output's text, with what is already known about it, for parts that take or return plain text.

    Attributes:
        confidence: The probability of its least likely token.
        fields: The other fields that its writer returned.
        check_results: The messages of the checks that it fails, or `None` if they have not run.
        tool_results: The tool calls behind it, with their results.
    """

    confidence: float | None = None
    fields: Row = {}
    check_results: str | None = None
    tool_results: str = ""

    def having(self, **known: Any) -> Self:
        vars(self).update(known)
        return self


class Writer(Step):
    """A step that writes an output of the task. Drafts and rewrites are read by the same code."""

    def write(self, sample: int, inputs: Row, lm: MeteredLM | None = None, room: int = 0, **fields: Any) -> Written:
        """Make one call. A reply that is not of the task's type is returned too, since its faults are feedback."""
        spec, lm = self.spec, lm or self.lm
        typed, limit = spec.output_type, spec.reply_tokens
        # The task's reply limit is raised only if the draft itself exceeds it. The model's default limit is raised
        # whenever it leaves the draft no room to grow.
        if room > (ROOM_TO_GROW * limit if limit else lm.kwargs.get("max_tokens") or math.inf):
            limit = room
        elif limit and not (typed or self.demos):
            limit += TAG_TOKENS
        schema = typed.schema if typed and isinstance(self.active_adapter, LeanAdapter) else None
        options = lm.options(sample, limit, schema=schema, logprobs=self.rates_itself or current().logprobs)
        try:
            reply = self.ask(sample, inputs, lm=lm, options=options, **fields)
        except BadReplyError as error:
            if not (typed and error.unread_text):
                raise
            return Written(typed.tidy(without_thinking(error.unread_text)))
        values = [reply[name] for name in output_names(spec)]
        text = values[0] if is_written_whole(spec) else spec.text_of(dict(zip(spec.outputs, values, strict=True)))
        least = min((token.logprob for token in reply.get("logprobs") or ()), default=None)
        text = typed.tidy(text) if typed else self._without_echo(text, inputs)
        return Written(text).having(confidence=None if least is None else math.exp(min(least, 0)))

    def _without_echo(self, reply: str, inputs: Row) -> str:
        """Drop a label of the prompt's, such as "Draft:", from a one-line reply, unless the task shows that label."""
        name, _, text = reply.partition(": ")
        if not text or "\n" in text or name not in ("Draft", *map(label, self.spec.inputs)):
            return reply
        outputs = [demo.get(output) for demo in self.demos for output in output_names(self.spec)]
        shown = [self.predict.signature.instructions, *outputs, *self.spec.inputs_of(inputs).values()]
        return reply if any(f"{name}:".casefold() in as_text(value).casefold() for value in shown) else text.strip()


class Drafter(Writer):
    name: str = "draft"
    kin = "draft"

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, draft_signature, model)

    def forward(self, inputs: Row, sample: int = 0, hint: str = "", model: MeteredLM | None = None) -> str:
        if self.spec.start and not sample:
            return as_text(inputs[self.spec.start])
        return self.write(sample, inputs, model, hint=hint.strip())

    def example(self, inputs: Row, output: str) -> Row:
        return self.demo(inputs, **output_values(self.spec, output))

    def given_examples(self) -> list[Row]:
        return [self.example(row, as_text(row["output"])) for row in self.spec.examples["draft"]]


class Refiner(Writer):
    """Rewrites the latest attempt. It also sees its feedback, and the earlier attempts that fit `history_tokens`."""

    name = kin = "refine"

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, refine_signature, model)

    def forward(self, inputs: Row, attempts: Sequence[Attempt], history_tokens: int, sample: int = 0) -> str:
        *earlier, latest = attempts
        history = [f"Earlier draft: {attempt.text}\nIts feedback: {attempt.feedback}" for attempt in earlier]
        while sum(map(estimate_tokens, history)) > history_tokens:
            del history[0]
        room, feedback = int(ROOM_TO_GROW * estimate_tokens(latest.text)), latest.feedback_with_tool_results
        while True:
            try:
                fields = {"earlier_drafts": "\n".join(history), "draft": latest.text, "feedback": feedback}
                return self.write(sample, inputs, None, room, **fields)
            except ContextOverflowError:
                if not history:
                    raise
                del history[0]

    def example(self, inputs: Row, draft: str, feedback: str, output: str) -> Row:
        return self.demo(inputs, draft=draft, feedback=feedback, **output_values(self.spec, output))

    def given_examples(self) -> list[Row]:
        rows = self.spec.examples["refine"]
        return [self.example(row, *(as_text(row[name]) for name in ("draft", "feedback", "output"))) for row in rows]
