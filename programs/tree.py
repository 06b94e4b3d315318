"""One input's attempts, while a method makes them. Adding a text runs the reviewers that need no model call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from redraft.core.attempt import Attempt
from redraft.core.errors import BadReplyError, BudgetSpentError
from redraft.core.finding import LIKELIHOOD, MODEL_REVIEWERS, RATING, Finding
from redraft.core.threads import in_order, off_loop
from redraft.core.value import Row
from redraft.programs.history import History
from redraft.programs.reviewers.free import Reviewer, free_findings
from redraft.programs.steps.votes import canonical_answer
from redraft.tasks.spec import TaskSpec

Item = TypeVar("Item")
Result = TypeVar("Result")
Watch = Callable[[int, Attempt], None]
WIDEST_FAN = 16


@dataclass
class Tree(History):
    """The attempts for one input, each linked to the attempt that it revises.

    Attributes:
        reviewers: The reviewers that run on every attempt, after the task's checks and its own reviewers.
        watch: Called with an attempt's index and the attempt, whenever one is added or reviewed.
        standing: The attempts that may be picked, if a method has dropped some.
        second_opinions: Drafts that were made only to be compared with, and are not attempts.
        other_fields: What a user's own drafter returned beside each attempt's output, such as its reasoning.
    """

    spec: TaskSpec
    inputs: Row
    reviewers: Sequence[Reviewer] = ()
    watch: Watch | None = None
    standing: list[int] = field(default_factory=list)
    bad_replies: list[str] = field(default_factory=list)
    second_opinions: list[str] = field(default_factory=list)
    other_fields: list[Row] = field(default_factory=list)

    @property
    def chain(self) -> list[Attempt]:
        """The latest attempt, preceded by the attempts that it came from."""
        chain = [self.attempts[-1]]
        while chain[0].parent is not None:
            chain.insert(0, self.attempts[chain[0].parent])
        return chain

    def add(self, text: str, parent: int | None = None, **fields: Any) -> int:
        """Add a text as an attempt, with its findings, and return its index. A text is checked only once."""
        if known := next((attempt for attempt in self.attempts if attempt.text == text), None):
            findings = [
                finding for finding in known.findings if finding.weight or finding.source not in MODEL_REVIEWERS
            ]
        elif self.spec.running_checks or self.spec.reviewers:
            findings = off_loop(free_findings, self.spec, self.reviewers, self.inputs, str(text))
        else:
            findings = free_findings(self.spec, self.reviewers, self.inputs, str(text))
        if (confidence := getattr(text, "confidence", None)) is not None:
            findings.append(Finding(source=LIKELIHOOD, value=confidence))
        tool_results = getattr(text, "tool_results", "") or ("" if parent is None else self[parent].tool_results)
        attempt = Attempt(text=str(text), parent=parent, findings=tuple(findings), tool_results=tool_results, **fields)
        self.other_fields.append(getattr(text, "fields", None) or self._inherited_fields(parent, text))
        # Finding the answer may run the text as a query or a program.
        may_run = self.spec.running_checks or self.spec.is_code
        read = partial(canonical_answer, self.spec, self.inputs, attempt)
        return self._tell(self.append(attempt, off_loop(read) if may_run else read()))

    def record(self, index: int, *findings: Finding, **fields: Any) -> None:
        """Add findings to an attempt, or change its other fields."""
        self.attempts[index] = self.attempts[index].with_findings(*findings).model_copy(update=fields)
        self._tell(index)

    def rate(self, index: int, rating: float, steps: Sequence[float] = ()) -> None:
        """Record a method's own reward for an attempt, with the score of each of its steps."""
        parts = {f"step {number}": score for number, score in enumerate(steps, 1)}
        self.record(index, Finding(source=RATING, value=rating, parts=parts))

    def up_to(self, index: int) -> Self:
        """Return a copy whose last attempt is the one at `index`."""
        lists = {name: getattr(self, name)[: index + 1] for name in ("attempts", "answers", "other_fields")}
        return replace(self, rounds=list(self.rounds), **lists)

    def fan(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        """Run independent model calls in parallel, and yield each item with its result.

        A bad reply is counted and left out. If a cap is reached, the finished results are yielded before it is raised.
        """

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

    def _inherited_fields(self, parent: int | None, text: str) -> Row:
        """Return the parent's other fields. Those that its output was read from are updated to match `text`."""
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
