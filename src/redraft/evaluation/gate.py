"""What `evaluate` returns: a report with its date, its slices, its comparison, and whether it passes the gate."""

from collections.abc import Sequence
from typing import Any

from redraft.core.text import as_text, counted
from redraft.evaluation.comparison import Comparison
from redraft.evaluation.report import Report
from redraft.evaluation.row_result import RowResult
from redraft.evaluation.stats import ROUNDING


class Evaluation(Report):
    """A `Report` with the answers to what `evaluate` was asked.

    Attributes:
        date: When the rows were scored, in ISO 8601.
        slices: A report for each value of the column `by`, from the lowest score to the highest.
        comparison: This report set against that of the target `against`.
        fail_under: The lowest score that passes, from 0 to 1.
        run_id: The MLflow run, or `None` if tracking was off or failed.
    """

    date: str
    by: str | None = None
    slices: dict[str, Report] = {}
    comparison: Comparison | None = None
    fail_under: float | None = None
    run_id: str | None = None

    @property
    def failures(self) -> list[str]:
        """Why the gate is not passed. A run that was cut short passes no gate, as its other rows are unknown."""
        if self.fail_under is None and self.comparison is None:
            return []
        for report in (self, *([self.comparison.baseline] if self.comparison else [])):
            if not report.sound:
                return [f"Too few rows of {report.name} were scored."]
            if report.skipped:
                return [f"The budget ran out before {counted(report.skipped, 'row')} of {report.name} finished."]
        found = []
        if self.fail_under is not None and self.score < self.fail_under - ROUNDING:
            found.append(f"The score of {100 * self.score:.4g} is under {100 * self.fail_under:g}.")
        if self.comparison and self.comparison.outcome == "worse":
            found.append(f"It is clearly worse than {self.comparison.baseline.name}.")
        return found

    @property
    def passed(self) -> bool:
        return not self.failures

    def summary(self) -> dict[str, Any]:
        def of_slice(report: Report) -> dict[str, Any]:
            return report.measures("gain", report.against(self.comparison.baseline) if self.comparison else None)

        return super().summary() | {
            "date": self.date,
            "passed": self.passed,
            "failures": self.failures,
            "slices": {value: of_slice(report) for value, report in self.slices.items()},
            "against": self.comparison.summary() if self.comparison else None,
            "run_id": self.run_id,
        }


def slices(report: Report, values: Sequence[Any]) -> dict[str, Report]:
    """Return a report for each distinct value, from the lowest score to the highest. `values` has one for each row."""
    rows: dict[str, list[RowResult]] = {}
    for row, value in zip(report.rows, values, strict=True):
        text = "" if value is None or value != value else as_text(value).strip()  # pandas has NaN for an empty cell.
        rows.setdefault(text or "(empty)", []).append(row)
    found = [Report(name=value, rows=tuple(own)) for value, own in rows.items()]
    return {own.name: own for own in sorted(found, key=lambda own: own.score) if own.n}
