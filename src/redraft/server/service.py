"""Answering one request with a program: its inputs, its run, its trace, and what its failure means to a client."""

import json
import logging

import dspy

from redraft.core.errors import BadReplyError, ContextOverflowError, InputError, ModelError, UnreachableError
from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.programs.program import Program
from redraft.server.protocol import Answer, ApiError
from redraft.server.trace_queue import TraceQueue
from redraft.tasks.task import Task
from redraft.tracking.recorder import recording
from redraft.tracking.traces import Call

logger = logging.getLogger(__name__)


class Service:
    """A program that is being served under the model name `name`. With no `traces`, nothing is recorded."""

    def __init__(self, name: str, task: Task, program: Program, traces: TraceQueue | None = None) -> None:
        self.name, self._task, self._program, self._traces = name, task, program, traces
        self.inputs = task.definition.inputs

    def inputs_in(self, text: str) -> Row:
        """A task's only input is the text itself. Several are the keys of a JSON object."""
        given = {self.inputs[0]: text} if len(self.inputs) == 1 else self._object_in(text)
        try:
            row = self._task.read([given], labelled=False)[0]
        except InputError as error:
            raise ApiError(400, "invalid_input", str(error).removeprefix("row 1: "), "messages") from None
        return {name: row[name] for name in self.inputs if name in row}

    async def answer(self, inputs: Row, request_id: str) -> Answer:
        """Runs the program, and queues its trace under the request's id. Any failure is an `ApiError`."""
        if self._traces is None:
            return Answer(await self._run(inputs, request_id), None)
        trajectory, error = None, "The client left before the reply."
        try:
            with recording(self.name) as root:
                trajectory = await self._run(inputs, request_id)
        except ApiError as failure:
            error = str(failure)
            raise
        finally:
            queued = self._traces.put(Call(root, inputs, trajectory, None if trajectory else error, request_id))
        return Answer(trajectory, request_id if queued else None)

    async def _run(self, inputs: Row, request_id: str) -> Trajectory:
        try:
            # DSPy would keep the last 10,000 calls in memory.
            with dspy.context(disable_history=True):
                trajectory: Trajectory = await self._program.acall(**inputs)
        except ContextOverflowError as error:
            raise ApiError(400, "context_length_exceeded", str(error), "messages") from None
        except (ModelError, UnreachableError, BadReplyError) as error:
            logger.warning("Request %s failed: %s", request_id, error)
            raise ApiError(502, "model_error", f"The model failed: {error}") from None
        except Exception as error:
            # A check's crash or a refused key is for whoever runs the server, and may hold paths or secrets.
            logger.warning("Request %s failed: %s: %s", request_id, type(error).__name__, error)
            raise ApiError(500, "internal_error", f"The server failed. See its log for {request_id}.") from None
        if (picked := trajectory.attempts[trajectory.pick]).invalid:
            raise ApiError(502, "invalid_output", f"No attempt was of the task's output type: {picked.feedback}")
        return trajectory

    def _object_in(self, text: str) -> Row:
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            example = json.dumps(dict.fromkeys(self.inputs, "..."), ensure_ascii=False)
            advice = f"This task has several inputs, so the last user message must be a JSON object: {example}"
            raise ApiError(400, "invalid_input", advice, "messages")
        if missing := [name for name in self.inputs if name not in given]:
            lack = f"The input {missing[0]!r} is missing. The task takes: {', '.join(self.inputs)}."
            raise ApiError(400, "invalid_input", lack, "messages")
        return given
