"""What every method has in common."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import dspy

from redraft.core.errors import InputError, unknown_name
from redraft.core.trajectory import Attempt, Trajectory
from redraft.core.value import Row
from redraft.models.meter import metering
from redraft.tasks.assignment import Assignment

Watch = Callable[[int, Attempt], None]


class Program(dspy.Module):
    """Grows a tree of attempts and picks one. It holds the task's assignment, and so no label."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__()
        self.assignment = assignment

    def __call__(self, /, **inputs: Any) -> Trajectory:
        trajectory: Trajectory = super().__call__(**inputs)
        return trajectory

    def forward(self, /, **inputs: Any) -> Trajectory:
        return self.run(inputs)

    async def aforward(self, /, **inputs: Any) -> Trajectory:
        return await asyncio.to_thread(self.run, inputs)

    def run(self, inputs: Mapping[str, Any], *, draft: str | None = None, watch: Watch | None = None) -> Trajectory:
        """Like a call, but may start from your own `draft`, and tell `watch` of each attempt and critique."""
        if extra := [name for name in inputs if name not in self.assignment.inputs]:
            raise InputError(unknown_name("input", extra[0], self.assignment.inputs))
        with metering() as meter:
            trajectory = self.grow(self.assignment.inputs_of(inputs), draft, watch or (lambda index, attempt: None))
        return trajectory.model_copy(update={"usage": meter.usage})

    def grow(self, inputs: Row, draft: str | None, watch: Watch) -> Trajectory:
        raise NotImplementedError

    @property
    def most_calls(self) -> int:
        """The most model calls that one input can take."""
        raise NotImplementedError
