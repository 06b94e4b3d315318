"""The record of what a search tried and found."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from redraft.core.text import counted
from redraft.core.usage import Spend, Usage
from redraft.core.value import Row, Value
from redraft.core.viewable import Viewable
from redraft.tasks.schema import StepName

Verdict = Literal[
    "chosen", "dropped early", "out of calls", "scored lower", "no better", "not clearly better", "not allowed"
]
# What a comparison of candidates decides.
Decision = Literal[StepName, "repair", "compare", "policy", "peer", "method", "final"]


class Example(Value):
    """A step's few-shot example, and where it came from.

    `before` is the score of the draft, `after` that of the repaired text, and `control` that of a repair with no
    critique.
    """

    fields: dict[str, Any]
    origin: str
    before: float | None = None
    after: float | None = None
    control: float | None = None

    @property
    def gain(self) -> float:
        return (self.after or 0.0) - max(self.before or 0.0, self.control or 0.0)

    def as_demo(self) -> dict[str, Any]:
        """Return the example as a DSPy demo. Its provenance is never prompted, but DSPy copies and saves it."""
        return {**self.fields, "provenance": self.model_dump(exclude={"fields"})}


def example_of(demo: Mapping[str, Any]) -> Example:
    fields = dict(demo)
    provenance = fields.pop("provenance", {"origin": "the task"})
    return Example(fields=to_jsonable_python(fields, fallback=str), **provenance)


def tuned_examples(step: Any) -> list[Example]:
    """Return the step's examples that an earlier compile chose."""
    return [example_of(demo) for demo in getattr(getattr(step, "predict", None), "demos", ()) if _is_tuned(demo)]


def _is_tuned(demo: Mapping[str, Any]) -> bool:
    return example_of(demo).origin != "the task"


class Funnel(Value):
    """Counts of what happened to the proposed critiques. One `helped` if it beat the draft and a repair without it."""

    drafts: int = 0
    faulty_drafts: int = 0
    asked: int = 0
    unreadable: int = 0
    missed_the_fault: int = 0
    gave_the_label: int = 0
    proposed: int = 0
    harmful: int = 0
    useless: int = 0
    helped: int = 0
    approvals: int = 0
    kept: int = 0


class Tried(Value):
    """How a candidate did on `rows` dev rows. `gain` is over the default of its stage, on the same rows.

    Its cost is in dollars if the search weighed dollars, and otherwise in tokens.
    """

    name: str
    stage: Decision
    outcome: Verdict
    rows: int
    score: float
    gain: float | None = None
    tokens_per_row: float | None = None
    dollars_per_1000_rows: float | None = None
    calls_per_row: float | None = None
    instructions: str = ""
    examples: tuple[Example, ...] = ()


class Search(Viewable, Value):
    """The record of one search.

    `spent` counts each distinct request once, and is what the caps apply to. `pool` has every critique that was tried,
    as an example for the critic, whatever its effect.
    """

    optimizer: str
    train_rows: int = 0
    dev_rows: int = 0
    funnel: Funnel | None = None
    candidates: tuple[Tried, ...] = ()
    pool: tuple[Example, ...] = ()
    notes: tuple[str, ...] = ()
    stop_reason: Literal["finished", "budget", "interrupted"] = "finished"
    spent: Spend = Spend()
    usage: Usage = Usage()

    def summary_line(self) -> str:
        candidates, calls = counted(len(self.candidates), "candidate"), counted(self.spent.calls, "call")
        return f"{self.optimizer}, {candidates} on {counted(self.dev_rows, 'dev row')}, {calls}, {self.stop_reason}"

    def to_records(self) -> list[Row]:
        return [{**candidate.model_dump(), "examples": len(candidate.examples)} for candidate in self.candidates]
