"""A judge's one-word verdict, read from its token probabilities.

A sampled mark ties most texts with each other. The probabilities behind it still put them in order.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from dspy import lm15
from dspy.adapters import Prompt

from redraft.core.errors import BadReplyError
from redraft.core.replies import without_thinking
from redraft.core.text import describe
from redraft.core.value import Row
from redraft.models import context
from redraft.models.dspy_internals import build_request
from redraft.models.judge import NoVerdictError
from redraft.models.metered import MeteredLM, calling_as


class Question(NamedTuple):
    """`words` are the allowed verdicts, worst first. With `explains`, a reason comes before the verdict."""

    text: str
    words: tuple[str, ...]
    reply_tokens: int
    explains: bool = False

    def about(self, inputs: Row, output: str) -> str:
        return f"{describe(inputs, inputs)}\n\nThe text to judge:\n{output}\n\n{self.text}"

    def answer(self, value: float, comment: str) -> str:
        """The reply that gives a rating from 0 to 1, for an example."""
        word = self.words[round(value * (len(self.words) - 1))]
        return f"{comment}\nVerdict: {word}".strip() if self.explains else word


QUESTIONS = {
    "yes-no": Question("Is this text good? Answer Yes or No.", ("No", "Yes"), 8),
    "mark": Question("Mark this text from 1 (bad) to 5 (good). Answer with the digit alone.", tuple("12345"), 8),
    "explained": Question(
        "In one short sentence, say whether this text does what was asked, and name its worst fault if it has one. "
        'Then write "Verdict: Yes" if it is good, or else "Verdict: No".',
        ("No", "Yes"),
        160,
        explains=True,
    ),
}


def ask(lm: MeteredLM, question: Question, instructions: str, turns: Sequence[str]) -> tuple[float, str]:
    """The expected verdict from 0 to 1, and the reason. Without probabilities, the verdict is the word as written."""
    try:
        with calling_as("judge"):
            return _read(question, reply_to(lm, instructions, turns, question.reply_tokens, logprobs=True))
    except BadReplyError as error:
        raise NoVerdictError(f"the judge gave no verdict: {error}") from None


def _read(question: Question, response: lm15.Response) -> tuple[float, str]:
    text = without_thinking(response.text or "")
    words = [word.lower() for word in question.words]
    # A reason may hold the word "no" too.
    lead = r"(?:\bverdict\W*|\A\W*(?=\w+\W*\Z))" if question.explains else r"\b"
    found = list(re.finditer(rf"{lead}({'|'.join(words)})\b", text, re.I))
    tokens, weights, reason = response.logprobs or (), {}, ""
    if found:
        verdict = found[-1 if question.explains else 0]
        word = verdict[1].lower()
        token = _token_of(word, text[verdict.start(1) :], tokens)
        weights = (_probabilities(token, words) if token else {}) or {word: 1.0}
        reason = text[: verdict.start()].strip(" \n*#") if question.explains else ""
    elif tokens and not question.explains:
        # A small model may start a sentence instead. The verdicts were still among its choices for the first word.
        weights = _probabilities(tokens[0], words)
    if not weights:
        raise BadReplyError("unreadable reply")
    expected = sum(words.index(word) * weight for word, weight in weights.items()) / sum(weights.values())
    return expected / (len(words) - 1), reason


def reply_to(
    lm: MeteredLM, instructions: str, turns: Sequence[str], tokens: int, *, logprobs: bool = False
) -> lm15.Response:
    """The model's whole response to a chat. The turns are the user's and the assistant's in turn."""
    roles = (lm15.Message.user, lm15.Message.assistant)
    prompt = Prompt(system=instructions, messages=[roles[n % 2](turn) for n, turn in enumerate(turns)])
    options = lm.options(0, tokens, logprobs=logprobs)
    if not lm.provider.keeps_default_temperature:
        options["temperature"] = 0.0
    with context.using(step="judge"):
        response: lm15.Response = lm(build_request(lm, prompt, options))
    return response


def _token_of(word: str, ending: str, tokens: Sequence[lm15.TokenLogprob]) -> lm15.TokenLogprob | None:
    """The token of the `word` with which the reply's `ending` begins. Counting from the end skips any thinking."""
    later = len(re.findall(rf"\b{word}\b", ending, re.I))
    places = [token for token in tokens if _word(token.token) == word]
    return places[-later] if len(places) >= later else None


def _probabilities(token: lm15.TokenLogprob, words: list[str]) -> dict[str, float]:
    """Each verdict's probability in this token's place, with its spellings added up."""
    weights: dict[str, float] = {}
    for text, logprob in {other.token: other.logprob for other in (token, *token.top)}.items():
        if _word(text) in words:
            weights[_word(text)] = weights.get(_word(text), 0.0) + math.exp(logprob)
    return weights if any(weights.values()) else {}


def _word(token: str) -> str:
    return re.sub(r"\W", "", token).lower()
