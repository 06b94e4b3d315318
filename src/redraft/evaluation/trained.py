"""A trained model against its base on held-out rows, and the plain verdict. Data only."""

from typing import Any

from redraft.core.value import Value
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference
from redraft.evaluation.verdicts import beats, held_out_rows, no_verdict, not_clear, points


class TrainedReport(Value):
    base: Report
    trained: Report
    others: tuple[Report, ...] = ()

    @property
    def reports(self) -> list[Report]:
        return [self.base, self.trained, *self.others]

    @property
    def gain(self) -> Difference:
        return self.trained.against(self.base)

    @property
    def has_no_output(self) -> bool:
        return all(report.all_failed for report in (self.base, self.trained))

    @property
    def verdict(self) -> str:
        gain = self.gain
        if gain.n == 0 and not (self.base.lost or self.trained.lost):
            return "The budget ran out before any test row was scored, so the model is untested."
        if reason := no_verdict(self.base, self.trained):
            return reason
        if self.has_no_output:
            return f"No verdict: neither model gave an output on any test row. The first: {self.trained.rows[0].error}"
        size = f"{points(gain)} points against its base on {held_out_rows(gain)}"
        if not gain.clear:
            return f"The gain is not clear: {size}, {not_clear(gain)}"
        if gain.mean < 0:
            return f"Training hurts: {size}. Keep the base."
        if level := [other.name for other in self.others if not beats(self.trained, other)]:
            return f"Training gains {size}, but is not clearly ahead of a {level[0]}. Don't rely on it yet."
        return f"Training pays: {size}. Read some outputs, since a model learns whatever the metric lets through."

    def summary(self) -> dict[str, Any]:
        gain = {**self.gain.model_dump(), "clear": self.gain.clear}
        return {"verdict": self.verdict, "gain": gain, "reports": [report.summary() for report in self.reports]}
