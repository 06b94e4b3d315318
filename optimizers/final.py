"""The end of a search: comparing with the variant that it started from, and collecting the cheaper programs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from redraft.optimizers.candidates import STUDENT, Candidate
from redraft.optimizers.choose import NO_EVIDENCE, Outcome, mean, mean_gain, paired
from redraft.optimizers.compare import decide
from redraft.optimizers.plan import FEWEST_ROWS
from redraft.optimizers.trials import Trials
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.runnable import Runnable

START = "the variant that it started from"


@dataclass
class Leftovers:
    """What a search found besides the program that it returns.

    Attributes:
        cheaper: Programs that cost less than the result, each the best on dev at its cost.
        baselines: The programs that the report compares the result with.
        cut_short: Whether the budget ran out before any loop could be compared with drafting alone.
        trained: The reviewers that were trained on the labels and tried, whether or not the result uses them.
    """

    cheaper: dict[str, Runnable] = field(default_factory=dict)
    baselines: dict[str, Runnable] = field(default_factory=dict)
    cut_short: bool = False
    trained: Sequence[TrainedReviewer] = ()


def against_start(trials: Trials, found: Candidate) -> Candidate:
    """Return what the search found, unless the variant that it started from scores higher or could not be compared."""
    trials.begin("start", "Scoring the variant that the search started from")
    start = Candidate(START, base=START)
    results = trials.evaluate(start)
    if len(paired(trials.table[found], results)[0]) < FEWEST_ROWS:
        trials.notes.append("Nothing could be compared with the variant that it started from, so that is kept.")
        return start
    trials.tried = [tried for tried in trials.tried if tried.stage != "final"]
    # A lower cost does not make up for a lower score here.
    evidence = NO_EVIDENCE if mean_gain(trials.table[found], results) >= 0 else math.inf
    return decide(trials, "final", start, [trials.needing(found, evidence)])


def leftovers_of(trials: Trials, chosen: Candidate) -> tuple[Leftovers, float]:
    """Return the cheaper programs that are worth keeping, and how many drafts cost as much as the chosen one."""
    cheaper: dict[str, Runnable] = {other.name: trials.program(other) for other in _cheaper(trials, chosen)}
    has_looped = any(results for candidate, results in trials.table.items() if candidate.settings.get("rounds") != 0)
    average = mean(trials.table[chosen]) if trials.table[chosen] else Outcome(0, 1, 0)
    drafts = [mean(results) for c, results in trials.table.items() if results and _is_drafter_of(c, chosen)]
    drafts_worth = average.cost / max(1, drafts[0].cost) if drafts else average.calls
    return Leftovers(cheaper, cut_short=not has_looped, trained=trials.trained_reviewers), drafts_worth


def _is_drafter_of(drafter: Candidate, loop: Candidate) -> bool:
    is_same = drafter.prompts.get("draft") == loop.prompts.get("draft") and drafter.rules == loop.rules
    return is_same and drafter.settings.get("rounds") == 0


def _cheaper(trials: Trials, chosen: Candidate) -> list[Candidate]:
    """Return each candidate that ran on all of the chosen one's rows, and costs less than all that score more."""
    rows = trials.table[chosen].keys()
    means = {
        candidate: mean({row: results[row] for row in rows})
        for candidate, results in trials.table.items()
        if rows and rows <= results.keys() and candidate.base in (STUDENT, chosen.base)
    }
    front = [chosen]
    for candidate in sorted(means, key=lambda candidate: (-means[candidate].score, means[candidate].cost)):
        if means[candidate].cost < means[front[-1]].cost and means[candidate].score > 0:
            front.append(candidate)
    return front[1:]
