"""The run context: what a model call needs to know about the job and the step that it is made for."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import dspy

if TYPE_CHECKING:
    from redraft.models.cluster import Cluster
    from redraft.models.meter import Meter
    from redraft.models.metered import MeteredLM


@dataclass(frozen=True)
class RunContext:
    # Counts and caps the calls.
    meter: "Meter | None" = None
    # The name that the calls are counted under.
    step: str = "other"
    # Whether even a greedy request that was made before is a call of its own.
    again: bool = False
    # Where the calls run, if not in this process.
    cluster: "Cluster | None" = None
    # The model of a judge that names none.
    judge: "Callable[[], MeteredLM] | None" = None
    # While a refiner inside a pipeline is tuned: what this run of the pipeline is to do when it gets there.
    visit: Any = None


class _Changes(TypedDict, total=False):
    meter: "Meter | None"
    step: str
    again: bool
    cluster: "Cluster | None"
    judge: "Callable[[], MeteredLM] | None"
    visit: Any


_OUTSIDE_ANY_JOB = RunContext()


def current() -> RunContext:
    # Kept in DSPy's settings and not in a context variable of ours, because DSPy's thread pools carry only those.
    context: RunContext = dspy.settings.get("redraft", _OUTSIDE_ANY_JOB)
    return context


def using(**changes: Unpack[_Changes]) -> AbstractContextManager[None]:
    """Inside the block, the run context has these changes."""
    block: AbstractContextManager[None] = dspy.context(redraft=replace(current(), **changes))
    return block
