"""The attempts that a method may return. No method returns one that is invalid, or checks worse than another."""

from collections.abc import Sequence
from typing import Protocol

from redraft.core.attempt import Attempt
from redraft.core.finding import MODEL_REVIEWERS
from redraft.programs.estimate import NEUTRAL


class Selector(Protocol):
    """Returns the position of its choice among the attempts that it is given."""

    def __call__(self, attempts: Sequence[Attempt], /) -> int: ...


def review_total(attempt: Attempt) -> float:
    """Return the sum of the free reviewers' opinions of an attempt. Silence counts 0, and any objection counts less."""
    found = (finding for finding in attempt.findings if not finding.weight and finding.source not in MODEL_REVIEWERS)
    return sum(finding.value - (1 if finding.objects else NEUTRAL) for finding in found)


def finalists(attempts: Sequence[Attempt], among: Sequence[int] = ()) -> list[int]:
    """Return the indices of the attempts that check best."""
    among = among or range(len(attempts))
    top = max(attempts[index].check_value for index in among)
    return [index for index in among if attempts[index].check_value == top]
