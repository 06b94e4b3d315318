"""A method's settings: how deep it goes, when it stops and what it returns; what that costs; and what can be tuned."""

import os
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field

from redraft.core.value import Row, Value
from redraft.tasks.schema import Feedback, Pick
from redraft.tasks.spec import TaskSpec

THRESHOLDS = (0.9, 0.8, 0.6)


def _from_commas(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _from_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str | None, BeforeValidator(_from_path)]
Names = Annotated[tuple[str, ...], BeforeValidator(_from_commas)]
Rounds = Annotated[int, Field(ge=0, le=100)]
Samples = Annotated[int, Field(ge=1, le=256)]
Threshold = Annotated[float | None, Field(gt=0, le=1)]


class Costs(NamedTuple):
    """The most model calls of one draft, one run of the checks and one critique, and the task that they are for."""

    draft: int
    check: int
    critique: int
    spec: TaskSpec

    @property
    def attempt(self) -> int:
        return self.draft + self.check


class Settings(Value):
    """What every method has. With no rounds, every method only drafts."""

    feedback: Feedback = "self"
    rounds: Rounds = 1
    # Settings that decide how a step is built, each with the step whose prompt a change outdates, if any.
    shaping: ClassVar[dict[str, str]] = {}
    # Values that need no file, tool or second model, for showing a variant's prompts anywhere.
    offline: ClassVar[Row] = {}

    def most_calls(self, costs: Costs) -> int:
        """The most model calls that one input can take, given at least one round."""
        return costs.attempt + self.rounds * (costs.critique + 1 + costs.check)

    def rated_steps(self) -> set[str]:
        """The steps whose token probabilities these settings use."""
        return set()

    def cheaper(self) -> Self | None:
        """The next smaller settings that still do more than draft."""
        return self.but(rounds=self.rounds - 1) if self.rounds > 1 else None

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        """Candidate changes that are scored by replay. The first makes every call that the others do."""
        return [{}]

    def to_run(self, spec: TaskSpec) -> list[Row]:
        """Candidate changes that need new model calls to score, the most promising first."""
        return []

    def to_record(self) -> Row:
        """Changes that stop nothing, but record the token probabilities that thresholds are fitted to."""
        return {}


class SampleSettings(Settings):
    samples: Samples = 4

    def cheaper(self) -> Self | None:
        return super().cheaper() or (self.but(samples=self.samples - 1) if self.samples > 2 else None)


class LoopSettings(Settings):
    """Several `repair`s take turns. With `review_passing`, the critic also reads a text that passes the checks.

    With `apply_edits`, a critique that is written as edits needs no repair. `known_values` has each value's field.
    """

    rounds: Rounds = 3
    pick: Literal[Pick, "likeliest"] = "last"
    stop_score: Threshold = None
    stop_similarity: float = Field(default=0.98, gt=0, le=1)
    history_tokens: int = Field(default=600, ge=0)
    ask_critic: bool = True
    start_over: bool = False
    repair: Names = Field(default=("rewrite",), min_length=1)
    review_passing: bool = False
    apply_edits: bool = False
    known_values: dict[str, str] = {}
    stop_confidence: Threshold = None
    stop_approval: Threshold = None
    shaping: ClassVar[dict[str, str]] = {"repair": ""}

    def most_calls(self, costs: Costs) -> int:
        has_checks = bool(costs.spec.checks)
        critique = costs.critique * (self.ask_critic or self.review_passing or not has_checks)
        redrafts = self.start_over or bool({"hint", "resample"} & set(self.repair))
        write = max(1, costs.draft - critique * self.start_over) if redrafts else 1
        each_round = critique + write + costs.check + 2 * (self.pick == "pairwise")
        return costs.attempt + self.rounds * each_round + critique * self.rates_every_attempt(has_checks)

    def rated_steps(self) -> set[str]:
        writers = {"draft", "refine"} if self.stop_confidence or self.pick == "likeliest" else set()
        return writers | ({"critique"} if self.stop_approval else set())

    def rates_every_attempt(self, has_checks: bool) -> bool:
        """Whether the last rewrite is critiqued too. Selecting by the critic's score needs one for each attempt."""
        return self.pick == "best" and self.rounds > 0 and (self.ask_critic or not has_checks)

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        rated = bool(spec.rubric) and self.ask_critic
        picks = ("best", "last") if rated and self.pick in ("best", "last") else (self.pick,)
        thresholds = [self.stop_score]
        if rated or spec.checks:
            thresholds += [value for value in THRESHOLDS if value < (self.stop_score or 1)]
        return [{"pick": pick, "stop_score": threshold} for pick in picks for threshold in thresholds]

    def to_run(self, spec: TaskSpec) -> list[Row]:
        """Repairs, where the user named none. A task that starts from its input wants that text kept."""
        if self.repair != ("rewrite",):
            return []
        if spec.start:
            return [{"repair": "edits"}]
        repairs = ["hint,rewrite,resample", "resample", "hint"] if spec.checks else ["hint"]
        return [*({"repair": repair} for repair in repairs), *([{"start_over": True}] if spec.checks else [])]

    def to_record(self) -> Row:
        return {"stop_confidence": self.stop_confidence or 1.0, "stop_approval": self.stop_approval or 1.0}
