"""Tuning the depth, the stop threshold and the pick by replay.

The winner runs once on dev at full depth. A shallower or stricter policy asks only for calls that are then
already made, so the program itself replays it for free, and replay can't drift from the real loop.
"""

from redraft.optimizers.race import Entrant, crown
from redraft.optimizers.trials import Trials
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import Settings

THRESHOLDS = (0.9, 0.8, 0.6)


def policy_calls(program: SelfRefine, rows: int) -> int:
    """What to keep in hand: going on from one round to full depth, with some rows stopping early."""
    return int(0.75 * rows * max(0, program.most_calls - 3))


def tune_policy(trials: Trials, program: SelfRefine, limits: Settings) -> SelfRefine:
    """The best policy no deeper than `limits`, which may be not to refine at all."""
    rated = bool(program.assignment.rubric) and program.settings.ask_critic
    deepest = program.with_settings(rounds=limits.rounds, pick="best" if rated else limits.pick)
    trials.announce(f"Recording {limits.rounds} rounds on dev")
    depth, rows = _record(trials, deepest)
    thresholds = [limits.stop_score]
    if rated or program.assignment.checks:
        thresholds += [value for value in THRESHOLDS if value < (limits.stop_score or 1)]
    entrants = [Entrant("don't refine", program.with_settings(rounds=0))]
    for rounds in range(1, depth + 1):
        for pick in ("last", "best") if rated else (limits.pick,):
            for threshold in thresholds:
                name = f"{rounds} round{'s' * (rounds > 1)}, pick {pick}" + (
                    f", stop at {threshold}" if threshold else ""
                )
                entrants.append(Entrant(name, program.with_settings(rounds=rounds, pick=pick, stop_score=threshold)))
    if depth == 0:
        trials.notes.append("The budget left no room to try other depths; the loop runs one round.")
        return program
    if depth < limits.rounds:
        trials.notes.append(f"The budget left room to try {depth} of the {limits.rounds} rounds.")
    reports = trials.run([entrant.program for entrant in entrants], trials.dev[:rows])
    return crown(trials, "policy", entrants, reports).program


def _record(trials: Trials, deepest: SelfRefine) -> tuple[int, int]:
    """Deepen a round at a time. Returns the depth reached, and on how many rows."""
    depth, rows = 0, len(trials.dev)
    for rounds in range(1, deepest.settings.rounds + 1):
        program = deepest.with_settings(rounds=rounds)
        # The first round is mostly made already; it may still need its last critique.
        most = program.most_calls - (1 if rounds == 1 else deepest.with_settings(rounds=depth).most_calls)
        reached = 0
        for batch in trials.in_batches(trials.dev[:rows], most, trials.calls_left):
            trials.run([program], batch)
            reached += len(batch)
        if reached < rows and ((depth > 0 and reached < 0.75 * len(trials.dev)) or reached < 2):
            break
        depth, rows = rounds, reached
    return depth, rows
