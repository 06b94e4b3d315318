"""One input's attempts, while a method grows them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from redraft.core.errors import BadReplyError, BudgetSpentError
from redraft.core.score import Score
from redraft.core.threads import in_order, off_loop
from redraft.core.trajectory import Attempt
from redraft.core.value import Row
from redraft.tasks.spec import TaskSpec

Item = TypeVar("Item")
Result = TypeVar("Result")
Watch = Callable[[int, Attempt], None]
WIDEST_FAN = 16


def attempt_of(spec: TaskSpec, inputs: Row, text: str, **fields: Any) -> Attempt:
    """A text with what the output type and the checks make of it."""
    fields |= {"text": str(text), "confidence": getattr(text, "confidence", None)}
    if faults := spec.parse(text)[1]:
        return Attempt(score=Score(0, faults), invalid=True, **fields)
    return Attempt(score=off_loop(spec.check, inputs, str(text)) if spec.checks else None, **fields)


@dataclass
class Tree:
    """`given` is the user's own first draft. `standing` limits the pick to some attempts, where a method drops any."""

    spec: TaskSpec
    inputs: Row
    given: str | None = None
    watch: Watch | None = None
    attempts: list[Attempt] = field(default_factory=list)
    standing: list[int] = field(default_factory=list)
    bad_replies: list[str] = field(default_factory=list)
    # Rounds that gave no attempt, where a method goes on after a bad reply.
    lost_rounds: int = 0
    lost_last_round: bool = False
    # Drafts that are made only to be compared with, and are no attempts.
    second_opinions: list[str] = field(default_factory=list)
    # What a drafter of the user's own returned beside each attempt's output, such as its reasoning.
    other_fields: list[Row] = field(default_factory=list)

    def __getitem__(self, index: int) -> Attempt:
        return self.attempts[index]

    @property
    def last(self) -> int:
        return len(self.attempts) - 1

    @property
    def rounds_spent(self) -> int:
        return self.last + self.lost_rounds

    @property
    def chain(self) -> list[Attempt]:
        """The latest attempt, after those that it came from."""
        chain = [self.attempts[-1]]
        while chain[0].parent is not None:
            chain.insert(0, self.attempts[chain[0].parent])
        return chain

    def add(self, text: str, parent: int | None = None, **fields: Any) -> int:
        self.attempts.append(attempt_of(self.spec, self.inputs, text, parent=parent, **fields))
        self.other_fields.append(getattr(text, "fields", None) or self._inherited(parent, text))
        self.lost_last_round = False
        return self._tell(self.last)

    def update(self, index: int, **fields: Any) -> None:
        self.attempts[index] = self.attempts[index].but(**fields)
        self._tell(index)

    def lose_round(self, error: BadReplyError) -> None:
        self.bad_replies.append(str(error))
        self.lost_rounds, self.lost_last_round = self.lost_rounds + 1, True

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

    def _inherited(self, parent: int | None, text: str) -> Row:
        """The parent's other fields. Those that its text was read from, under the module's own names, follow `text`."""
        fields = {} if parent is None else self.other_fields[parent]
        if not fields or any(name in fields for name in self.spec.outputs):
            return fields
        value, typed = self.spec.parse(text)[0], self.spec.output_type
        if typed and (names := fields.keys() & typed.schema.get("properties", {})):
            return fields | {name: typed.fields_of(value).get(name) for name in names}
        return fields | {list(fields)[-1]: typed.value_of(value) if typed and value is not None else value}

    def _tell(self, index: int) -> int:
        if self.watch:
            self.watch(index, self.attempts[index])
        return index
