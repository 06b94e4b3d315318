"""Pure functions that choose among answers by voting. `None` stands for an unreadable answer, which has no vote."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence

from scipy.special import betainc

from redraft.core.attempt import Attempt
from redraft.core.edits import object_in
from redraft.core.value import Row
from redraft.programs.history import History
from redraft.tasks.spec import TaskSpec

SURE = 0.95


def plurality(answers: Sequence[Hashable | None], weights: Sequence[float] | None = None) -> int:
    """Return the index of the winning answer's heaviest vote. A tie goes to more votes, and then to the earliest."""
    weights = weights or [1.0] * len(answers)
    voters = [index for index, answer in enumerate(answers) if answer is not None]

    def support(index: int) -> tuple[float, int, float]:
        alike = [weights[other] for other in voters if answers[other] == answers[index]]
        return sum(alike), len(alike), weights[index]

    return max(voters, key=support, default=0)


def settled(answers: Sequence[Hashable | None]) -> bool:
    """Whether the leading answer is sure to win, by the stopping rule of Adaptive-Consistency (arXiv 2305.11860).

    If the top two answers have `a` and `b` votes, the leader wins with probability P(Beta(a + 1, b + 1) > 1/2).
    """
    first, second, *_ = [*sorted(Counter(a for a in answers if a is not None).values(), reverse=True), 0, 0]
    return bool(1 - betainc(first + 1, second + 1, 0.5) >= SURE)


def overlap(one: str, other: str) -> float:
    """Return the F1 score of two texts' words."""
    first, second = (Counter(re.findall(r"\w+", text.casefold())) for text in (one, other))
    return 2 * (first & second).total() / max(1, first.total() + second.total())


def consensus(texts: Sequence[str], weights: Sequence[float] | None = None) -> int:
    """Return the index of the text that shares the most words with the others."""
    weights = weights if weights and any(weights) else [1.0] * len(texts)
    agreement = [sum(w * overlap(text, other) for w, other in zip(weights, texts, strict=True)) for text in texts]
    return agreement.index(max(agreement))


class Words(str):
    """The answer of an output that has no canonical form: its text, without case and extra spaces."""


def canonical_answer(spec: TaskSpec, inputs: Row, attempt: Attempt) -> Hashable:
    """Return a value that is equal for two attempts that give the same answer. An invalid one equals no other.

    That is the metric's reading of the answer, or else a query's result, or else a JSON object's content.
    """
    if attempt.invalid:
        return object()
    answer = spec.answer(attempt.text) if spec.answer else spec.result(inputs, attempt.text)
    if answer is None and not spec.answer and (parsed := object_in(attempt.text)) is not None:
        return json.dumps(parsed, sort_keys=True)
    return Words(" ".join(attempt.text.casefold().split())) if answer is None else answer


def ballot(spec: TaskSpec, history: History, index: int) -> Hashable | None:
    """Return the answer that an attempt votes for. It has no vote if it is invalid, or if no answer can be read."""
    answer = history.answers[index]
    return None if history[index].invalid or (spec.answer and isinstance(answer, Words)) else answer


def elect(spec: TaskSpec, history: History, among: Sequence[int], *, weighted: bool = False) -> int:
    """Return the attempt that wins a vote on the answers, or the consensus if they are texts that all differ."""
    ballots = [ballot(spec, history, index) for index in among]
    weights = [history[index].rating or 0.0 for index in among] if weighted else None
    if len(set(ballots)) == len(ballots) and all(isinstance(one, Words) for one in ballots):
        return among[consensus([history[index].text for index in among], weights)]
    return among[plurality(ballots, weights)]
