"""Running candidates on dev rows within the plan. The search's only state is the table of their results."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from redraft.core.errors import BadReplyError, BudgetSpentError, ModelError
from redraft.core.threads import in_order
from redraft.core.usage import Amount
from redraft.core.value import Row
from redraft.evaluation.report import RowResult
from redraft.evaluation.runner import Grader, retried, run_row
from redraft.models.meter import Meter, metering
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.choose import Outcome, Results
from redraft.optimizers.plan import Plan
from redraft.optimizers.record import cost_of
from redraft.optimizers.report import Tried
from redraft.programs.program import Program
from redraft.programs.reviewers.trained import TrainedReviewer

Item = TypeVar("Item")
Result = TypeVar("Result")
# Under a cap on tokens or money, cheap calls leave room for more than were planned. Those extra calls are assumed
# to cost this many typical calls each, so that a batch of long prompts does not run into the cap.
SAFETY_FACTOR = 3


@dataclass
class Trials:
    """What every stage of a search works with.

    Attributes:
        programs: The programs that candidates are changes of, by name.
        table: Each candidate's outcome on each dev row that it has run on, by the row's position.
        tried: What each comparison found, for the report.
        example_rows: The train row of each example for the drafter, by a hash of the example's fields.
        reserved: The calls that belong to later stages.
        is_spent: Whether a cap has refused a call. The search then decides from the results that it has.
    """

    programs: dict[str, Program]
    train: list[Row]
    dev: list[Row]
    grade: Grader
    plan: Plan
    meter: Meter
    typical_call: Amount
    threads: int
    rng: random.Random
    announce: Callable[[str], None]
    table: dict[Candidate, dict[int, Outcome]] = field(default_factory=lambda: defaultdict(dict))
    tried: list[Tried] = field(default_factory=list)
    example_rows: dict[str, Row] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    drafted_train_rows: int = 0
    reserved: int = 0
    is_spent: bool = False

    def begin(self, stage: str, message: str) -> None:
        """Start a stage of the plan. It may spend its own calls, and those that earlier stages left."""
        self.reserved = self.plan.reserved_after(stage)
        self.announce(message)

    @property
    def calls_left(self) -> float:
        """The calls that the current stage may still make."""
        left = 0 if self.is_spent else self.meter.calls_left(self.typical_call)
        planned = sum(self.plan.calls.values()) - self.meter.spent.calls / self.typical_call.calls
        return max(0, max(min(left, planned), left / SAFETY_FACTOR) - self.reserved)

    @property
    def planned_rows(self) -> range:
        """The positions of the dev rows that candidates are compared on. The others only settle a close decision."""
        return range(self.plan.dev_rows)

    @property
    def in_dollars(self) -> bool:
        """Whether candidates are weighed by their dollars. If any model is free or has no price, tokens are used."""
        programs = filter(None, self.programs.values())
        return all(lm.price and any(lm.price) for program in programs for lm in program.models)

    @property
    def trained_reviewers(self) -> Sequence[TrainedReviewer]:
        """The reviewers that were trained on the labels, if any candidate has run with them."""
        return next(filter(None, (candidate.settings.get("trained") for candidate in self.table)), ())

    def program(self, candidate: Candidate) -> Program:
        return candidate.build(self.programs[candidate.base])

    def evaluate(self, candidate: Candidate, positions: Sequence[int] | None = None) -> Results:
        """Run a candidate on the dev rows at these positions, or on the plan's, for as long as the calls allow."""
        program, results = self.program(candidate), self.table[candidate]
        waiting = [position for position in positions or self.planned_rows if position not in results]
        failures: list[RowResult] = []
        # A loop's draft was paid for when its drafter was compared.
        for batch in self.in_batches(waiting, max(1, program.most_calls - (program.rounds > 0))):
            try:
                finished = self.run(program, [self.dev[n] for n in batch])
            except BudgetSpentError:
                # A cap on tokens or money must have room for a call's worst case, so it can end a search early.
                self.is_spent = True
                break
            for position, result in zip(batch, finished, strict=True):
                # An outage says nothing about a prompt, so its row is left out. A prompt that is refused scores 0.
                if result.lost and result.error_kind != "rejected":
                    failures.append(result)
                else:
                    results[position] = self._outcome(result)
        if 2 * len(failures) > len(results):
            advice = " Run the same command again; the finished calls are reused." if failures[0].worth_retrying else ""
            raise ModelError(f"too many dev rows failed to compare anything ({failures[0].error}).{advice}")
        self._evaluate_for_free(program, [position for position in waiting if position not in results], results)
        return results

    def needing(self, candidate: Candidate, evidence: float) -> Candidate:
        """Return the candidate with another prior, and with its results so far."""
        other = replace(candidate, evidence=evidence)
        self.table[other] = self.table[candidate]
        return other

    def run(self, program: Program, rows: Sequence[Row]) -> list[RowResult]:
        jobs = [(program, row) for row in rows]
        results = retried(jobs, self.map(lambda job: run_row(*job, self.grade), jobs), self.grade, self.threads)
        if any(result.status == "skipped" for result in results):
            raise BudgetSpentError("the budget ran out")
        return results

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(in_order(work, items, self.threads))

    def in_batches(
        self, items: Sequence[Item], calls_each: int, calls: float | None = None
    ) -> Iterator[Sequence[Item]]:
        """Yield the items in batches until the stage's calls, or `calls`, run out.

        Each batch fits even if every item takes `calls_each`, so the result does not depend on the number of threads.
        """
        floor = 0.0 if calls is None else max(0.0, self.calls_left - calls)
        while items and (size := int(min(len(items), (self.calls_left - floor) // calls_each))) > 0:
            yield items[:size]
            items = items[size:]

    def _evaluate_for_free(self, program: Program, positions: Sequence[int], results: dict[int, Outcome]) -> None:
        """Go on through the rows for as long as every request has been made before."""
        with metering() as meter:
            meter.closed = True
            for position in positions:
                result = run_row(program, self.dev[position], self.grade)
                if result.status == "skipped" or result.lost:
                    return
                results[position] = self._outcome(result)

    def _outcome(self, result: RowResult) -> Outcome:
        return Outcome(result.score or 0.0, result.usage.calls, cost_of(result, self.in_dollars))


def or_none(call: Callable[[], Result]) -> Result | None:
    """Make a call that the search can do without, and return `None` if it fails."""
    try:
        return call()
    except (BadReplyError, ModelError):
        return None
