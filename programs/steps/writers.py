"""The steps that write an output of the task: the drafter and the refiner."""

import math
from collections.abc import Sequence
from typing import Any, Self

from redraft.core.errors import BadReplyError, ContextOverflowError
from redraft.core.replies import rewrite_in, without_thinking
from redraft.core.text import as_text, estimate_tokens, label
from redraft.core.trajectory import Attempt
from redraft.core.value import Row
from redraft.models.adapter import LeanAdapter
from redraft.models.metered import MeteredLM
from redraft.programs.steps.step import Models, Step
from redraft.signatures import draft_signature, refine_signature
from redraft.signatures.derive import is_written_whole, output_names, output_values
from redraft.tasks.spec import TaskSpec

# A rewrite may be this much longer than its draft before the model's usual reply limit cuts it off.
ROOM_TO_GROW = 1.5


class Written(str):
    """An output's text, with the probability of its least likely token, and its writer's other fields."""

    confidence: float | None = None
    fields: Row = {}

    def having(self, **known: Any) -> Self:
        vars(self).update(known)
        return self


def repaired(spec: TaskSpec, inputs: Row, draft: str, feedback: str, reply: str) -> str:
    """The text in a reply to feedback. A remark, such as that no change is needed, leaves the draft as it is."""
    if spec.output_type and not spec.parse(reply)[1]:
        return reply
    text = rewrite_in(reply, draft, spec.describe(inputs), feedback)
    return Written(text).having(**getattr(reply, "__dict__", {})) if text else draft


class Writer(Step):
    def write(self, sample: int, inputs: Row, lm: MeteredLM | None = None, room: int = 0, **fields: Any) -> Written:
        """A reply that is not of the task's type is returned too, since its faults are feedback."""
        spec, lm = self.spec, lm or self.lm
        typed, limit = spec.output_type, spec.reply_tokens
        # The task's limit yields only to a draft that it can't hold at all, and the model's usual one sooner.
        if room > (ROOM_TO_GROW * limit if limit else lm.kwargs.get("max_tokens") or math.inf):
            limit = room
        schema = typed.schema if typed and isinstance(self.active_adapter, LeanAdapter) else None
        options = lm.options(sample, limit, schema=schema, logprobs=self.rates_itself)
        try:
            reply = self.ask(sample, inputs, lm=lm, options=options, **fields)
        except BadReplyError as error:
            if not (typed and error.unread_text):
                raise
            return Written(typed.tidy(without_thinking(error.unread_text)))
        values = [reply[name] for name in output_names(spec)]
        text = values[0] if is_written_whole(spec) else spec.text_of(dict(zip(spec.outputs, values, strict=True)))
        least = min((token.logprob for token in reply.get("logprobs") or ()), default=None)
        return Written(typed.tidy(text) if typed else text).having(
            confidence=None if least is None else math.exp(least)
        )


class Drafter(Writer):
    name = kin = "draft"

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, draft_signature, model)

    def forward(self, inputs: Row, sample: int = 0, hint: str = "", model: MeteredLM | None = None) -> str:
        if self.spec.start and not sample:
            return as_text(inputs[self.spec.start])
        return self._without_echo(self.write(sample, inputs, model, hint=hint.strip()), inputs)

    def example(self, inputs: Row, output: str) -> Row:
        return self.demo(inputs, **output_values(self.spec, output))

    def given_examples(self) -> list[Row]:
        return [self.example(row, as_text(row["output"])) for row in self.spec.examples["draft"]]

    def _without_echo(self, reply: Written, inputs: Row) -> Written:
        """A small model may start its one line as the prompt starts an input's. That stays if the task shows it too."""
        name, _, text = reply.partition(": ")
        if not text or "\n" in text or name not in map(label, self.spec.inputs):
            return reply
        outputs = [demo.get(output) for demo in self.demos for output in output_names(self.spec)]
        shown = [self.predict.signature.instructions, *outputs, *self.spec.inputs_of(inputs).values()]
        is_wanted = any(f"{name}:".casefold() in as_text(value).casefold() for value in shown)
        return reply if is_wanted else Written(text.strip()).having(**vars(reply))


class Refiner(Writer):
    """Sees the latest attempt with its feedback, and as many earlier ones as fit in `history_tokens`."""

    name = kin = "refine"

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, refine_signature, model)

    def forward(self, inputs: Row, attempts: Sequence[Attempt], history_tokens: int, sample: int = 0) -> str:
        *earlier, latest = attempts
        history = [f"Earlier draft: {attempt.text}\nIts feedback: {attempt.feedback}" for attempt in earlier]
        while sum(map(estimate_tokens, history)) > history_tokens:
            del history[0]
        room = int(ROOM_TO_GROW * estimate_tokens(latest.text))
        while True:
            try:
                fields = {"earlier_drafts": "\n".join(history), "draft": latest.text, "feedback": latest.feedback}
                reply = self.write(sample, inputs, None, room, **fields)
                break
            except ContextOverflowError:
                if not history:
                    raise
                del history[0]
        return repaired(self.spec, inputs, latest.text, latest.feedback, reply)

    def example(self, inputs: Row, draft: str, feedback: str, output: str) -> Row:
        return self.demo(inputs, draft=draft, feedback=feedback, **output_values(self.spec, output))

    def given_examples(self) -> list[Row]:
        rows = self.spec.examples["refine"]
        return [self.example(row, *(as_text(row[name]) for name in ("draft", "feedback", "output"))) for row in rows]
