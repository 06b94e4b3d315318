"""What a compile found on the held-out rows, and its plain verdict."""

from typing import Any

from redraft.core.text import counted
from redraft.core.usage import Spend, Usage
from redraft.core.value import Row, Value
from redraft.core.viewable import Viewable
from redraft.evaluation import verdicts
from redraft.evaluation.comparison import Comparison
from redraft.evaluation.diagnosis import Diagnosis, diagnose
from redraft.evaluation.report import Report, in_dollars
from redraft.evaluation.stats import Difference
from redraft.evaluation.verdicts import beats as beats
from redraft.evaluation.verdicts import points as points
from redraft.evaluation.verdicts import score as score

TUNED_DRAFTER, START = "tuned drafter", "the starting variant"
STRONG_ALONE, NO_MODEL = "strong model alone", "no model"


class HeldOut(Viewable, Value):
    """The draft, the untuned loop, the tuned one and the fair baselines, all on the same test rows.

    With `drafter_tuned`, both loops have the tuned drafter. With `only_samples`, the variant reads no feedback.
    `looks` is how many variants have been tested on those rows, this one included. `loop_untried` says why the
    search compared no loop with drafting alone, if it did not. `start` is the variant that the compile started from.
    `no_model` has the answers of a reviewer that was trained on the labels, if one can answer alone.
    """

    draft: Report
    untuned: Report
    tuned: Report
    baselines: tuple[Report, ...] = ()
    start: Report | None = None
    no_model: Report | None = None
    rounds: int
    drafter_tuned: bool = False
    only_samples: bool = False
    # Sampling again was to be compared with the variant, and the budget or an outage prevented that.
    lacks_sampling: bool = False
    loop_untried: str = ""
    test_rows: int
    looks: int = 1
    notes: tuple[str, ...] = ()
    spent: Spend = Spend()
    usage: Usage = Usage()

    @property
    def reports(self) -> list[Report]:
        return [self.draft, self.untuned, self.tuned, *self.baselines, *filter(None, [self.no_model])]

    @property
    def drafts(self) -> Report:
        """The drafts that the loops start from."""
        own = (report for report in self.baselines if self.drafter_tuned and report.name == TUNED_DRAFTER)
        return next(own, self.draft)

    @property
    def strong_alone(self) -> Report | None:
        """The model that the compile could escalate to, drafting every row with the variant's prompt."""
        return next((report for report in self.baselines if report.name == STRONG_ALONE), None)

    @property
    def ladder(self) -> list[Report]:
        """Each rung adds one thing to the rung before it."""
        return [self.draft, *([self.drafts] if self.drafts is not self.draft else []), self.untuned, self.tuned]

    @property
    def arms(self) -> list[Report]:
        """The ladder from the plain draft to the variant, and then the other baselines."""
        return [*self.ladder, *self.alternatives]

    @property
    def alternatives(self) -> list[Report]:
        """What could be used in place of the variant, apart from the ladder's own rungs."""
        return [report for report in (*self.baselines, self.no_model) if report and report is not self.drafts]

    @property
    def gain(self) -> Difference:
        return self.tuned.against(self.draft)

    @property
    def against_start(self) -> Comparison | None:
        """The new variant against the one that the compile started from, if there is one."""
        return Comparison.of(self.tuned, self.start) if self.start and self.sound else None

    @property
    def gain_from_refining(self) -> Difference:
        """Over the variant's own drafts, which leaves out what a tuned drafter gained."""
        return self.tuned.against_own_drafts() if self.drafts is self.draft else self.tuned.against(self.drafts)

    @property
    def sound(self) -> bool:
        """Whether there is a verdict: rows were scored, and few were lost to the provider."""
        return self.draft.sound and self.tuned.sound

    @property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.tuned)

    @property
    def verdict(self) -> str:
        if not self.tuned.rows:
            return "The budget ran out before any test row was scored, so the variant is untested."
        if reason := verdicts.no_verdict(self.draft, self.tuned):
            return reason
        rivals = [other for other in (self.untuned, *self.baselines) if beats(other, self.tuned)]
        if self.rounds == 0:
            finding = self._finding_without_rounds()
            if beats(self.untuned, self.drafts):  # The finding has said so.
                rivals = [other for other in rivals if other is not self.untuned]
        elif rivals and rivals[0] is self.untuned:
            finding = (
                f"Tuning did not pay: the untuned loop is clearly better than the tuned one, by "
                f"{self._size(self.untuned.against(self.tuned))}. Over the draft, the untuned loop scores "
                f"{points(self.untuned.against(self.draft))} and the tuned one {points(self.gain)}."
            )
            rivals = rivals[1:]
        else:
            finding = self._finding(rivals)
        finding = f"{start.verdict} {finding}" if (start := self.against_start) else finding
        finding += f" But {' and '.join(r.name for r in rivals)} did clearly better." if rivals else ""
        return finding + self._no_model_finding()

    def _no_model_finding(self) -> str:
        if self.no_model is None or not self.no_model.sound or beats(self.tuned, self.no_model):
            return ""
        standing = "clearly above" if beats(self.no_model, self.tuned) else "not clearly below"
        return (
            f" This task may need no language model: a reviewer that was trained on the labels scores "
            f"{self.no_model.score_text} alone, which is {standing} the variant."
        )

    @property
    def against_strong_alone(self) -> str:
        """A sentence on how often the variant escalates, and how it compares with the strong model on every row."""
        if (strong := self.strong_alone) is None:
            return ""
        cost = f", for {self.tuned.dollars_text} per 1,000 rows against {strong.dollars_text}"
        return (
            f"The variant asked the strong model on {self.tuned.escalated:.0%} of the test rows. Against that model "
            f"alone, it scores {points(self.tuned.against(strong))} points{cost * in_dollars([self.tuned, strong])}."
        )

    def _finding(self, rivals: list[Report]) -> str:
        gain, size = self.gain, self._size(self.gain)
        method = "Escalating" if self.tuned.escalated else "Sampling again" if self.only_samples else "Refining"
        if not gain.clear:
            return f"The gain is not clear: {size}, {verdicts.not_clear(gain)}"
        if gain.mean < 0:
            advice = "Use the untuned task." if self.drafter_tuned else "Use the draft (--rounds 0)."
            return f"{'Tuning' if self.drafter_tuned else method} hurts: {size}. {advice}"
        explained = (*rivals, self.drafts, self.strong_alone)
        others = [other for other in (self.untuned, *self.baselines) if other not in explained]
        level = [other.name for other in others if not beats(self.tuned, other)]
        caveat = f" It is not clearly ahead of: {', '.join(level)}." if level else ""
        if self.lacks_sampling and not self.only_samples:
            return (
                f"The variant gains {size}. It could not be compared with sampling again, so this does not show "
                "whether refining is worth its calls."
            )
        if not self.drafter_tuned:
            return f"{method} pays: {size}.{caveat}"
        own = self.gain_from_refining
        lead = {"better": "pays", "worse": "hurts", "not clear": "does not clearly pay"}[verdicts.outcome(own)]
        reach = "" if own.clear else f" {verdicts.detectable(own.sensitivity)}"
        return f"{method} {lead}: {points(own)} over the tuned drafter. Together they gain {size}.{caveat}{reach}"

    def _finding_without_rounds(self) -> str:
        loop, drafter = self.untuned.against(self.drafts), self._drafter_finding()
        if beats(self.untuned, self.drafts):
            gains = f"the untuned loop gains {self._size(loop)}"
            if self.loop_untried:
                return f"{self.loop_untried}, so the variant only drafts. But {gains}. Raise the cap.{drafter}"
            return (
                f"The variant only drafts, as dev showed no gain from refining. The test rows do show one: {gains}. "
                f"Compile with more dev rows.{drafter}"
            )
        if not self._went_past_a_draft():
            reach = "" if self.loop_untried else " The untuned loop left every test draft as it was."
        else:
            reach = "" if loop.clear else f" {verdicts.detectable(loop.sensitivity)}"
        return f"{self._why_no_rounds()}, so the variant only drafts.{reach}{drafter}"

    def _drafter_finding(self) -> str:
        gain = self.gain
        if not (gain.better or gain.worse):
            return ""
        ending = {
            "better": "a clear gain",
            "worse": "a clear loss. Use the untuned task",
            "not clear": "which is not clear",
        }[verdicts.outcome(gain)]
        return f" Against the plain draft, its tuned drafter scores {self._size(gain)}, {ending}."

    @staticmethod
    def _size(difference: Difference) -> str:
        return f"{points(difference)} points on {verdicts.held_out_rows(difference)}"

    def _went_past_a_draft(self) -> bool:
        pairs = zip(self.untuned.rows, self.drafts.rows, strict=True)
        return any(row.usage.calls > draft.usage.calls for row, draft in pairs)

    def _why_no_rounds(self) -> str:
        if self.loop_untried:
            return self.loop_untried
        if 2 * self.untuned.bad_replies > self.untuned.n:
            fault = next(
                row.trajectory.bad_replies[0]
                for row in self.untuned.rows
                if row.trajectory and row.trajectory.bad_replies
            )
            return f"Refining got no fair try, as most rows met an unusable reply ({fault})"
        return "Refining did not pay: no loop was clearly better than drafting alone on dev"

    def summary(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "against_start": start.summary() if (start := self.against_start) else None,
            "reports": [
                {
                    **report.summary(),
                    **report.routing(),
                    "over_draft": _difference(report.against(self.draft)),
                    "tuned_over_this": _difference(self.tuned.against(report)),
                }
                for report in self.reports
            ],
            "ladder": [report.name for report in self.ladder],
            "diagnosis": self.diagnosis.model_dump(),
            "looks": self.looks,
            "notes": self.notes,
            "spent": self.spent.model_dump(),
            "usage": self.usage.model_dump(),
        }

    def summary_line(self) -> str:
        if not self.sound:
            return "no verdict, as too few test rows were scored"
        gain, rows = self.gain, counted(self.tuned.n, "test row")
        return f"{self.tuned.score_text} on {rows}, {points(gain)} over the draft ({verdicts.outcome(gain)})"

    def to_records(self) -> list[Row]:
        def gain(report: Report) -> Difference | None:
            is_comparable = report is not self.draft and report.sound and self.draft.sound
            return report.against(self.draft) if is_comparable else None

        return [{"name": report.name, **report.measures("gain", gain(report))} for report in self.arms]


def _difference(difference: Difference) -> dict[str, Any]:
    return {**difference.model_dump(), "clear": difference.clear}
