"""What every stage of a search works with: the rows, the metric, the meter, and the record of what was tried."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from redraft.core.errors import BadReplyError, BudgetSpentError, ModelError
from redraft.core.score import Score
from redraft.core.threads import in_order
from redraft.core.trajectory import Attempt
from redraft.core.usage import Amount
from redraft.core.value import Row
from redraft.evaluation.report import RowResult
from redraft.evaluation.runner import Grader, retried, run_row
from redraft.models.meter import Meter, metering
from redraft.optimizers.record import Candidate, Example
from redraft.programs.program import Program

Item = TypeVar("Item")
Result = TypeVar("Result")
# The row of a refiner inside a pipeline keeps the pipeline's own row under this name.
SOURCE = "pipeline row"


class Case(NamedTuple):
    """A train row with its frozen draft and the metric's score of that."""

    row: Row
    inputs: Row
    draft: Attempt
    score: Score


@dataclass(eq=False)
class Contender:
    """A candidate while it is being scored. `results` has its result for each dev row, by the row's position.

    A `favourite` is likely to win before any row has run, so it stays in a race until it is clearly behind.
    """

    name: str
    program: Program
    instructions: str = ""
    examples: Sequence[Example] = ()
    results: dict[int, RowResult] = field(default_factory=dict)
    favourite: bool = False


@dataclass
class Trials:
    """Candidates are compared on the dev rows at the positions `focus`. `weights` undo that choice's bias.

    `drafts` is the chosen drafter, and `drafters` are all that were compared.
    """

    train: list[Row]
    dev: list[Row]
    label: str | None
    grade: Grader
    meter: Meter
    typical_call: Amount
    threads: int
    rng: random.Random
    announce: Callable[[str], None]
    focus: list[int] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)
    drafts: Contender | None = None
    drafters: list[Contender] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    drafted_train_rows: int = 0
    # Calls that the search may not plan with, as its last comparison needs them.
    reserved: int = 0

    @property
    def calls_left(self) -> float:
        return max(0, self.meter.calls_left(self.typical_call) - self.reserved)

    def labels(self, row: Row, inputs: Sequence[str]) -> Row:
        """The label's column, or with none named, every column that is no input."""
        return {
            name: row[name] for name in row if (name == self.label if self.label else name not in (*inputs, SOURCE))
        }

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(in_order(work, items, self.threads))

    def run(self, jobs: Sequence[tuple[Program, Row]]) -> list[RowResult]:
        results = retried(jobs, self.map(lambda job: run_row(*job, self.grade), jobs), self.grade, self.threads)
        if any(result.status == "skipped" for result in results):
            raise BudgetSpentError("the budget ran out")
        return results

    def score(self, contenders: Sequence[Contender], positions: Sequence[int], calls: float) -> int:
        """Run them all on as many of these dev rows as `calls` allow, and say how many that was."""
        floor, done = max(0.0, self.calls_left - calls), 0
        while done < len(positions):
            room, jobs = self.calls_left - floor, []
            for position in positions[done:]:
                lacking = [contender for contender in contenders if position not in contender.results]
                if (room := room - sum(self._new_calls(contender, position) for contender in lacking)) < 0 and lacking:
                    break
                jobs += [(contender, position) for contender in lacking]
                done += 1
            if not jobs:
                break
            # One program's rows after another's, so that its prompt prefix stays cached.
            jobs.sort(key=lambda job: contenders.index(job[0]))
            results = self.run([(contender.program, self.dev[position]) for contender, position in jobs])
            for (contender, position), result in zip(jobs, results, strict=True):
                contender.results[position] = result
        return done

    def replay(self, contenders: Sequence[Contender]) -> None:
        """Score them on the rows where that takes no new call."""
        with metering() as meter:
            meter.closed = True
            jobs = [(c, position) for c in contenders for position in self.focus if position not in c.results]
            results = self.map(lambda job: run_row(job[0].program, self.dev[job[1]], self.grade), jobs)
            for (contender, position), result in zip(jobs, results, strict=True):
                if result.status != "skipped":
                    contender.results[position] = result

    def cases(self, program: Program, rows: Sequence[Row]) -> list[Case]:
        """Train rows with the program's drafts. The meter answers a repeated request, so later runs reuse these."""
        alone = program.with_settings(rounds=0)
        results = self.run([(alone, row) for row in rows])
        self.drafted_train_rows = max(self.drafted_train_rows, len(rows))
        return [
            Case(row, result.inputs, result.trajectory.attempts[0], self.grade(row, result.trajectory.output))
            for row, result in zip(rows, results, strict=True)
            if result.trajectory
        ]

    def in_batches(self, items: Sequence[Item], calls_each: int, calls: float) -> Iterator[Sequence[Item]]:
        """As many items as `calls` allows. Each batch fits at its worst, so no thread count changes the result."""
        floor = max(0.0, self.calls_left - calls)
        while items and (size := int(min(len(items), (self.calls_left - floor) // calls_each))) > 0:
            yield items[:size]
            items = items[size:]

    def _new_calls(self, contender: Contender, position: int) -> int:
        """At the worst. A loop's draft is frozen already."""
        program = contender.program
        is_drafted = program.settings.rounds > 0 and self.drafts is not None and position in self.drafts.results
        return program.most_calls - is_drafted


def or_none(call: Callable[[], Result]) -> Result | None:
    """For a call that the search can do without."""
    try:
        return call()
    except (BadReplyError, ModelError):
        return None
