"""The last comparison of a search: its finalists and baselines, all on the same dev rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from redraft.optimizers.halving import conclude, mean_cost, mean_scores, ranked, record, shared_rows, successive_halving
from redraft.optimizers.plan import FEWEST_ROWS
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.program import Program


@dataclass
class FinalChoice:
    """How a job wants the search to end, and what it ended with.

    `start` is a program to beat. With `any_method`, a baseline of another method than the student's may win.
    `front` has the programs that no other beats on both score and cost, and `baselines` those for the report.
    With `cut_short`, the budget ran out before a loop could be compared with drafting alone.
    """

    start: Program | None = None
    any_method: bool = False
    front: dict[str, Program] = field(default_factory=dict)
    baselines: dict[str, Program] = field(default_factory=dict)
    cut_short: bool = False


def choose_final(
    trials: Trials, student: Program, finalists: Sequence[Contender], baselines: Sequence[Contender], final: FinalChoice
) -> Program:
    """The best on dev of all that was tried; of equals, the cheapest."""
    _tell_apart(finalists)
    rows, final.cut_short = shared_rows(trials, finalists), True
    if len(rows) < FEWEST_ROWS:
        trials.notes.append("The budget left no room to compare the finalists.")
        return final.start or as_used(finalists[0].program)
    trials.focus, running = rows, list(finalists)
    if final.start:
        running.append(Contender("the variant that it started from", final.start))
        trials.focus = rows = rows[: trials.score(running[-1:], rows, trials.calls_left)]
        if len(rows) < FEWEST_ROWS:
            return final.start
    for position, baseline in enumerate(baselines):
        trials.replay([baseline])
        leader, known = ranked(trials, running, rows)[0], len(trials.candidates)
        successive_halving(
            trials, "final", leader, [baseline], trials.calls_left / min(2, len(baselines) - position), 0
        )
        fell_behind = any(c.name == baseline.name and c.outcome == "dropped early" for c in trials.candidates[known:])
        del trials.candidates[known:]
        if len(done := [row for row in rows if row in baseline.results]) < len(rows):
            if done:
                record(trials, "final", baseline, done, "dropped early" if fell_behind else "out of calls", running)
        elif _is_allowed(baseline.program, student, final):
            running.append(baseline)
        else:
            record(trials, "final", baseline, rows, "not allowed", running)
    final.cut_short = not any(contender.program.rounds for contender in running)
    best = conclude(trials, "final", running, rows)[0]
    # A drafter that lost its race may still be the best at its cost.
    drafters = [drafter for drafter in trials.drafters if all(row in drafter.results for row in rows)]
    final.front = {c.name: as_used(c.program) for c in _front(trials, best, [*running, *drafters], rows)}
    final.baselines = {baseline.name: as_used(baseline.program) for baseline in baselines}
    return final.front[best.name]


def _front(trials: Trials, best: Contender, others: Sequence[Contender], rows: Sequence[int]) -> list[Contender]:
    """The best, and each that costs less than all that score more."""
    scores, front = mean_scores(trials, [best, *others], rows), [best]
    for other in ranked(trials, others, rows):
        is_cheaper = mean_cost(trials, other, rows) < mean_cost(trials, front[-1], rows)
        if is_cheaper and scores[other] > 0 and all(other.name != known.name for known in front):
            front.append(other)
    return front


def _tell_apart(finalists: Sequence[Contender]) -> None:
    """Each generation of a search names its candidates alike, and the front is kept by name."""
    seen = Counter[str]()
    for finalist in finalists:
        seen[name := finalist.name] += 1
        finalist.name = name if seen[name] == 1 else f"{name} ({seen[name]})"


def _is_allowed(baseline: Program, student: Program, final: FinalChoice) -> bool:
    """The user's method, and the most calls that it takes, are limits."""
    return (final.any_method or baseline.name == student.name) and baseline.most_calls <= student.most_calls


def as_used(program: Program) -> Program:
    """Without the settings that were only there to record token probabilities."""
    idle = [name for name in program.settings.to_record() if getattr(program.settings, name) == 1]
    return program.with_settings(**dict.fromkeys(idle))
