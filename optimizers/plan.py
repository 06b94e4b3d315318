"""Fitting the search's stages to its budget."""

from collections.abc import Sequence

from redraft.core.errors import InputError
from redraft.core.text import estimate_tokens
from redraft.core.usage import Amount
from redraft.core.value import Row
from redraft.optimizers.proposers.shorten import tokens_of
from redraft.programs.program import Program
from redraft.programs.steps.step import Step

DEFAULT_CALLS = 800
FIRST_RUNG = 8
FEWEST_ROWS = 2
# Enough to draft a few rows, credit a few critiques, and compare one set against the untuned critic.
FEWEST_CALLS = 40
# What a dev row costs over a whole search, in which many candidates run on it.
CALLS_PER_DEV_ROW = 12
MOST_CANDIDATES = 12
GUESSED_REPLY_TOKENS = 100


def dev_rows_for(calls: float, train_rows: int, dev_rows: int) -> int:
    """How many dev rows the candidates are compared on."""
    if min(train_rows, dev_rows) < FEWEST_ROWS:
        raise InputError(
            f"{train_rows} train and {dev_rows} dev rows are too few to tune on. "
            f"Each split needs {FEWEST_ROWS}; about 60 rows in all is a fair start."
        )
    if calls < FEWEST_CALLS:
        raise InputError(
            f"the budget leaves {max(0, int(calls))} calls for the search, too few to learn anything: "
            f"one candidate against the untuned critic takes {FEWEST_CALLS}. Raise the cap."
        )
    return int(min(dev_rows, max(4, calls // CALLS_PER_DEV_ROW, min(FIRST_RUNG, calls // 10))))


def rungs(rows: int) -> list[int]:
    """Row counts that start near `FIRST_RUNG` and double up to all of them."""
    sizes = [rows]
    while sizes[0] >= 1.5 * FIRST_RUNG:
        sizes.insert(0, (sizes[0] + 1) // 2)
    return sizes


def halving_calls(challengers: int, rows: int, calls_per_row: float) -> float:
    """What the challengers take, of which half leave at each rung."""
    total, done = 0.0, 0
    for size in rungs(rows):
        total += challengers * (size - done) * calls_per_row
        challengers, done = (challengers + 1) // 2, size
    return total


def challengers_for(calls: float, rows: int, calls_per_row: float) -> int:
    fitting = [n for n in range(1, MOST_CANDIDATES + 1) if halving_calls(n, rows, calls_per_row) <= calls]
    return max(fitting, default=1)


def can_retrieve(step: Step) -> bool:
    """Whether to try examples that differ for each input. On a CPU, reading them makes a call ten times as slow."""
    return not step.lm.name.startswith("local:")


def typical_call(program: Program, rows: Sequence[Row], demos: int, judge_calls: int) -> Amount:
    """A high guess at one call, by which a cap on tokens or money becomes a number of calls to plan with.

    Any call may write a text that a judge must then score, so it is planned together with the judge's calls.
    """
    spec = program.spec
    inputs = max((tokens_of(program.drafter.demo(row)) for row in rows[:50]), default=0)
    reply = min(spec.reply_tokens or GUESSED_REPLY_TOKENS, GUESSED_REPLY_TOKENS)
    # About every other call carries examples.
    prompt = estimate_tokens(spec.brief) + round((1 + demos / 2) * (inputs + reply)) + 50
    dearest = max((lm.priced(prompt, reply) for lm in program.models), key=lambda amount: amount.cost)
    return Amount().plus(dearest, 1 + judge_calls)
