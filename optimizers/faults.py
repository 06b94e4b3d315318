"""Finding the rows that a drafter gets wrong. Only they leave room for a gain, so that is where calls should go."""

from collections.abc import Sequence

from redraft.core.errors import ModelError
from redraft.core.value import Row
from redraft.evaluation.report import RowResult
from redraft.optimizers.plan import FIRST_RUNG
from redraft.optimizers.trials import Case, Contender, Trials
from redraft.programs.program import Program

# Below this share of faulty drafts, a plain sample of dev would hold too few to tell candidates apart.
RARE = 0.25


def train_cases(trials: Trials, program: Program, rows: Sequence[Row], faults: int, calls: float) -> list[Case]:
    """Draft train rows until that many have a fault."""
    trials.announce("Drafting train rows")
    floor, cases, done = trials.calls_left - calls, list[Case](), 0
    while (lacking := faults - sum(not case.score.passed for case in cases)) > 0:
        size = int(min(max(lacking, FIRST_RUNG, done // 2), (trials.calls_left - floor) // program.drafter.calls))
        if size < 1 or not (batch := rows[done : done + size]):
            break
        cases += trials.cases(program, batch)
        done += len(batch)
    trials.drafted_train_rows = max(trials.drafted_train_rows, done)
    return cases


def focus_on_faults(trials: Trials, drafts: Contender, rows: int, calls: float) -> None:
    """Choose the dev rows that candidates are compared on: the first `rows`, unless faults are rare.

    Then more rows are drafted, and the faulty ones are taken in turn with as many right ones, which are weighted to
    stand for all the right ones. So a candidate's score is still an estimate for all of dev.
    """
    trials.announce("Drafting dev rows")
    floor, size, reached = trials.calls_left - calls, min(2 * FIRST_RUNG, rows), 0
    while True:
        reached = trials.score([drafts], range(min(size, len(trials.dev))), trials.calls_left - floor)
        usable = [position for position in range(reached) if drafts.results[position].trajectory]
        faulty = [position for position in usable if drafts.results[position].score != 1]
        if len(faulty) >= min(RARE * reached, rows / 2) or reached < size:
            break
        size *= 2
    if reached and not usable:
        raise nothing_to_tune(drafts.results[0])
    trials.drafts, trials.focus, trials.weights = drafts, list(range(min(rows, len(trials.dev)))), {}
    if faulty and reached > rows and len(faulty) < RARE * reached:
        right = [position for position in usable if position not in faulty]
        faulty_kept = faulty[: (rows + 1) // 2]
        right_kept = right[: min(rows - len(faulty_kept), max(2 * len(faulty), FIRST_RUNG))]
        trials.weights = dict.fromkeys(faulty_kept, len(faulty) / len(faulty_kept))
        trials.weights |= dict.fromkeys(right_kept, len(right) / max(1, len(right_kept)))
        places = {
            position: (n + 0.5) / len(kept) for kept in (faulty_kept, right_kept) for n, position in enumerate(kept)
        }
        trials.focus = sorted(places, key=places.__getitem__)


def nothing_to_tune(first: RowResult) -> ModelError:
    """For when every dev draft failed. A provider or a judge may be the cause, and not the drafter."""
    what = "no draft could be scored" if first.lost else "the model wrote no usable draft"
    return ModelError(f"{what}: {first.error}")


def fault_shares(trials: Trials) -> tuple[float, float]:
    """The shares of the dev rows in focus whose draft fails a check, and whose draft is wrong and no check says so."""
    drafts, failing = _drafts_in_focus(trials), failing_rows(trials)
    unseen = sum(result.score != 1 and row not in failing for row, result in drafts.items())
    return len(failing) / max(1, len(drafts)), unseen / max(1, len(drafts))


def failing_rows(trials: Trials) -> list[int]:
    """The dev rows in focus whose draft fails a check."""
    drafts = _drafts_in_focus(trials)
    return [row for row, result in drafts.items() if result.trajectory and result.trajectory.attempts[0].failed]


def _drafts_in_focus(trials: Trials) -> dict[int, RowResult]:
    return {row: trials.drafts.results[row] for row in trials.focus if trials.drafts and row in trials.drafts.results}
