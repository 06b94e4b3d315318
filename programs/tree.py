"""One input's attempts, while a method grows them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from redraft.core.errors import BadReplyError, BudgetSpentError
from redraft.core.score import Score
from redraft.core.threads import in_order
from redraft.core.trajectory import Attempt
from redraft.core.value import Row
from redraft.tasks.assignment import Assignment

Item = TypeVar("Item")
Result = TypeVar("Result")
Watch = Callable[[int, Attempt], None]
WIDEST_FAN = 16


def attempt_of(assignment: Assignment, inputs: Row, text: str, **fields: Any) -> Attempt:
    """A text with what the output type and the checks make of it."""
    if faults := assignment.parse(text)[1]:
        return Attempt(text=text, score=Score(0, faults), invalid=True, **fields)
    return Attempt(text=text, score=assignment.check(inputs, text) if assignment.checks else None, **fields)


@dataclass
class Tree:
    """`given` is the user's own first draft. `standing` limits the pick to some attempts, where a method drops any."""

    assignment: Assignment
    inputs: Row
    given: str | None = None
    watch: Watch | None = None
    attempts: list[Attempt] = field(default_factory=list)
    standing: list[int] = field(default_factory=list)
    bad_replies: list[str] = field(default_factory=list)
    # Rounds that gave no attempt, where a method goes on after a bad reply.
    lost_rounds: int = 0
    # Drafts that are made only to be compared with, and are no attempts.
    second_opinions: list[str] = field(default_factory=list)

    def __getitem__(self, index: int) -> Attempt:
        return self.attempts[index]

    @property
    def last(self) -> int:
        return len(self.attempts) - 1

    @property
    def rounds_spent(self) -> int:
        return self.last + self.lost_rounds

    def add(self, text: str, parent: int | None = None, **fields: Any) -> int:
        self.attempts.append(attempt_of(self.assignment, self.inputs, text, parent=parent, **fields))
        return self._tell(self.last)

    def update(self, index: int, **fields: Any) -> None:
        self.attempts[index] = self.attempts[index].but(**fields)
        self._tell(index)

    def fan(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        """Independent calls, in parallel. A bad reply is counted and left out. What was paid for comes before a cap."""

        def guarded(item: Item) -> Result | BadReplyError | BudgetSpentError:
            try:
                return work(item)
            except (BadReplyError, BudgetSpentError) as error:
                return error

        every: Sequence[Item] = list(items)
        results = list(in_order(guarded, every, WIDEST_FAN) if len(every) > 1 else map(guarded, every))
        for item, result in zip(every, results, strict=True):
            if isinstance(result, BadReplyError):
                self.bad_replies.append(str(result))
            elif not isinstance(result, BudgetSpentError):
                yield item, result
        for result in results:
            if isinstance(result, BudgetSpentError):
                raise result

    def _tell(self, index: int) -> int:
        if self.watch:
            self.watch(index, self.attempts[index])
        return index
