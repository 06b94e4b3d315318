"""Scoring a solution step by step, as a process reward model does (Math-Shepherd, arXiv 2312.08935).

The scorer is prompted: one call gives a yes or no for each step and for the answer, and the token probabilities of
those words are the scores. A model from `redraft train prm` answers the same prompt.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from redraft.core.errors import BadReplyError
from redraft.core.value import Row
from redraft.models.adapter import ADAPTER
from redraft.models.connect import beside
from redraft.programs.steps.step import Models, Step
from redraft.signatures.rate import check_steps_signature
from redraft.tasks.spec import TaskSpec

MOST_STEPS = 12
TOKENS_PER_VERDICT = 14


class StepScores(NamedTuple):
    """The probability that each step is right, and that the answer is."""

    steps: tuple[float, ...]
    answer: float

    @property
    def rating(self) -> float:
        """The mean of the answer's score and the lowest step score. A product would penalize long solutions."""
        return (self.answer + min(self.steps, default=self.answer)) / 2

    @property
    def first_bad(self) -> int | None:
        return next((index for index, score in enumerate(self.steps) if score < 0.5), None)


def split_steps(text: str) -> list[str]:
    """Split a solution into lines, or a single line into sentences. Training and scoring both use this."""
    steps = [line.strip() for line in text.splitlines() if re.search(r"\w", line) and not line.startswith("```")]
    if len(steps) <= 1:
        steps = re.split(r"(?<=[.!?])(?<!\b\d\.)(?<!\bM[rs]\.)(?<!\bMrs\.)\s+(?=[A-Z])", text.strip())
    return capped(steps)


def capped(steps: list[str]) -> list[str]:
    return steps if len(steps) <= MOST_STEPS else [*steps[: MOST_STEPS - 1], " ".join(steps[MOST_STEPS - 1 :])]


def numbered(steps: Sequence[str]) -> str:
    return "".join(f"\nStep {number}: {_unnumbered(step)}" for number, step in enumerate(steps, 1))


def verdict_keys(steps: int) -> list[str]:
    return [*(f"step_{number}" for number in range(1, steps + 1)), "answer"]


class StepScorer(Step):
    """Scores each step of a solution. `scorer` names a separate model for it, such as a trained one."""

    name, kin = "score", "critique"

    def __init__(self, spec: TaskSpec, model: Models = None, scorer: str | None = None) -> None:
        super().__init__(spec, check_steps_signature, model)
        self.model = beside(self.lm, scorer) if scorer else self.model

    def forward(self, inputs: Row, text: str) -> StepScores:
        return self.score_steps(inputs, split_steps(text))

    def score_steps(self, inputs: Row, steps: Sequence[str]) -> StepScores:
        keys = verdict_keys(len(steps))
        reply = self.ask(0, inputs, options=self._options(keys), solution=numbered(steps))
        in_braces = re.search(r"\{.*\}", reply.verdicts, re.S)  # Prose around the JSON may say "no" too.
        said = re.findall(r"\b(yes|no)\b", (in_braces[0] if in_braces else reply.verdicts).lower())
        if len(said) != len(keys):
            raise BadReplyError(f"{self.name}: unreadable reply")
        odds = [_yes_share(token) for token in reply.get("logprobs") or () if _word(token.token) in ("yes", "no")]
        *scores, answer = odds if len(odds) == len(keys) else [float(word == "yes") for word in said]
        return StepScores(tuple(scores), answer)

    def _options(self, keys: list[str]) -> Row:
        verdicts = {key: {"type": "string", "enum": ["yes", "no"]} for key in keys}
        schema = {"type": "object", "properties": verdicts, "required": keys, "additionalProperties": False}
        limit = self.spec.reply_tokens and max(self.spec.reply_tokens, TOKENS_PER_VERDICT * (len(keys) + 1))
        return self.lm.options(0, limit, schema=schema if self.active_adapter is ADAPTER else None, logprobs=True)


def _unnumbered(step: str) -> str:
    return re.sub(r"^(?:step \d+[:.]|\d+[.)])\s+", "", step, flags=re.I)


def _word(token: str) -> str:
    return re.sub(r"\W", "", token).lower()


def _yes_share(token: Any) -> float:
    logprobs = {other.token: other.logprob for other in (token, *token.top)}
    yes, no = (sum(math.exp(p) for text, p in logprobs.items() if _word(text) == word) for word in ("yes", "no"))
    return yes / (yes + no) if yes + no else float(_word(token.token) == "yes")
