"""A program's results, a row per example. Data only: the terminal and MLflow render it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

from redraft.core.files import digest
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Usage
from redraft.core.value import Row, Value
from redraft.evaluation.stats import Difference, mean_interval, paired

MOST_OUTAGES = 0.1


class RowResult(Value):
    """An `error` row scores 0 and stays in the mean. A `skipped` row was cut short by the budget and is left out.

    `key` is a hash of the whole row, label included. `attempt_scores` has the metric for each attempt.
    """

    key: str
    inputs: Row
    status: Literal["ok", "error", "skipped"] = "ok"
    output: str | None = None
    score: float | None = None
    feedback: str = ""
    parts: dict[str, float] = {}
    error: str | None = None
    error_kind: Literal["outage", "context", "bad_reply", "invalid"] | None = None
    attempt_scores: tuple[float, ...] = ()
    trajectory: Trajectory | None = None
    usage: Usage = Usage()

    @staticmethod
    def of(row: Row, inputs: Sequence[str]) -> "RowResult":
        return RowResult(key=digest(row)[:16], inputs={name: row[name] for name in inputs})


class Report(Value):
    """`judging` is what a metric's own calls took. It is in `usage`, and in no row's."""

    name: str
    rows: tuple[RowResult, ...]
    judging: Usage = Usage()

    @property
    def scored(self) -> list[RowResult]:
        return [row for row in self.rows if row.status != "skipped"]

    @property
    def scores(self) -> list[float]:
        return [row.score or 0.0 for row in self.scored]

    @property
    def n(self) -> int:
        return len(self.scored)

    @property
    def score(self) -> float:
        return fmean(self.scores) if self.n else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        return mean_interval(self.scores)

    @property
    def errors(self) -> int:
        return sum(row.status == "error" for row in self.rows)

    @property
    def sound(self) -> bool:
        """Whether the score says more about the program than about its server."""
        return self.n > 0 and sum(row.error_kind == "outage" for row in self.rows) <= MOST_OUTAGES * self.n

    @property
    def skipped(self) -> int:
        return len(self.rows) - self.n

    @property
    def bad_replies(self) -> int:
        return sum(len(row.trajectory.bad_replies) for row in self.rows if row.trajectory)

    @property
    def parts(self) -> dict[str, float]:
        names = dict.fromkeys(name for row in self.rows for name in row.parts)
        return {name: fmean(row.parts.get(name, 0.0) for row in self.scored) for name in names}

    @property
    def usage(self) -> Usage:
        return Usage.sum([*(row.usage for row in self.rows), self.judging])

    @property
    def calls_per_row(self) -> float:
        return sum(row.usage.calls for row in self.scored) / max(1, self.n)

    @property
    def tokens_per_row(self) -> float:
        return sum(row.usage.tokens for row in self.scored) / max(1, self.n)

    def against(self, other: "Report", comparisons: int = 1) -> Difference:
        """This report less the other, on the rows that both scored."""
        theirs = {row.key: row.score or 0.0 for row in other.scored}
        both = [row for row in self.scored if row.key in theirs]
        return paired([row.score or 0.0 for row in both], [theirs[row.key] for row in both], comparisons)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "n": self.n,
            "score": self.score if self.n else None,
            "interval": self.interval,
            "parts": self.parts,
            "errors": self.errors,
            "skipped": self.skipped,
            "bad_replies": self.bad_replies,
            "usage": self.usage.model_dump(),
        }

    def to_json(self) -> dict[str, Any]:
        return {**self.summary(), "rows": [row.model_dump(mode="json") for row in self.rows]}
