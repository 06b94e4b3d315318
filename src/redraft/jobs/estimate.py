"""Dividing a compile's budget between the search and the test, and estimating its calls, cost and time."""

import math
from contextlib import suppress
from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.files import digest, home, write_text
from redraft.core.usage import Amount, Budget
from redraft.core.value import Value
from redraft.models.metered import MeteredLM
from redraft.optimizers.baselines import MOST_SAMPLES
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.plan import FEWEST_CALLS, STAGES
from redraft.programs.runnable import Runnable
from redraft.tasks.splits import Splits

# Under a cap, the report gets this share, unless it needs less.
REPORT_SHARE = 0.4
# Used for `expected_seconds` until the model has been timed on the task. These are too rough to show to a user.
LOCAL_SECONDS_PER_CALL = 2.5
REMOTE_SECONDS_PER_CALL = 3.0
FEWEST_TIMED_CALLS = 30


class Estimate(Value):
    """The size of a compile. `most_calls` is an upper bound, and the rest are estimates for an empty cache."""

    train_rows: int
    dev_rows: int
    test_rows: int
    # Those of the test rows that the cap is expected to pay for.
    expected_test_rows: int
    search_budget: Budget
    search_calls: int
    # The calls of each stage of the search, by its description.
    plan: dict[str, int]
    most_calls: int
    expected_calls: int
    expected_test_calls: int = 0
    expected_tokens: int
    expected_cost: float | None
    expected_seconds: float
    timed_here: bool


def estimate(
    program: Runnable,
    splits: Splits,
    budget: Budget,
    typical: Amount,
    *,
    search_calls: int | None,
    optimizer: Optimizer,
    calls_per_input: int | None,
    baselines: bool,
    second_search: bool = False,
    strong: MeteredLM | None = None,
    threads: int,
) -> Estimate:
    """Divide the budget and estimate the compile's size. One `typical` call includes the judge's calls for it."""
    rows, per_row, each = len(splits.test), calls_per_input or program.most_calls, typical.calls
    cap = budget.calls_left(Amount(), typical)
    # The tuned loop may add one critique, of its last attempt. A variant that the compile starts from is tested too.
    start_calls = optimizer.start.most_calls if optimizer.start else 0
    start_calls += program.with_settings(rounds=0).most_calls if strong else 0  # So is the strong model alone.
    row_calls = 2 * per_row + 1 + start_calls
    main_calls = rows * row_calls
    reserved = min(main_calls, max(row_calls, REPORT_SHARE * cap))
    if cap - reserved < FEWEST_CALLS:
        fewest = math.ceil(
            min(FEWEST_CALLS + main_calls, max(FEWEST_CALLS / (1 - REPORT_SHARE), FEWEST_CALLS + row_calls))
        )
        advice = "300 calls is a useful start."
        if budget.max_calls is None or cap < budget.max_calls // each:
            money = f" or ${fewest * typical.cost:.3g}" if typical.cost else ""
            advice = (
                f"At a high guess of {typical.tokens} tokens a call, that is {fewest * typical.tokens} tokens{money}."
            )
        raise InputError(
            f"the cap allows about {int(cap) * each} calls, too few to learn anything: comparing one candidate "
            f"and testing it takes {fewest * each}. Raise the cap. {advice}"
        )
    wanted = (search_calls if search_calls is not None else budget.max_calls or optimizer.default_calls * each) // each
    calls = int(min(wanted, cap - reserved))
    plan = optimizer.plan(program, calls, len(splits.train), len(splits.dev))
    train_rows, dev_rows = len(splits.train), plan.dev_rows
    share = budget.share(1 - reserved / cap) if math.isfinite(cap) else budget
    # The plan assumes expensive calls. Under a cap on tokens or money, cheaper ones leave room for more.
    allowed = max(calls, int(min(wanted, (share.max_calls or math.inf) / each)))
    baseline_calls = rows * (program.settings.rounds + MOST_SAMPLES + 1) + allowed * second_search if baselines else 0
    most = min(budget.max_calls or math.inf, each * (allowed + main_calls + baseline_calls))
    # Approvals end rows early, the tested programs share their drafts, and few rows can't use up a large budget.
    search = min(0.85 * calls, 2 * min(train_rows, 50) + max(14, 4 * (calls_per_input or 0)) * dev_rows + 60)
    fair = 3 * rows + second_search * min(calls, 5 * dev_rows + 50) if baselines else 0
    # Each row takes two drafts and two loops. With checks, most loops stop after their draft.
    usual_row = 2 + (0.5 if program.spec.checks else 1.0) * (per_row - 1) + (start_calls + 1) // 2
    test = int(rows * usual_row + fair)
    tested = int(min(rows, max(1, (cap - search) / usual_row)))
    expected = int(min(cap, search + test))
    model, is_priced = program.models[0], all(lm.price for lm in [*program.models, *filter(None, [strong])])
    timed = _speed_note(model, threads, program.spec.brief)
    guess = LOCAL_SECONDS_PER_CALL if model.name.startswith("local:") else REMOTE_SECONDS_PER_CALL / threads
    return Estimate(
        train_rows=train_rows,
        dev_rows=dev_rows,
        test_rows=rows,
        expected_test_rows=tested,
        search_budget=share.but(max_calls=each * allowed),
        search_calls=each * allowed,
        plan={STAGES[stage].description: each * planned for stage, planned in plan.calls.items()},
        most_calls=int(most),
        expected_calls=each * expected,
        expected_test_calls=each * test,
        expected_tokens=expected * typical.tokens,
        expected_cost=expected * typical.cost if is_priced else None,
        expected_seconds=each * expected * (float(timed.read_text()) if timed.exists() else guess),
        timed_here=timed.exists(),
    )


def remember_speed(model: MeteredLM, threads: int, seconds: float, paid_calls: int, brief: str = "") -> None:
    """Store the seconds that a call took, for the next estimate on this model and task."""
    if paid_calls >= FEWEST_TIMED_CALLS:
        with suppress(OSError, InputError):  # Failing to store it must not fail the compile.
            write_text(_speed_note(model, threads, brief), str(seconds / paid_calls))


def _speed_note(model: MeteredLM, threads: int, brief: str) -> Path:
    """Return the file that holds the measured speed. Each task has its own, as calls differ greatly in length."""
    return home("speeds") / digest([model.name, threads, brief])[:16]
