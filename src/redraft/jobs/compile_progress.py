"""Reporting a compile's calls against the number that it is now expected to make."""

from collections.abc import Collection

from redraft.core.progress import OnProgress, Progress
from redraft.jobs.estimate import Estimate
from redraft.models.meter import Meter
from redraft.optimizers.record import Search


class CompileProgress:
    """Reports every call, under the stage that was last announced."""

    def __init__(self, meter: Meter, estimate: Estimate, on_progress: OnProgress | None) -> None:
        self._meter, self._estimate, self._on_progress = meter, estimate, on_progress
        self._stage = "Starting"
        self._search_calls: int | None = None
        self._test_calls = estimate.expected_test_calls
        meter.on_spend = lambda _: self._report()

    def announce(self, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._report()

    def search_ended(self, search: Search, baselines: Collection[str]) -> None:
        """What the variant and these baselines took on dev is the best guess at the test rows."""
        self._search_calls = self._meter.spent.calls
        final = [candidate for candidate in search.candidates if candidate.stage == "final"]
        tested = [candidate for candidate in final if candidate.outcome == "chosen" or candidate.name in baselines]
        if baselines and {candidate.name for candidate in tested} >= set(baselines):
            drafts = 1 + any(c.stage == "draft" and c.outcome == "chosen" and c.examples for c in search.candidates)
            per_row = drafts + sum((candidate.calls_per_row or 1) - 1 for candidate in tested)
            self._test_calls = int(self._estimate.test_rows * per_row)

    def _report(self) -> None:
        if self._on_progress:
            done = self._meter.spent.calls
            total = max(self._total(done), done + 1)
            self._on_progress(Progress(stage=self._stage, done=done, total=total, replayed=self._meter.replayed))

    def _total(self, done: int) -> int:
        """The held-out rows are still to come, however long or short the search has been."""
        plan = self._estimate
        if self._search_calls is None:
            total = max(plan.expected_calls, done + plan.expected_test_calls)
        else:
            total = self._search_calls + self._test_calls
        return min(total, plan.most_calls)
