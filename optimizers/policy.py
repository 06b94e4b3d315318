"""Tuning the depth, the thresholds and the pick by replay.

A method runs once on dev at full depth. A shallower or stricter policy asks only for calls that are then already
made, so the program itself replays it for free, and replay can't drift from the real method.
"""

from collections.abc import Sequence
from statistics import quantiles

from redraft.core.text import counted
from redraft.core.value import Row
from redraft.optimizers.halving import conclude, ranked
from redraft.optimizers.plan import FEWEST_ROWS
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.program import Program

CALIBRATION_ROWS = 16
# A critic's objection is heeded only if its probability of approving is below one of these.
APPROVAL_THRESHOLDS = (0.3, 0.1)


def policy_calls(program: Program, rows: int) -> int:
    """What to keep in hand: going on from one round to full depth, with some rows stopping early."""
    return int(0.75 * rows * max(0, program.most_calls - 3))


def tune_policy(trials: Trials, program: Program, calls: float, name: str = "") -> list[Contender]:
    """Its policies that are no deeper than it is, the best first. None if the budget allows no look at it."""
    floor, most = trials.calls_left - calls, program.settings.rounds
    program = program.calibrated(
        [program.spec.inputs_of(row) for row in trials.train[: int(min(CALIBRATION_ROWS, calls / 8))]]
    )
    policies, rows = program.settings.to_replay(program.spec), trials.focus
    trials.announce(f"Recording {counted(most, 'round')} on dev")
    contenders: list[Contender] = []
    for rounds in range(1, most + 1):
        deeper = [_changed(name, program, {"rounds": rounds, **policy}) for policy in policies]
        trials.replay(deeper[:1])
        reached = trials.score(deeper[:1], rows, trials.calls_left - floor)
        if reached < (len(rows) if contenders else FEWEST_ROWS):
            trials.notes.append(f"The budget left room to try {rounds - 1} of the {counted(most, 'round')}.")
            break
        rows, contenders = rows[:reached], contenders + deeper
    if contenders := _without_idle_thresholds(_replayed(trials, contenders, rows), rows):
        best = ranked(trials, contenders, rows)[0]
        contenders += _replayed(trials, [_changed(best.name, best.program, gate) for gate in _gates(best, rows)], rows)
    return conclude(trials, "policy", contenders, rows) if contenders else []


def _replayed(trials: Trials, contenders: Sequence[Contender], rows: Sequence[int]) -> list[Contender]:
    trials.replay(contenders)
    return [contender for contender in contenders if all(row in contender.results for row in rows)]


def _without_idle_thresholds(contenders: Sequence[Contender], rows: Sequence[int]) -> list[Contender]:
    """A `stop_score` that changed no row is no candidate of its own. It would take a finalist's place."""
    distinct: list[tuple[object, ...]] = []
    kept = []
    for contender in contenders:
        settings = vars(contender.program.settings) | {"stop_score": None}
        did = settings, *((contender.results[row].output, contender.results[row].usage.calls) for row in rows)
        if did not in distinct:
            distinct.append(did)
            kept.append(contender)
    return kept


def _gates(best: Contender, rows: Sequence[int]) -> list[Row]:
    """When to bother: thresholds on the draft's confidence and on the critic's doubt, where those were recorded."""
    drafts = [result.trajectory.attempts[0] for row in rows if (result := best.results[row]).trajectory]
    reviewed = [draft for draft in drafts if draft.critique and not draft.failed]
    sure = [draft.confidence for draft in reviewed if draft.confidence]
    confidences = [{"stop_confidence": max(round(cut, 3), 0.001)} for cut in (quantiles(sure) if len(sure) > 3 else ())]
    doubts = [draft.critique.p_approve for draft in reviewed if draft.critique and not draft.critique.approves]
    approvals = [{"stop_approval": cut} for cut in APPROVAL_THRESHOLDS if any((doubt or 0) > cut for doubt in doubts)]
    return [
        *confidences,
        *approvals,
        *(confidence | approval for confidence in confidences[1:2] for approval in approvals),
    ]


def _changed(name: str, program: Program, changes: Row) -> Contender:
    said = [
        counted(value, "round") if key == "rounds" else key if value is True else f"{key} {value}"
        for key, value in changes.items()
        if value and (key == "rounds" or value != "last")
    ]
    return Contender(", ".join(filter(None, [name, *said])).replace("_", " "), program.with_settings(**changes))
