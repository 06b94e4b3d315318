"""Reporting a compile's calls against the number that it is now expected to make."""

from redraft.core.progress import OnProgress, Progress
from redraft.jobs.estimate import Estimate
from redraft.models.meter import Meter


class CompileProgress:
    """Reports every call, under the stage that was last announced."""

    def __init__(self, meter: Meter, estimate: Estimate, on_progress: OnProgress | None) -> None:
        self._meter, self._estimate, self._on_progress = meter, estimate, on_progress
        self._stage = "Starting"
        self._search_calls: int | None = None
        meter.on_spend = lambda _: self._report()

    def announce(self, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._report()

    def search_ended(self) -> None:
        self._search_calls = self._meter.spent.calls

    def _report(self) -> None:
        if self._on_progress:
            done = self._meter.spent.calls
            total = max(self._total(done), done + 1)
            self._on_progress(Progress(stage=self._stage, done=done, total=total, replayed=self._meter.replayed))

    def _total(self, done: int) -> int:
        """Return the expected number of calls: those of the search, however long it takes, plus those of the test."""
        plan = self._estimate
        if self._search_calls is None:
            total = max(plan.expected_calls, done + plan.expected_test_calls)
        else:
            total = self._search_calls + plan.expected_test_calls
        return min(total, plan.most_calls)
