"""What an audit found, and its plain verdict. Data only."""

from statistics import fmean

from redraft.core.text import counted
from redraft.core.usage import Usage
from redraft.core.value import Value
from redraft.evaluation.stats import FEWEST_CHANGES, Difference
from redraft.evaluation.verdicts import not_clear, points

CONTROL, BLANK, SWAPPED, PARAPHRASED = "rerun", "blanked", "swapped", "paraphrased"
LOW_RELIANCE = 0.2


class Share(Value):
    n: int
    mean: float
    interval: tuple[float, float]


class Effect(Value):
    """`changed` is the share of outputs that differ from the original. `score` is against the unaltered rerun."""

    changed: Share
    score: Difference


class Curve(Value):
    """How often the answer stays the same, by the share of the steps that come before the intervention."""

    same_answer: dict[float, Share]

    @property
    def area(self) -> float:
        """Over the curve: the higher, the more the answer rests on the steps."""
        return 1 - fmean(share.mean for share in self.same_answer.values())


class Audit(Value):
    """`reliance` is the share of rewrites that change when the critique is taken away, less the rerun's own.

    `unfinished` rows met a cap or a failed call before that was known for them.
    """

    variant: str
    rows: int
    unfinished: int = 0
    reliance: Share
    effects: dict[str, Effect]
    curves: dict[str, Curve] = {}
    usage: Usage = Usage()

    @property
    def verdict(self) -> str:
        if self.unfinished and self.reliance.n < FEWEST_CHANGES:
            return (
                f"No verdict: {counted(self.unfinished, 'row')} met the cap or a failed call. "
                "Raise the cap, or run it again."
            )
        if self.reliance.n == 0:
            return "No row was rewritten after a critique, so there is nothing to audit. The draft does all the work."
        if self.reliance.n < FEWEST_CHANGES:
            return f"Only {self.reliance.n} rewrites were audited, too few to tell. Audit more rows."
        if self.reliance.mean < LOW_RELIANCE:
            return "The refiner mostly ignores the critiques. Tune it (compile --tune refine), or drop the critic."
        blank, swapped = self.effects[BLANK].score, self.effects[SWAPPED].score
        without = f"without them the score moves by {points(blank)} points"
        if not blank.clear:
            return f"The refiner follows the critiques, but {without}, {not_clear(blank)} Tune the critic further."
        if blank.mean > 0:
            return f"The refiner follows the critiques, and they do harm: {without}. Compile again, or drop the critic."
        if swapped.n and not (swapped.clear and swapped.mean < 0):
            return f"Feedback helps ({without}), but another row's is not clearly worse. A fixed critique may do."
        return f"The critiques do the work: {without}. Keep the critic."
