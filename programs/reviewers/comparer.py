"""The critic that compares two attempts. A small model is poor at finding a fault, but can choose between answers."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import dspy

from redraft.core.errors import BadReplyError
from redraft.core.value import Row
from redraft.models.adapter import ADAPTER
from redraft.models.context import current
from redraft.programs.steps.step import Models, Step
from redraft.signatures.compare import CHOICE, compare_signature
from redraft.tasks.spec import TaskSpec

# Room for some markup before the letter.
VERDICT_TOKENS = 4
# What a verdict counts as if the model reports no token probabilities.
PLAIN_VERDICT = 0.9
_LETTER = re.compile(r"\W*(?:[Aa]nswer\W+)?([AB])\b")


class Comparer(Step):
    name, kin = "compare", "critique"
    calls = 2
    reply_tokens = VERDICT_TOKENS

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, compare_signature, model)

    def forward(self, inputs: Row, first: str, second: str) -> float | None:
        """Return the probability that the first answer is the right one, or `None` if the model named neither.

        Token probabilities take one call, and a compile fits the model's bias toward a position. Without them, it is
        asked in both orders, so that the bias cancels.
        """
        letter, tokens = self._verdict(inputs, first, second)
        if (chance := _chance_of_a(tokens)) is not None:
            return chance
        if letter is None or (swapped := self._verdict(inputs, second, first)[0]) is None:
            return None
        return 0.5 if letter == swapped else PLAIN_VERDICT if letter == "A" else 1 - PLAIN_VERDICT

    def example(self, inputs: Row, first: str, second: str, *, first_is_right: bool) -> Row:
        return self.demo(inputs, cue=CHOICE.format(first, second), verdict="A" if first_is_right else "B")

    def template(self, inputs: Row, blank: Callable[[str], str], **fields: Any) -> list[Row]:
        return self.messages(inputs, cue=CHOICE.format(blank("best"), blank("second_best")))

    @property
    def active_adapter(self) -> dspy.Adapter:
        """Always the lean adapter, since any other puts its markup before the verdict."""
        return ADAPTER

    def _verdict(self, inputs: Row, first: str, second: str) -> tuple[str | None, Sequence[Any]]:
        options = self.lm.options(0, VERDICT_TOKENS, logprobs=True)
        try:
            reply = self.ask(0, inputs, options=options, cue=CHOICE.format(first, second))
        except BadReplyError:
            return None, ()
        letter = _LETTER.match(reply.verdict)
        return letter and letter[1], reply.get("logprobs") or ()


def _chance_of_a(tokens: Sequence[Any]) -> float | None:
    """Return the probability of "A" against "B" at the first token that could have been either letter."""
    for token in tokens:
        chances = {one.token: math.exp(min(one.logprob, 0)) for one in token.top if not math.isnan(one.logprob)}
        a, b = (sum(chance for text, chance in chances.items() if text.strip() == letter) for letter in "AB")
        if a + b > 0.5:
            # A letter that is not listed is at most as likely as the last one that is.
            a, b = a or min(chances.values()), b or min(chances.values())
            return a / (a + b) if len(chances) > 1 else None
    return None


# DSPy warns of every reply that reaches its token limit, which a verdict is meant to.
logging.getLogger("dspy.clients.lm").addFilter(lambda record: current().step != Comparer.name)
