"""Pure functions that choose among answers by voting. `None` stands for an unreadable answer, which has no vote."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from scipy.special import betainc

from redraft.core.attempt import Attempt
from redraft.core.edits import object_in
from redraft.core.value import Row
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


def canonical_answer(spec: TaskSpec, inputs: Row, attempt: Attempt) -> object:
    """Return a value that is equal for two attempts that give the same answer. An invalid one equals no other."""
    if attempt.invalid:
        return object()
    answer = spec.answer(attempt.text) if spec.answer else spec.result(inputs, attempt.text) or object_in(attempt.text)
    return " ".join(attempt.text.casefold().split()) if answer is None else answer


def answer_of(spec: TaskSpec, attempt: Attempt) -> Hashable | None:
    if attempt.invalid:
        return None
    return spec.answer(attempt.text) if spec.answer else " ".join(attempt.text.casefold().split())


def elect(spec: TaskSpec, attempts: Sequence[Attempt], among: Sequence[int], *, weighted: bool = False) -> int:
    """Return the attempt that wins a vote on the answers, or the consensus text if answers can't be compared."""
    weights = [attempts[index].rating or 0.0 for index in among] if weighted else None
    if spec.answer:
        return among[plurality([answer_of(spec, attempts[index]) for index in among], weights)]
    return among[consensus([attempts[index].text for index in among], weights)]
