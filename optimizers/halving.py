"""Successive halving: all candidates run on a few dev rows, then the better half on twice as many."""

import math
from collections.abc import Sequence
from statistics import fmean

from redraft.core.errors import ModelError
from redraft.core.text import counted
from redraft.evaluation.report import RowResult
from redraft.evaluation.stats import standard_error
from redraft.optimizers.plan import challengers_for, rungs
from redraft.optimizers.record import Candidate, Outcome, Stage
from redraft.optimizers.trials import Contender, Trials

# A candidate that is this many standard errors behind the leader is not worth another row.
HOPELESS = 2.5
GOALS = {"draft": "the drafter", "critique": "the critic", "refine": "the refiner", "final": "the final choice"}


def successive_halving(
    trials: Trials,
    stage: Stage,
    incumbent: Contender,
    challengers: Sequence[Contender],
    calls: float,
    calls_per_row: float,
    focus: Sequence[int] = (),
) -> list[Contender]:
    """The finalists, the best first. Nothing wins without beating the incumbent on the same rows.

    `calls_per_row` is a guess at what one more row of one challenger costs. `focus` has the only rows on which the
    candidates can differ, where those are known.
    """
    floor, focus = max(0.0, trials.calls_left - calls), focus or trials.focus
    running = [incumbent, *challengers[: challengers_for(calls, len(focus), calls_per_row)]]
    rows: Sequence[int] = []
    for size in rungs(len(focus)):
        if rows:
            running = _better_half(trials, stage, running, incumbent, rows)
        goal = GOALS.get(stage, f"the {stage}")
        trials.announce(f"Comparing {counted(len(running), 'candidate')} for {goal} on {size} dev rows")
        reached = trials.score(running, focus[:size], trials.calls_left - floor)
        rows = focus[: max(reached, len(rows))]
        if reached < size or len(running) == 1:
            break
    return conclude(trials, stage, running, rows) if len(rows) > 1 else [incumbent]


def conclude(trials: Trials, stage: Stage, contenders: Sequence[Contender], rows: Sequence[int]) -> list[Contender]:
    """Rank them on these rows, and record how each fared."""
    order, scores = ranked(trials, contenders, rows), mean_scores(trials, contenders, rows)
    for contender in contenders:
        outcome: Outcome = "scored lower" if scores[contender] < scores[order[0]] else "no better"
        record(trials, stage, contender, rows, "chosen" if contender is order[0] else outcome, contenders)
    return order


def shared_rows(trials: Trials, contenders: Sequence[Contender]) -> list[int]:
    return [row for row in trials.focus if all(row in contender.results for contender in contenders)]


def leader(trials: Trials, contenders: Sequence[Contender]) -> tuple[Contender, float]:
    """The best, and its score, on the rows that all have run on."""
    if not (rows := shared_rows(trials, contenders)):
        return contenders[0], 0.0
    best = ranked(trials, contenders, rows)[0]
    return best, mean_scores(trials, contenders, rows)[best]


def ranked(trials: Trials, contenders: Sequence[Contender], rows: Sequence[int]) -> list[Contender]:
    """By score. Of equals the cheapest comes first, and the user's own instructions before new ones."""
    scores = mean_scores(trials, contenders, rows)
    return sorted(
        contenders, key=lambda c: (-scores[c], bool(c.instructions), mean_cost(trials, c, rows), c.program.most_calls)
    )


def mean_scores(trials: Trials, contenders: Sequence[Contender], rows: Sequence[int]) -> dict[Contender, float]:
    """Rounded, since sums of floats differ by their order, and that is no lead."""
    weighted = weighted_scores(trials, contenders, rows)
    return {contender: round(fmean(scores or [0.0]), 9) for contender, scores in weighted.items()}


def weighted_scores(
    trials: Trials, contenders: Sequence[Contender], rows: Sequence[int]
) -> dict[Contender, list[float]]:
    """Each row's score times its weight. An outage says nothing about a prompt, so its row is left out for all."""
    lost = {row: _lost([contender.results[row] for contender in contenders]) for row in rows}
    failures, sound = [result for row in rows for result in lost[row]], [row for row in rows if not lost[row]]
    if failures and (not sound or 3 * len(failures) > len(contenders) * len(rows)):
        advice = " Run the same command again; the finished calls are reused." if failures[0].worth_retrying else ""
        raise ModelError(f"too many dev rows failed to compare anything ({failures[0].error}).{advice}")
    scale = fmean([trials.weights.get(row, 1.0) for row in sound] or [1.0])
    return {
        c: [(c.results[row].score or 0.0) * trials.weights.get(row, 1.0) / scale for row in sound] for c in contenders
    }


def _lost(results: Sequence[RowResult]) -> list[RowResult]:
    """Of one row's results. Where the provider takes another candidate's prompt, one that it turns down is at fault."""
    lost = [result for result in results if result.lost]
    return lost if len(lost) == len(results) else [result for result in lost if result.error_kind != "rejected"]


def mean_cost(trials: Trials, contender: Contender, rows: Sequence[int], unit: str = "tokens") -> float:
    costs = [getattr(contender.results[row].usage, unit) for row in rows]
    return fmean(costs, [trials.weights.get(row, 1.0) for row in rows])


def record(
    trials: Trials,
    stage: Stage,
    contender: Contender,
    rows: Sequence[int],
    outcome: Outcome,
    rivals: Sequence[Contender],
) -> None:
    """Its score is taken beside its `rivals`, so that it is on the rows that they were ranked on."""
    drafts = trials.drafts if trials.drafts and all(row in trials.drafts.results for row in rows) else None
    scores = mean_scores(trials, list(dict.fromkeys(filter(None, [contender, *rivals, drafts]))), rows)
    trials.candidates.append(
        Candidate(
            name=contender.name,
            stage=stage,
            outcome=outcome,
            rows=len(rows),
            score=scores[contender],
            gain=scores[contender] - scores[drafts] if drafts else None,
            tokens_per_row=mean_cost(trials, contender, rows),
            calls_per_row=mean_cost(trials, contender, rows, "calls"),
            instructions=contender.instructions,
            examples=tuple(contender.examples),
        )
    )


def _better_half(
    trials: Trials, stage: Stage, running: Sequence[Contender], incumbent: Contender, rows: Sequence[int]
) -> list[Contender]:
    order, scores = ranked(trials, running, rows), weighted_scores(trials, running, rows)
    challengers = [contender for contender in order if contender is not incumbent]
    allowed = [incumbent, *challengers[: math.ceil(len(challengers) / 2)], *(c for c in challengers if c.favourite)]

    def is_hopeless(contender: Contender) -> bool:
        gaps = [top - own for top, own in zip(scores[order[0]], scores[contender], strict=True)]
        return sum(gap > 0 for gap in gaps) > 3 and fmean(gaps) > HOPELESS * standard_error(gaps)

    kept = [contender for contender in running if contender in allowed and not is_hopeless(contender)]
    for contender in running:
        if contender not in kept:
            record(trials, stage, contender, rows, "dropped early", running)
    return kept
