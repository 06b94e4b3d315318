"""What every stage of a search works with: the rows, the metric, the meter and the notebook."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from redraft.core.errors import BadReplyError, BudgetSpentError, ModelError
from redraft.core.threads import in_order
from redraft.core.usage import Amount
from redraft.core.value import Row
from redraft.evaluation.report import Report
from redraft.evaluation.runner import Grader, run_row
from redraft.models.meter import Meter
from redraft.optimizers.record import Candidate
from redraft.programs.program import Program

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Trials:
    train: list[Row]
    dev: list[Row]
    labels: Callable[[Row], list[str]]
    grade: Grader
    meter: Meter
    typical_call: Amount
    threads: int
    rng: random.Random
    announce: Callable[[str], None]
    drafts: Report = field(default_factory=lambda: Report(name="draft", rows=()))
    candidates: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def calls_left(self) -> float:
        return self.meter.calls_left(self.typical_call)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(in_order(work, items, self.threads))

    def run(self, programs: Sequence[Program], rows: Sequence[Row]) -> list[Report]:
        """One program's rows after another's, so that its prompt prefix stays cached."""
        pairs = [(program, row) for program in programs for row in rows]
        results = self.map(lambda pair: run_row(pair[0], pair[1], self.grade), pairs)
        if any(result.status == "skipped" for result in results):
            raise BudgetSpentError("the budget ran out")
        return [Report(name="", rows=tuple(results[n * len(rows) : (n + 1) * len(rows)])) for n in range(len(programs))]

    def in_batches(self, items: Sequence[Item], calls_each: int, calls: float) -> Iterator[Sequence[Item]]:
        """As many items as `calls` allows. Each batch fits at its worst, so no thread count changes the result."""
        floor = max(0.0, self.calls_left - calls)
        while items and (size := int(min(len(items), (self.calls_left - floor) // calls_each))) > 0:
            yield items[:size]
            items = items[size:]


def or_none(call: Callable[[], Result]) -> Result | None:
    """For a call that the search can do without."""
    try:
        return call()
    except (BadReplyError, ModelError):
        return None
