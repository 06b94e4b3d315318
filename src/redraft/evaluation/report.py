"""A program's results on a set of rows: its score, its costs and its comparison with another."""

from collections import Counter
from collections.abc import Container, Sequence
from statistics import fmean, quantiles
from typing import Any

from redraft.core.files import digest
from redraft.core.finding import ESCALATE
from redraft.core.text import counted
from redraft.core.usage import Spend, Usage
from redraft.core.value import Row, Value
from redraft.core.viewable import Viewable, clipped
from redraft.evaluation.row_result import RowResult as RowResult
from redraft.evaluation.row_result import units
from redraft.evaluation.stats import Difference, mean_interval, paired

# With more of its rows lost than this, a score says too little about the rest of them.
MOST_LOST = 0.1
# A notebook's file holds every output, so a view shows only this many rows.
MOST_SHOWN = 10
# The percentages of rows for which a report says what is left if a person takes the least sure ones.
HANDED_OVER = (10, 25)


class Report(Viewable, Value):
    """A program's scored rows.

    `judging` is what a metric's own calls took, which is in `usage` and in no row's. `tuned_on` counts the given rows
    that the program was tuned on. They are left out, unless there are no others.
    """

    name: str
    rows: tuple[RowResult, ...]
    judging: Usage = Usage()
    tuned_on: int = 0

    @property
    def scored(self) -> list[RowResult]:
        return [row for row in self.rows if row.status == "ok" or (row.status == "error" and not row.lost)]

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
        return mean_interval(self.scores, units(self.scored))

    @property
    def errors(self) -> int:
        """Rows that failed for any reason, the `lost` ones included."""
        return sum(row.status == "error" for row in self.rows)

    @property
    def lost(self) -> int:
        return sum(row.lost for row in self.rows)

    @property
    def all_failed(self) -> bool:
        return self.errors == self.n + self.lost > 0

    @property
    def sound(self) -> bool:
        """Whether the score says more about the program than about its server."""
        return self.n > 0 and self.lost <= MOST_LOST * (self.n + self.lost)

    @property
    def skipped(self) -> int:
        return sum(row.status == "skipped" for row in self.rows)

    @property
    def bad_replies(self) -> int:
        return sum(len(row.trajectory.bad_replies) if row.trajectory else row.bad_replies for row in self.rows)

    @property
    def check_failures(self) -> dict[str, float]:
        """The share of outputs that fail each check, among those that it ran on."""
        checked = [row.checks for row in self.scored]
        names = dict.fromkeys(name for checks in checked for name in checks)
        return {name: fmean(not checks[name] for checks in checked if name in checks) for name in names}

    @property
    def failed_required(self) -> int:
        """The number of rows whose output fails a required check."""
        return sum(bool(row.failed_required) for row in self.scored)

    @property
    def parts(self) -> dict[str, float]:
        """The mean of each part of the score, such as a field, over the rows that have it. A failed row counts 0."""
        rows = self.scored
        names = dict.fromkeys(name for row in rows for name in row.parts)

        def counts(row_parts: dict[str, float], name: str) -> bool:
            # Of several metrics, each one's parts start with its name. It gives a failed output none.
            prefix = "".join(name.rpartition(": ")[:2])
            return name in row_parts or not any(other.startswith(prefix) for other in row_parts)

        return {name: fmean(row.parts.get(name, 0.0) for row in rows if counts(row.parts, name)) for name in names}

    @property
    def escalated(self) -> float:
        """The share of rows on which the stronger model was asked."""
        return sum(ESCALATE in row.usage.steps for row in self.scored) / max(1, self.n)

    @property
    def surest(self) -> dict[int, "Report"]:
        """The rows that are left if a person takes those with the lowest `p_correct`, by the percentage taken.

        Each report's rows are in rising order of `p_correct`. There is none if the program has no such estimate.
        """
        rows = sorted(self.scored, key=lambda row: row.p_correct or 0.0)
        taken = {percent: round(self.n * percent / 100) for percent in HANDED_OVER if rows and rows[-1].p_correct}
        return {percent: Report(name=self.name, rows=tuple(rows[count:])) for percent, count in taken.items() if count}

    @property
    def usage(self) -> Usage:
        return Usage.sum([*(row.usage for row in self.rows), self.judging])

    @property
    def calls_per_row(self) -> float:
        return sum(row.usage.calls for row in self.scored) / max(1, self.n)

    @property
    def tokens_per_row(self) -> float:
        return sum(row.usage.tokens for row in self.scored) / max(1, self.n)

    @property
    def dollars_per_1000_rows(self) -> float | None:
        """The cost of 1,000 such rows with a warm prompt cache, or None if a model has no price."""
        costs = [row.warm_cost for row in self.scored if row.warm_cost is not None]
        return 1000 * fmean(costs) if 0 < len(costs) == self.n else None

    @property
    def latency(self) -> tuple[float, float] | None:
        """The median and the 95th percentile of a row's seconds, or None if some row was not timed."""
        seconds = [row.seconds for row in self.scored if row.seconds is not None]
        if not 0 < len(seconds) == self.n:
            return None
        cuts = quantiles(seconds, n=20, method="inclusive") if self.n > 1 else seconds * 19
        return cuts[9], cuts[18]

    @property
    def costs(self) -> dict[str, float | None]:
        """What the program takes to run, under the names that JSON, data frames and MLflow use."""
        median, slow = self.latency or (None, None)
        return {
            "calls_per_row": self.calls_per_row,
            "tokens_per_row": self.tokens_per_row,
            "dollars_per_1000_rows": self.dollars_per_1000_rows,
            "seconds_p50": median,
            "seconds_p95": slow,
        }

    @property
    def dollars_text(self) -> str:
        dollars = self.dollars_per_1000_rows
        return "" if dollars is None else f"${dollars:.2g}" if 0.0001 <= dollars < 0.1 else f"${dollars:,.2f}"

    @property
    def latency_text(self) -> str:
        """The median and the 95th percentile, in seconds."""
        return "/".join(f"{seconds:.{2 if seconds < 10 else 0}f}" for seconds in self.latency or ())

    @property
    def score_text(self) -> str:
        """The score out of 100, with its interval."""
        low, high = self.interval
        return f"{100 * self.score:.1f} [{100 * low:.1f}, {100 * high:.1f}]"

    @property
    def no_verdict(self) -> str | None:
        """Why nothing can be concluded from this report, if that is so."""
        if self.sound:
            return None
        if not self.lost:
            return "No verdict: the budget ran out before any row was scored."
        share, first = (
            f"{self.lost} of {counted(self.n + self.lost, 'row')}",
            next(row for row in self.rows if row.lost),
        )
        if first.error_kind == "unjudged":
            return f"No verdict: the judge could not score {share} ({first.error}). Give it a stronger model."
        if first.error_kind == "rejected":
            return f"No verdict: the model's server turned down {share} ({first.error})."
        return (
            f"No verdict: the model's server failed on {share} ({first.error}). "
            "Run the same command again; the finished calls are reused."
        )

    def against(self, other: "Report", comparisons: int = 1) -> Difference:
        """This report less the other, on the rows that both scored."""
        theirs = {row.key: row for row in other.scored}
        both = [row for row in self.scored if row.key in theirs]
        # One of the two may have been scored before the task named its groups.
        grouped = both if any(row.group for row in both) else [theirs[row.key] for row in both]
        after, before = [row.score or 0.0 for row in both], [theirs[row.key].score or 0.0 for row in both]
        return paired(after, before, comparisons, units(grouped))

    def scores_only(self) -> "Report":
        """Return a copy without inputs, outputs, labels, feedback or attempts, which gives the same statistics.

        What was paid, and what each step took, are kept as totals in `judging` and not for each row.
        """
        unit_of = dict(zip((row.key for row in self.rows), units(self.rows), strict=True))
        sizes = Counter(unit_of.values())
        texts: Row = {
            "inputs": {},
            "output": None,
            "label": None,
            "feedback": "",
            "trajectory": None,
            "attempt_scores": (),
        }

        def slim(row: RowResult) -> RowResult:
            # With no inputs to compare, a group is what joins the rows of one unit.
            group = digest(unit_of[row.key])[:16] if sizes[unit_of[row.key]] > 1 else None
            bad_replies = len(row.trajectory.bad_replies) if row.trajectory else row.bad_replies
            usage = row.usage.but(paid=Spend(), steps={})
            return row.model_copy(update={**texts, "group": group, "bad_replies": bad_replies, "usage": usage})

        totals = self.judging.but(paid=self.usage.paid, steps=self.usage.steps)
        return self.model_copy(update={"rows": tuple(map(slim, self.rows)), "judging": totals})

    def only(self, keys: Container[str]) -> "Report":
        """Return a copy with only the scored rows that have these keys."""
        return self.model_copy(update={"rows": tuple(row for row in self.scored if row.key in keys)})

    def against_own_drafts(self) -> Difference:
        """What refining added to the program's first attempts."""
        rows = [row for row in self.scored if row.attempt_scores or not row.trajectory]
        drafts = [row.attempt_scores[0] if row.attempt_scores else 0.0 for row in rows]
        return paired([row.score or 0.0 for row in rows], drafts, units=units(rows))

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "n": self.n,
            "score": self.score if self.sound else None,
            "interval": self.interval if self.sound else (0.0, 1.0),
            "parts": self.parts if self.sound else {},
            "check_failures": self.check_failures,
            "failed_required": self.failed_required,
            "errors": self.errors,
            "lost": self.lost,
            "skipped": self.skipped,
            "tuned_on": self.tuned_on,
            "bad_replies": self.bad_replies,
            **self.costs,
            "usage": self.usage.model_dump(),
        }

    def routing(self) -> dict[str, Any]:
        """Return `escalated` and `surest` as JSON. They are not in `summary`, as `scores_only` drops what they need."""
        return {
            "escalated": self.escalated,
            "without_least_sure": {
                str(percent): {
                    "n": left.n,
                    "score": left.score,
                    "interval": left.interval,
                    "lowest_p_correct": left.rows[0].p_correct,
                }
                for percent, left in self.surest.items()
            },
        }

    def named_score(self, name: str) -> str:
        return f"{clipped(name)!r} " + (f"scores {self.score_text}" if self.sound else "has no score")

    def summary_line(self) -> str:
        faults = {"failed": self.errors, "skipped": self.skipped}
        counts = "".join(f", {count} {fault}" for fault, count in faults.items() if count)
        return f"{self.named_score(self.name)} on {counted(self.n, 'row')}{counts}"

    def to_records(self) -> list[Row]:
        return [row.to_record() for row in self.rows]

    def measures(self, name: str, difference: Difference | None) -> Row:
        """Return the score and cost as one record. `name` is the column for the paired `difference`."""
        score = (self.score, *self.interval) if self.sound else (None, None, None)
        paired = (difference.mean, *difference.interval, difference.clear) if difference else (None, None, None, None)
        columns = ("score", "score_low", "score_high", name, f"{name}_low", f"{name}_high", "clear")
        return {
            "rows": self.n,
            **dict(zip(columns, (*score, *paired), strict=True)),
            **self.costs,
            "errors": self.errors,
        }

    def rows_to_show(self) -> list[tuple[int, RowResult]]:
        """Return a sample of rows with their positions. Harmed, failed and helped rows come first, in turns."""
        groups: dict[str, list[tuple[int, RowResult]]] = {}
        for position, row in enumerate(self.rows):
            groups.setdefault(row.change, []).append((position, row))
        turns = [(not change, turn, pair) for change, group in groups.items() for turn, pair in enumerate(group)]
        chosen = sorted(turns, key=lambda entry: entry[:2])[:MOST_SHOWN]
        return sorted((pair for *_, pair in chosen), key=lambda pair: pair[0])

    def to_json(self) -> dict[str, Any]:
        return {**self.summary(), **self.routing(), "rows": [row.model_dump(mode="json") for row in self.rows]}


def in_dollars(reports: Sequence[Report]) -> bool:
    """Whether these reports' costs can be compared in dollars: every price is known, and not all are free."""
    dollars = [report.dollars_per_1000_rows for report in reports]
    return None not in dollars and any(dollars)


def comparable_costs(reports: Sequence[Report]) -> list[float]:
    """Each report's dollars for 1,000 rows if they are all `in_dollars`, and otherwise its tokens a row."""
    priced = in_dollars(reports)
    return [report.dollars_per_1000_rows or 0.0 if priced else report.tokens_per_row for report in reports]


def on_the_same_rows(reports: Sequence[Report]) -> list[Report]:
    """Reports of the same rows, with a row that any of them lost taken out of every score."""
    lost = {row.key: row for report in reports for row in report.rows if row.lost}

    def alike(row: RowResult) -> RowResult:
        if row.lost or row.key not in lost:
            return row
        cause = lost[row.key]
        return row.but(status="error", score=None, error=cause.error, error_kind=cause.error_kind)

    return [report.but(rows=[alike(row) for row in report.rows]) for report in reports]
