"""Two reports on the same rows: their paired difference, and the rows on which they differ."""

from typing import Any, Literal, Self

from redraft.core.text import counted
from redraft.core.value import Value
from redraft.evaluation import verdicts
from redraft.evaluation.report import Report
from redraft.evaluation.row_result import RowResult
from redraft.evaluation.stats import ROUNDING, Difference

Kind = Literal["broken", "worse", "fixed", "better"]
# The order in which changed rows are listed.
KINDS: tuple[Kind, ...] = ("broken", "worse", "fixed", "better")


class Change(Value):
    """A row that two programs scored differently. `broken` lost a full score, and `fixed` reached one."""

    kind: Kind
    before: RowResult
    after: RowResult

    @property
    def label(self) -> str | None:
        """The row's label. Results that an earlier release stored have none."""
        return self.before.label if self.after.label is None else self.after.label

    def summary(self) -> dict[str, Any]:
        fields = {"output", "score", "feedback", "error"}
        sides = {"before": self.before.model_dump(include=fields), "after": self.after.model_dump(include=fields)}
        return {
            "kind": self.kind,
            **self.after.model_dump(mode="json", include={"inputs"}),
            "label": self.label,
        } | sides


class Comparison(Value):
    """A report set against a `baseline`, on the rows that both scored.

    `date` is when the baseline was scored, if it is a stored result.
    """

    baseline: Report
    difference: Difference
    changes: tuple[Change, ...]
    date: str | None = None

    @classmethod
    def of(cls, report: Report, baseline: Report, date: str | None = None) -> Self:
        difference = report.against(baseline)
        return cls(baseline=baseline, difference=difference, changes=changes(report, baseline), date=date)

    @property
    def outcome(self) -> verdicts.Outcome:
        return verdicts.outcome(self.difference)

    @property
    def verdict(self) -> str:
        gain = self.difference
        name = self.baseline.name + (f" (scored {self.date})" if self.date else "")
        if reason := verdicts.no_verdict(self.baseline):
            return f"Against {name}: {reason}"
        ending = f"which is clearly {self.outcome}" if gain.clear else "which is not a clear difference"
        return (
            f"Against {name}: {verdicts.points(gain)} points on {counted(gain.n, 'row')} "
            f"({gain.better} better, {gain.worse} worse), {ending}."
        )

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.baseline.name,
            "date": self.date,
            "outcome": self.outcome,
            "verdict": self.verdict,
            "difference": self.difference.model_dump(),
            "changes": [change.summary() for change in self.changes],
        }


def changes(report: Report, baseline: Report) -> tuple[Change, ...]:
    """Return the rows whose score differs from the baseline's, with the losses first."""
    theirs = {row.key: row for row in baseline.scored}
    pairs = [(theirs[row.key], row) for row in report.scored if row.key in theirs]
    found = [
        Change(kind=kind, before=before, after=after)
        for before, after in pairs
        if (kind := _kind(before.score or 0.0, after.score or 0.0))
    ]
    return tuple(sorted(found, key=lambda change: KINDS.index(change.kind)))


def _kind(before: float, after: float) -> Kind | None:
    if abs(after - before) < ROUNDING:
        return None
    if after > before:
        return "fixed" if after > 1 - ROUNDING else "better"
    return "broken" if before > 1 - ROUNDING else "worse"
