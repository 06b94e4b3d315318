"""Racing candidates on the dev rows: all on a few rows, then the better half on twice as many."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from redraft.core.errors import ModelError
from redraft.core.text import counted
from redraft.evaluation.report import Report
from redraft.evaluation.stats import standard_error
from redraft.optimizers.plan import challengers_for, rungs
from redraft.optimizers.record import Candidate, Example, Outcome
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program


class Entrant(NamedTuple):
    name: str
    program: Program
    instructions: str = ""
    examples: Sequence[Example] = ()


def race(
    trials: Trials,
    stage: str,
    incumbent: Entrant,
    challengers: Sequence[Entrant],
    *,
    calls: float,
    on_lead: Callable[[Program], None] = lambda program: None,
) -> Entrant:
    """The winner. The incumbent runs to the end, so nothing wins without beating it on the same rows."""
    calls_per_row = max(1, incumbent.program.most_calls - 1)
    floor = max(0.0, trials.calls_left - calls)
    running = list(challengers[: challengers_for(calls, len(trials.dev), calls_per_row)])
    finalists, done = [incumbent], 0
    reports: list[Report] = []
    for size in rungs(len(trials.dev)):
        room = (trials.calls_left - floor) // calls_per_row
        while len(running) > 1 and (1 + len(running)) * (size - done) > room:
            running.pop()
        size = int(min(size, done + room // (1 + len(running))))
        if size <= done:
            break
        for entrant, report in zip(finalists, reports, strict=False):
            if entrant is not incumbent and not any(entrant is other for other in running):
                record(trials, stage, entrant, report, "dropped early")
        trials.announce(f"Racing {counted(len(running) + 1, 'prompt')} for the {stage} step on {size} dev rows")
        finalists, done = [incumbent, *running], size
        reports = trials.run([entrant.program for entrant in finalists], trials.dev[:size])
        on_lead(finalists[choose(finalists, reports)].program)
        scores = comparable_scores(reports)
        order = sorted(range(1, len(finalists)), key=lambda index: -sum(scores[index]))
        running = [finalists[index] for index in order[: (len(order) + 1) // 2]]
    return crown(trials, stage, finalists, reports) if reports else incumbent


def crown(trials: Trials, stage: str, entrants: Sequence[Entrant], reports: Sequence[Report]) -> Entrant:
    winner = choose(entrants, reports)
    for index, (entrant, report) in enumerate(zip(entrants, reports, strict=True)):
        outcome: Outcome = "scored lower" if report.score < reports[winner].score else "no better"
        record(trials, stage, entrant, report, "chosen" if index == winner else outcome)
    return entrants[winner]


def choose(entrants: Sequence[Entrant], reports: Sequence[Report]) -> int:
    """The cheapest of those within one paired standard error of the best. A tie keeps the user's instructions."""
    scores = comparable_scores(reports)
    best = max(scores, key=sum)

    def close_enough(index: int) -> bool:
        gaps = [top - own for top, own in zip(best, scores[index], strict=True)]
        # A lone better row is exactly one standard error, and rounding must not decide that case.
        return fmean(gaps) <= standard_error(gaps) + 1e-12

    close = filter(close_enough, range(len(reports)))
    return min(close, key=lambda index: (bool(entrants[index].instructions), reports[index].tokens_per_row))


def comparable_scores(reports: Sequence[Report]) -> list[list[float]]:
    """Each report's scores. An outage says nothing about a prompt, so it takes the others' mean on that row."""
    outages = [row for report in reports for row in report.rows if row.error_kind == "outage"]
    if 3 * len(outages) > sum(report.n for report in reports):
        raise ModelError(f"too many dev rows failed to compare anything: {outages[0].error}")
    columns = []
    for column in zip(*(report.rows for report in reports), strict=True):
        if sound := [row.score or 0.0 for row in column if row.error_kind != "outage"]:
            columns.append([fmean(sound) if row.error_kind == "outage" else row.score or 0.0 for row in column])
    return [list(scores) for scores in zip(*columns, strict=True)]


def record(trials: Trials, stage: Any, entrant: Entrant, report: Report, outcome: Outcome) -> None:
    trials.candidates.append(
        Candidate(
            name=entrant.name,
            stage=stage,
            outcome=outcome,
            rows=report.n,
            score=report.score,
            gain=report.against(trials.drafts).mean,
            tokens_per_row=report.tokens_per_row,
            calls_per_row=report.calls_per_row,
            instructions=entrant.instructions,
            examples=tuple(entrant.examples),
        )
    )


def with_prompt(program: Program, step: str, examples: Sequence[Example], instructions: str = "") -> Program:
    """A copy with one step's examples, and perhaps its instructions, replaced."""
    changed: Program = program.deepcopy()
    predict = changed.steps[step].predict
    predict.demos = [example.as_demo() for example in examples]
    if instructions:
        predict.signature = predict.signature.with_instructions(instructions)
    return changed
