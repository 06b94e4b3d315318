"""Which attempt the loop returns. A selector only ever chooses among those that check best."""

from collections.abc import Sequence
from typing import Protocol

from redraft.core.trajectory import Attempt


class Selector(Protocol):
    """Returns the position of its choice among the attempts that it is given."""

    def __call__(self, attempts: Sequence[Attempt], /) -> int: ...


def last(attempts: Sequence[Attempt]) -> int:
    return len(attempts) - 1


def best_by_critic(attempts: Sequence[Attempt]) -> int:
    return _highest([attempt.critique.rating if attempt.critique else None for attempt in attempts])


def likeliest(attempts: Sequence[Attempt]) -> int:
    return _highest([attempt.confidence for attempt in attempts])


# Picking pairwise, a stop rule has already dropped an attempt that the judge did not prefer.
SELECTORS: dict[str, Selector] = {"last": last, "best": best_by_critic, "pairwise": last, "likeliest": likeliest}


def finalists(attempts: Sequence[Attempt], among: Sequence[int] = ()) -> list[int]:
    """No method picks an attempt that is invalid, or checks worse, where another is not."""
    among = among or range(len(attempts))
    top = max(checked(attempts[index]) for index in among)
    return [index for index in among if checked(attempts[index]) == top]


def checked(attempt: Attempt) -> float:
    return -1.0 if attempt.invalid else attempt.score.value if attempt.score else 0.0


def _highest(values: Sequence[float | None]) -> int:
    """Of equals, the last."""
    return max((-1.0 if value is None else value, index) for index, value in enumerate(values))[1]
