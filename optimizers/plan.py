"""The search's plan: how many dev rows it compares on, and how many model calls each stage gets."""

from collections.abc import Collection, Sequence

from redraft.core.errors import InputError
from redraft.core.text import estimate_tokens
from redraft.core.usage import Amount
from redraft.core.value import Row, Value
from redraft.optimizers.proposers.sets import Allowance
from redraft.optimizers.proposers.shorten import tokens_of
from redraft.programs.runnable import Runnable

DEFAULT_CALLS = 800
FEWEST_ROWS = 2
# Enough to draft a few rows, credit a few critiques, and compare one critic with none.
FEWEST_CALLS = 40
# A small budget is spent on comparing fewer candidates, and not on fewer rows than this.
SMALL_SAMPLE = 8
GUESSED_REPLY_TOKENS = 100

# The stages in order, each with the calls that it usually needs for each dev row.
STAGES = {
    "drafts": 1.0,  # Draft the dev rows with the default drafter.
    "drafters": 2.0,  # Propose other drafters, and compare them.
    "repairs": 3.0,  # Record each repair once.
    "critiques": 1.5,  # Draft train rows, and credit critiques of their faults.
    "critics": 2.0,  # Compare critics in one round.
    "optimizer": 8.0,  # Run one of DSPy's optimizers.
    "depth": 1.5,  # Run the best critic, or the user's method, at each depth.
    "methods": 18.0,  # Compare the other methods.
    "start": 2.0,  # Score the variant that the search started from.
}


class Plan(Value):
    """`calls` has the calls of each stage that will run. A stage may also use what the earlier ones have left."""

    dev_rows: int
    calls: dict[str, int]

    def reserved_after(self, stage: str) -> int:
        """Return the calls that belong to the stages after this one."""
        later = list(STAGES)[list(STAGES).index(stage) + 1 :]
        return sum(self.calls.get(name, 0) for name in later)


def make_plan(calls: float, stages: Collection[str], train_rows: int, dev_rows: int) -> Plan:
    """Divide the calls among these stages, on as many dev rows as all of them can afford."""
    if min(train_rows, dev_rows) < FEWEST_ROWS:
        raise InputError(
            f"{train_rows} train and {dev_rows} dev rows are too few to tune on. "
            f"Each split needs {FEWEST_ROWS}; about 60 rows in all is a fair start."
        )
    if calls < FEWEST_CALLS:
        raise InputError(
            f"the budget leaves {max(0, int(calls))} calls for the search, too few to learn anything: "
            f"comparing one candidate takes {FEWEST_CALLS}. Raise the cap."
        )
    needs = {stage: need for stage, need in STAGES.items() if stage in stages and stage != "drafts"}
    rows = int(min(dev_rows, max(calls // (STAGES["drafts"] + sum(needs.values())), min(SMALL_SAMPLE, calls // 8))))
    shares = {stage: int((calls - rows) * need / sum(needs.values())) for stage, need in needs.items()}
    return Plan(dev_rows=rows, calls={"drafts": rows, **shares})


def typical_call(program: Runnable, rows: Sequence[Row], examples: Allowance, judge_calls: int) -> Amount:
    """Return a high guess at one call, which turns a cap on tokens or money into a number of calls to plan with.

    Any call may write a text that a judge must then score, so a call is planned together with the judge's calls.
    """
    spec = program.spec
    inputs = max((tokens_of(program.drafter.demo(row)) for row in rows[:50]), default=0)
    reply = min(spec.reply_tokens or GUESSED_REPLY_TOKENS, GUESSED_REPLY_TOKENS)
    shown = min(examples.tokens, sum(tokens_of(list(row.values())) for row in rows[: examples.examples]))
    prompt = estimate_tokens(spec.brief) + shown + inputs + reply + 50
    most_expensive = max((lm.priced(prompt, reply) for lm in program.models), key=lambda amount: amount.cost)
    return Amount().plus(most_expensive, 1 + judge_calls)
