"""The settings of the methods, such as how many rounds they run, when they stop and which attempt they return."""

import json
import os
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from redraft.core.value import Row, Value
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.tasks.schema import Feedback, Pick
from redraft.tasks.spec import TaskSpec

THRESHOLDS = (0.9, 0.8, 0.6)
# The most fixes from checks and reviewers that are tried for one text of the model's.
MOST_FIXES = 3


def _from_commas(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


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
    # Whether a check or a reviewer may propose a fix, which is then checked too.
    has_fixes: bool = False

    @property
    def checks(self) -> int:
        """The calls of checking one text of the model's, and all the fixes of it."""
        return self.check * (1 + MOST_FIXES * self.has_fixes)

    @property
    def attempt(self) -> int:
        return self.draft + self.checks


class Settings(Value):
    """The settings that every method has. With `rounds=0`, a method only writes a draft."""

    feedback: Feedback = "self"
    rounds: Rounds = 1
    # Changing one of these settings rebuilds the steps. Each maps to the step whose prompt is then outdated, if any.
    rebuilds: ClassVar[dict[str, str]] = {}
    # Substitute values that need no file, tool or second model, so that a variant's prompts can be shown anywhere.
    offline: ClassVar[Row] = {}

    def most_calls(self, costs: Costs) -> int:
        """Return the most model calls that one input can take, given at least one round."""
        return costs.attempt + self.rounds * (costs.critique + 1 + costs.checks)

    def summary(self) -> Row:
        """Return the settings as plain data, for display."""
        return self.model_dump(mode="json")

    def cheaper(self) -> Self | None:
        """Return the next cheaper settings, or `None` if anything cheaper would only draft."""
        return self.but(rounds=self.rounds - 1) if self.rounds > 1 else None

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        """Return the changes of settings that a compile tries. The first makes every call that the others make."""
        return [{}]


class EstimateSettings(Settings):
    """The settings of a method that can rank its attempts, and stop, by `p_correct`.

    Attributes:
        trained: The reviewers that a compile trained on the labels.
        weights: The weights of `p_correct`, which a compile fits. With them, `p_correct` picks the result.
        stop_probability: The `p_correct` at which the method stops. It replaces the other rules for a good attempt.
    """

    trained: tuple[TrainedReviewer, ...] = Field(default=(), repr=False)
    weights: Annotated[dict[str, float], BeforeValidator(_from_json)] = {}
    stop_probability: Threshold = None

    @property
    def threshold(self) -> float | None:
        """`stop_probability`, if there is a `p_correct` to compare with it."""
        return self.stop_probability if self.weights else None

    @property
    def names_a_reward(self) -> bool:
        """Whether the user has chosen another reward, so that the method is not given a `p_correct`."""
        return False

    def summary(self) -> Row:
        """Return the settings as plain data, with the trained reviewers' names in place of their weights."""
        return self.model_dump(mode="json", exclude={"trained"}) | {"trained": [one.name for one in self.trained]}

    def to_stop_at(self, threshold: float | None) -> Row:
        """Return the changes of settings with which the method goes on until `p_correct` reaches a threshold."""
        return {"stop_probability": threshold}

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        return [{}, *({"stop_probability": lower} for lower in THRESHOLDS if lower < (self.threshold or 0))]


class ScorerSettings(EstimateSettings):
    """`scorer` names the model that scores a solution's steps, where there is no `p_correct`."""

    scorer: str | None = None
    rebuilds: ClassVar[dict[str, str]] = {"scorer": "score"}
    offline: ClassVar[Row] = {"scorer": None}

    @property
    def names_a_reward(self) -> bool:
        return bool(self.scorer)

    @model_validator(mode="after")
    def _require_one_reward(self) -> Self:
        if self.scorer and self.weights:
            raise ValueError("p_correct ranks the attempts, so `scorer` would not be asked. Also set weights={}")
        return self


class SampleSettings(EstimateSettings):
    samples: Samples = 4

    def cheaper(self) -> Self | None:
        return super().cheaper() or (self.but(samples=self.samples - 1) if self.samples > 2 else None)


class LoopSettings(EstimateSettings):
    """The loop's settings. `policy_for` in `policy.py` is the one function that says what they mean together.

    Attributes:
        pick: What ranks the attempts that check equally well, unless there are `weights`. With "best", the critic
            also reads the last attempt, which costs one more call.
        start_over: Whether a new sample follows a round that checked no better. It needs checks.
        repair: The repairs, which take turns for as many rounds as there are.
        ask_critic: Whether the critic explains failed checks or, in a task with no checks, reads every attempt.
        review_passing: Whether the critic also reads an attempt that passes the checks.
        apply_edits: Whether a critique that is written as edits is tried as a fix.
        known_values: The field of a JSON output that each phrase of an input belongs in.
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
    known_values: Annotated[dict[str, str], BeforeValidator(_from_json)] = {}
    stop_confidence: Threshold = None
    stop_approval: Threshold = None
    rebuilds: ClassVar[dict[str, str]] = {"repair": ""}

    def to_replay(self, spec: TaskSpec) -> list[Row]:
        if self.threshold:
            return super().to_replay(spec)
        rated = bool(spec.rubric) and self.ask_critic
        picks = ("best", "last") if rated and self.pick in ("best", "last") else (self.pick,)
        thresholds = [self.stop_score, *(value for value in THRESHOLDS if rated and value < (self.stop_score or 1))]
        return [{"pick": pick, "stop_score": threshold} for pick in picks for threshold in thresholds]
