"""The run context: what a model call needs to know about the job and the step that it is made for."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import dspy

from redraft.core.usage import Price


class RunContext(NamedTuple):
    """The meter, the cluster and the judge are untyped here, because their modules import this one."""

    # The `Meter` that counts and caps the calls.
    meter: Any = None
    # Inside a job, such as a compile, calls are journaled. `prices` are those that the user gave, by model name.
    in_job: bool = False
    prices: Mapping[str, Price] = {}
    # The name that the calls are counted under, and for each reply of this step, a function that discards it.
    step: str = "other"
    discards: list[Callable[[], None]] | None = None
    # Whether the step picks its examples for each input, so that they are not worth caching.
    examples_vary: bool = False
    # Whether a repeated greedy request is sent again.
    again: bool = False
    # Whether every draft and rewrite asks for token probabilities, as in a search.
    logprobs: bool = False
    # The `Cluster` that runs the calls, if this process does not.
    cluster: Any = None
    # A function that returns the model for judges that name none.
    judge: Any = None
    # While a refiner inside a pipeline is tuned: what this run of the pipeline does when it reaches the refiner.
    visit: Any = None
    # While a pipeline runs: the findings of the required checks that its refiners' results fail.
    failed_required: list[Any] | None = None


_OUTSIDE_ANY_JOB = RunContext()


def current() -> RunContext:
    # Kept in DSPy's settings and not in a context variable of ours, because DSPy's thread pools carry only those.
    context: RunContext = dspy.settings.get("redraft", _OUTSIDE_ANY_JOB)
    return context


def using(**changes: Any) -> AbstractContextManager[None]:
    """Change these fields of the run context inside the block."""
    block: AbstractContextManager[None] = dspy.context(redraft=current()._replace(**changes))
    return block
