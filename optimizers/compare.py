"""Comparing candidates that need new model calls, and recording each decision for the report."""

from collections.abc import Sequence
from itertools import takewhile

from redraft.core.text import counted
from redraft.optimizers.candidates import Candidate, Prompt
from redraft.optimizers.choose import choose, mean, mean_gain, paired
from redraft.optimizers.plan import FEWEST_ROWS, SMALL_SAMPLE
from redraft.optimizers.report import Decision, Tried, Verdict
from redraft.optimizers.trials import Trials

# The challengers that go on from the first rows to all of them.
FINALISTS = 2


def race(
    trials: Trials, stage: Decision, default: Candidate, challengers: Sequence[Candidate], *, every_one: bool = False
) -> Candidate:
    """Run the challengers on a third of the dev rows, run the best of them on the rest, and return the winner.

    List the most promising challengers first: the others are skipped once half of the stage's calls are spent,
    unless `every_one` is set.
    """
    base, size = trials.evaluate(default), max(SMALL_SAMPLE // (1 + every_one), trials.plan.dev_rows // 3)
    # Only a row with a fault leaves room for a gain, so those are up to half of the first rows however rare they are.
    faulty = [row for row, outcome in base.items() if outcome.score < 1][: size // 2]
    first_rows = sorted([*faulty, *(row for row in trials.planned_rows if row not in faulty)][:size])
    kept_back = max(len(first_rows), trials.calls_left / 2 * (size < trials.plan.dev_rows))
    entered: list[Candidate] = []
    for challenger in challengers:
        if every_one or not entered or trials.calls_left > kept_back:
            trials.evaluate(challenger, first_rows)
            entered.append(challenger)
    finalists = sorted(entered, key=lambda candidate: -mean_gain(trials.table[candidate], base))[:FINALISTS]
    for finalist in finalists:
        results = trials.evaluate(finalist)
        if trials.calls_left < trials.program(finalist).most_calls:
            # The first rows were picked for their faults. Only those up to the first gap are a random sample.
            trials.table[finalist] = {row: results[row] for row in takewhile(results.__contains__, sorted(base))}
    return decide(trials, stage, default, finalists, dropped=[other for other in entered if other not in finalists])


def best_depth(trials: Trials, candidate: Candidate, most_rounds: int) -> Candidate | None:
    """Run a candidate with 1 to `most_rounds` rounds, and return the best, or `None` if no round can be paid for.

    A run with more rounds reuses the calls of one with fewer, and the method's stop settings need no new calls.
    """
    program, depths, rows = trials.program(candidate), list[list[Candidate]](), list(trials.planned_rows)
    for rounds in range(1, most_rounds + 1):
        options = [_changed(candidate, rounds=rounds, **change) for change in program.settings.to_replay(program.spec)]
        if len(reached := trials.evaluate(options[0], rows)) < (len(rows) if depths else FEWEST_ROWS):
            trials.notes.append(f"The budget left room to try {rounds - 1} of the {counted(most_rounds, 'round')}.")
            break
        rows = sorted(reached)
        depths.append(options)
    if not depths:
        return None
    default, others = depths[-1][0], [option for options in depths for option in options]
    others = [other for other in others if trials.evaluate(other, rows) != trials.table[default]]
    return decide(trials, "policy", default, others)


def settle(trials: Trials, stage: Decision, default: Candidate, challenger: Candidate) -> Candidate:
    """Decide between two candidates. If the challenger is ahead, but not clearly, both first run on more dev rows."""
    table = {candidate: trials.table[candidate] for candidate in (default, challenger)}
    if choose(table, default) is default and mean_gain(table[challenger], table[default]) > 0:
        calls = sum(trials.program(candidate).most_calls for candidate in table)
        rows = [row for row in range(len(trials.dev)) if not all(row in results for results in table.values())]
        for batch in trials.in_batches(rows, calls):
            for candidate in table:
                trials.evaluate(candidate, batch)
    return decide(trials, stage, default, [challenger])


def decide(
    trials: Trials, stage: Decision, default: Candidate, others: Sequence[Candidate], dropped: Sequence[Candidate] = ()
) -> Candidate:
    """Choose between a default and other candidates from their results so far, and record how each of them did."""
    chosen = choose({candidate: trials.table[candidate] for candidate in (default, *others)}, default)
    report_choice(trials, stage, default, others, chosen, dropped)
    return chosen


def report_choice(
    trials: Trials,
    stage: Decision,
    default: Candidate,
    others: Sequence[Candidate],
    chosen: Candidate,
    dropped: Sequence[Candidate] = (),
) -> None:
    """Record how each candidate did, and why it was or was not chosen."""
    for candidate in (default, *others, *dropped):
        if results := trials.table[candidate]:
            gain, verdict = mean_gain(results, trials.table[chosen]), "chosen"
            if candidate is not chosen:
                verdict = "dropped early" if candidate in dropped else _why_not(gain)
            trials.tried.append(_report(trials, stage, candidate, verdict, default))


def _why_not(gain: float) -> Verdict:
    return "no better" if abs(gain) < 1e-9 else "scored lower" if gain < 0 else "not clearly better"


def _report(trials: Trials, stage: Decision, candidate: Candidate, verdict: str, default: Candidate) -> Tried:
    results, base = trials.table[candidate], trials.table[default]
    prompt, average = candidate.prompts.get(stage, Prompt()), mean(results)
    return Tried.checked(
        name=candidate.name,
        stage=stage,
        outcome=verdict,
        rows=len(results),
        score=round(average.score, 9),
        gain=mean_gain(results, base) if paired(results, base)[0] else None,
        tokens_per_row=None if trials.in_dollars else average.cost,
        dollars_per_1000_rows=average.cost / 1000 if trials.in_dollars else None,
        calls_per_row=average.calls,
        instructions=prompt.instructions,
        examples=prompt.examples or (),
    )


def _changed(candidate: Candidate, *, rounds: int, **changes: object) -> Candidate:
    settings = [f"{key}={value}" for key, value in changes.items() if value and value != "last"]
    name = ", ".join([candidate.name, f"up to {counted(rounds, 'round')}", *settings])
    return candidate.but(name, prompts=None, rounds=rounds, **changes)
