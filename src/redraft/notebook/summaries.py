"""Each result in a line, for its repr. The length does not grow with the rows."""

from functools import singledispatch

from redraft.core.text import counted, visible
from redraft.core.trajectory import Trajectory
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report
from redraft.evaluation.verdicts import outcome, points, score
from redraft.jobs.compare import Ranking, Rankings
from redraft.jobs.compile import Compiled
from redraft.optimizers.record import Search

LONGEST_OUTPUT, LONGEST_NAME, MOST_NAMED = 200, 60, 3


@singledispatch
def summary(result: object) -> str:
    raise NotImplementedError(type(result))


@summary.register
def _(trajectory: Trajectory) -> str:
    invalid = ", not valid" if trajectory.attempts[trajectory.pick].invalid else ""
    return (
        f"{clipped(trajectory.output, LONGEST_OUTPUT)!r}, attempt {trajectory.pick + 1} of {len(trajectory.attempts)}"
        f"{invalid}, {trajectory.stop_reason}, {counted(trajectory.usage.calls, 'call')}"
    )


@summary.register
def _(report: Report) -> str:
    faults = {"failed": report.errors, "skipped": report.skipped}
    counts = "".join(f", {count} {fault}" for fault, count in faults.items() if count)
    return f"{_name(report.name)} {_scores(report)} on {counted(report.n, 'row')}{counts}"


@summary.register
def _(held_out: HeldOut) -> str:
    if not held_out.sound:
        return "no verdict, as too few test rows were scored"
    gain, rows = held_out.gain, counted(held_out.tuned.n, "test row")
    return f"{score(held_out.tuned)} on {rows}, {points(gain)} over the draft ({outcome(gain)})"


@summary.register
def _(compiled: Compiled) -> str:
    name = f"{compiled.variant.task.name}/{compiled.name or compiled.variant.id}"
    return f"{visible(name)}, {summary(compiled.held_out)}"


@summary.register
def _(search: Search) -> str:
    candidates, calls = counted(len(search.candidates), "candidate"), counted(search.spent.calls, "call")
    return f"{search.optimizer}, {candidates} on {counted(search.dev_rows, 'dev row')}, {calls}, {search.stop_reason}"


@summary.register
def _(ranking: Ranking) -> str:
    entries = [f"{_name(entry.label)} {_scores(entry.report)}" for entry in ranking.entries]
    return f"{_name(ranking.task)} on {counted(ranking.entries[0].report.n, 'row')}, {_first(entries, ', ')}"


@summary.register
def _(rankings: Rankings) -> str:
    return _first([summary(ranking) for ranking in rankings], "; ") or "no results"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _scores(report: Report) -> str:
    return f"scores {score(report)}" if report.sound else "has no score"


def _name(name: str) -> str:
    return repr(clipped(name, LONGEST_NAME))


def _first(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - MOST_NAMED} more"] if len(items) > MOST_NAMED else []
    return separator.join([*items[:MOST_NAMED], *rest])
