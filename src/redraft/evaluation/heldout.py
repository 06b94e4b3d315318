"""What a compile found on the held-out rows, and its plain verdict. Data only."""

from typing import Any

from redraft.core.usage import Spend, Usage
from redraft.core.value import Value
from redraft.evaluation.diagnosis import Diagnosis, diagnose
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference, paired


class HeldOut(Value):
    """The draft, the untuned loop, the tuned one and the fair baselines, all on the same test rows."""

    draft: Report
    untuned: Report
    tuned: Report
    baselines: tuple[Report, ...] = ()
    rounds: int
    drafter_tuned: bool = False
    test_rows: int
    notes: tuple[str, ...] = ()
    spent: Spend = Spend()
    usage: Usage = Usage()

    @property
    def reports(self) -> list[Report]:
        return [self.draft, self.untuned, self.tuned, *self.baselines]

    @property
    def gain(self) -> Difference:
        return self.tuned.against(self.draft)

    @property
    def gain_from_refining(self) -> Difference:
        """Over the variant's own drafts, which leaves out what a tuned drafter gained."""
        drafts = [row.attempt_scores[0] if row.attempt_scores else 0.0 for row in self.tuned.scored]
        return paired(self.tuned.scores, drafts)

    @property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.tuned)

    @property
    def verdict(self) -> str:
        gain = self.gain
        if gain.n == 0:
            return "The budget ran out before any test row was scored, so the variant is untested."
        if failed := [report for report in (self.draft, self.tuned) if not report.sound]:
            return (
                f"No verdict: the model's server failed on {failed[0].errors} of {gain.n} test rows. "
                "Run the same command again; the finished calls are reused."
            )
        size = f"{points(gain)} points on {gain.n} held-out rows"
        rivals = [other.name for other in self.baselines if beats(other, self.tuned)]
        rival = f" But {' and '.join(rivals)} did clearly better." if rivals else ""
        if self.rounds == 0:
            drafter = f" Its tuned drafter scores {size}, against the plain draft." if gain.better or gain.worse else ""
            return f"{self._why_no_rounds()}, so the variant only drafts.{drafter}{rival}"
        if not gain.clear and gain.interval[0] * gain.interval[1] > 0:
            return f"The gain is not clear: {size}, but too few rows changed to rule out chance.{rival}"
        if not gain.clear:
            return f"The gain is not clear: {size}, which may be noise.{rival}"
        if gain.mean < 0:
            return f"Refining hurts: {size}. Use the draft (--rounds 0).{rival}"
        level = [
            other.name for other in (self.untuned, *self.baselines) if not (other.sound and beats(self.tuned, other))
        ]
        level = [name for name in level if name not in rivals]
        caveat = f" It is not clearly ahead of: {', '.join(level)}." if level else ""
        if self.drafter_tuned:
            own = self.gain_from_refining
            lead = "Refining pays" if own.clear and own.mean > 0 else "Refining does not clearly pay"
            return f"{lead}: {points(own)} over the tuned drafter. Together they gain {size}.{caveat}{rival}"
        return f"Refining pays: {size}.{caveat}{rival}"

    def _why_no_rounds(self) -> str:
        if not any(
            row.usage.calls > draft.usage.calls for row, draft in zip(self.untuned.rows, self.draft.rows, strict=True)
        ):
            return "No test row went past its draft"
        if 2 * self.untuned.bad_replies > self.untuned.n:
            fault = next(
                row.trajectory.bad_replies[0]
                for row in self.untuned.rows
                if row.trajectory and row.trajectory.bad_replies
            )
            return f"Refining got no fair try, as most rows met an unusable reply ({fault})"
        return "Refining did not pay: no rewrite beat the draft on dev"

    def summary(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reports": [
                {
                    **report.summary(),
                    "calls_per_row": report.calls_per_row,
                    "tokens_per_row": report.tokens_per_row,
                    "over_draft": _difference(report.against(self.draft)),
                    "tuned_over_this": _difference(self.tuned.against(report)),
                }
                for report in self.reports
            ],
            "diagnosis": self.diagnosis.model_dump(),
            "notes": self.notes,
            "spent": self.spent.model_dump(),
            "usage": self.usage.model_dump(),
        }


def score(report: Report) -> str:
    low, high = report.interval
    return f"{100 * report.score:.1f} [{100 * low:.1f}, {100 * high:.1f}]"


def points(difference: Difference) -> str:
    low, high = difference.interval
    return f"{100 * difference.mean:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"


def beats(one: Report, other: Report) -> bool:
    difference = one.against(other)
    return difference.clear and difference.mean > 0


def _difference(difference: Difference) -> dict[str, Any]:
    return {**difference.model_dump(), "clear": difference.clear}
