"""Tuning the depth, the stop threshold and the pick by replay.

The winner runs once on dev at full depth. A shallower or stricter policy asks only for calls that are then
already made, so the program itself replays it for free, and replay can't drift from the real method.
"""

from collections.abc import Sequence
from typing import Any

from redraft.core.text import counted
from redraft.core.value import Row
from redraft.optimizers.race import Entrant, crown
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine

CALIBRATION_ROWS = 16


def policy_calls(program: Program, rows: int) -> int:
    """What to keep in hand: going on from one round to full depth, with some rows stopping early."""
    return int(0.75 * rows * max(0, program.most_calls - 3))


def tune_policy(trials: Trials, program: Program, limits: Program) -> Program:
    """The best policy no deeper than that of `limits`, which may be not to refine at all."""
    if isinstance(limits, SelfRefine):
        program = program.with_settings(pick=limits.settings.pick)
    rows = int(min(CALIBRATION_ROWS, trials.calls_left / 8))
    program = program.calibrated([program.assignment.inputs_of(row) for row in trials.train[:rows]])
    policies, most = program.policies(), limits.settings.rounds
    trials.announce(f"Recording {counted(most, 'round')} on dev")
    depth, rows = _record(trials, program.with_settings(rounds=most, **policies[0]), trials.dev)
    if depth == 0:
        trials.notes.append("The budget left no room to try other depths; the method runs one round.")
        return program
    if depth < most:
        trials.notes.append(f"The budget left room to try {depth} of the {counted(most, 'round')}.")
    entrants = [Entrant("don't refine", program.with_settings(rounds=0))]
    for rounds in range(1, depth + 1):
        entrants += _entrants(program, rounds, policies)
    for detour in program.detours() if depth > 1 else ():
        deepest = program.with_settings(rounds=depth, **policies[0], **detour)
        reached, covered = _record(trials, deepest, trials.dev[:rows])
        if reached < 2 or covered < rows:
            trials.notes.append(f"The budget left no room to try {', '.join(detour)}.")
            continue
        for rounds in range(2, reached + 1):
            entrants += _entrants(program, rounds, [policy | detour for policy in policies])
    reports = trials.run([entrant.program for entrant in entrants], trials.dev[:rows])
    return crown(trials, "policy", entrants, reports).program


def _entrants(program: Program, rounds: int, policies: list[dict[str, Any]]) -> list[Entrant]:
    return [Entrant(_name(rounds, policy), program.with_settings(rounds=rounds, **policy)) for policy in policies]


def _name(rounds: int, policy: dict[str, Any]) -> str:
    chosen = [name if value is True else f"{name} {value}" for name, value in policy.items() if value]
    return ", ".join([f"{rounds} round{'s' * (rounds > 1)}", *chosen]).replace("_", " ")


def _record(trials: Trials, deepest: Program, dev: Sequence[Row]) -> tuple[int, int]:
    """Deepen a round at a time. Returns the depth reached, and on how many rows."""
    depth, rows = 0, len(dev)
    for rounds in range(1, deepest.settings.rounds + 1):
        program = deepest.with_settings(rounds=rounds)
        # The first round is mostly made already; it may still need its last critique.
        most = program.most_calls - (1 if rounds == 1 else deepest.with_settings(rounds=depth).most_calls)
        reached = 0
        for batch in trials.in_batches(dev[:rows], most, trials.calls_left):
            trials.run([program], batch)
            reached += len(batch)
        if reached < rows and ((depth > 0 and reached < 0.75 * len(dev)) or reached < 2):
            break
        depth, rows = rounds, reached
    return depth, rows
