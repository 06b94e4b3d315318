"""The attempts that a method may return. No method returns one that is invalid, or checks worse than another."""

from collections.abc import Sequence
from typing import Protocol

from redraft.core.attempt import Attempt


class Selector(Protocol):
    """Returns the position of its choice among the attempts that it is given."""

    def __call__(self, attempts: Sequence[Attempt], /) -> int: ...


def finalists(attempts: Sequence[Attempt], among: Sequence[int] = ()) -> list[int]:
    """Return the indices of the attempts that check best."""
    among = among or range(len(attempts))
    top = max(attempts[index].check_value for index in among)
    return [index for index in among if attempts[index].check_value == top]
