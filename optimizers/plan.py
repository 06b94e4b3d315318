"""The search's plan: how many dev rows it compares on, and how many model calls each stage gets."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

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


class Stage(NamedTuple):
    """A part of the search: how `--dry-run` describes it, and the calls that it usually needs for each dev row."""

    description: str
    calls_per_row: float


# The stages, in the order that they run.
STAGES = {
    "drafts": Stage("drafting the dev rows", 1.0),
    "rules": Stage("learning rules from failures", 4.0),
    "drafters": Stage("tuning the drafter", 2.0),
    "estimate": Stage("fitting p_correct", 2.0),
    "repairs": Stage("comparing ways to repair a draft", 3.0),
    "escalation": Stage("asking the strong model", 2.0),
    "comparisons": Stage("tuning the critic that compares", 1.0),
    "critiques": Stage("finding critiques that help", 1.5),
    "critics": Stage("comparing critics", 2.0),
    "optimizer": Stage("running DSPy's optimizer", 8.0),
    "depth": Stage("choosing the number of rounds", 1.5),
    "methods": Stage("comparing the other methods", 18.0),
    "start": Stage("scoring the starting variant", 2.0),
}


class Plan(Value):
    """The number of dev rows, and the calls of each stage. A stage may also use what earlier stages have left."""

    dev_rows: int
    calls: dict[str, int]

    def reserved_after(self, stage: str) -> int:
        """Return the calls that belong to the stages after this one."""
        later = list(STAGES)[list(STAGES).index(stage) + 1 :]
        return sum(self.calls.get(name, 0) for name in later)

    def with_more_for_rules(self) -> "Plan":
        """Return the plan with a quarter of the loop's calls given to the rules, which leave fewer faults to repair."""
        moved = {name: count // 4 for name, count in self.calls.items() if name in ("repairs", "critiques", "critics")}
        calls = self.calls | {name: self.calls[name] - count for name, count in moved.items()}
        return self.but(calls=calls | {"rules": calls["rules"] + sum(moved.values())})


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
    needs = {name: stage.calls_per_row for name, stage in STAGES.items() if name in stages and name != "drafts"}
    total = sum(needs.values())
    # These two stages often end after a few calls, so their shares do not reduce the number of dev rows.
    per_row = 1 + (total - needs.get("rules", 0) - needs.get("comparisons", 0) or total)
    rows = int(min(dev_rows, max(calls // per_row, min(SMALL_SAMPLE, calls // 8))))
    shares = {name: max(1, int((calls - rows) * need / total)) for name, need in needs.items()}
    shares[next(reversed(shares))] += int(calls) - rows - sum(shares.values())  # What rounding has left over.
    return Plan(dev_rows=rows, calls={"drafts": rows, **shares})


def typical_call(program: Runnable, rows: Sequence[Row], examples: Allowance, judge_calls: int) -> Amount:
    """Return a high estimate of one call, which turns a cap on tokens or money into a number of calls to plan with.

    Any call may write a text that a judge must then score, so a call is planned together with the judge's calls.
    """
    spec = program.spec
    inputs = max((tokens_of(program.drafter.demo(row)) for row in rows[:50]), default=0)
    reply = min(spec.reply_tokens or GUESSED_REPLY_TOKENS, GUESSED_REPLY_TOKENS)
    shown = min(examples.tokens, sum(tokens_of(list(row.values())) for row in rows[: examples.examples]))
    prompt = estimate_tokens(spec.brief) + shown + inputs + reply + 50
    most_expensive = max((lm.priced(prompt, reply) for lm in program.models), key=lambda amount: amount.cost)
    return Amount().plus(most_expensive, 1 + judge_calls)
