"""Answering one request with a program: its inputs, its run, its trace, and what its failure means to a client."""

import asyncio
import json
import logging
import math
from contextlib import suppress

import dspy
from dspy.utils.exceptions import LMError

from redraft.core.errors import BadReplyError, ContextOverflowError, InputError, ModelError, UnreachableError
from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.jobs.targets import fetch_weights, open_target
from redraft.models.faults import Fault, classify, named_wait
from redraft.programs.runnable import Runnable
from redraft.server.protocol import Answer, ApiError
from redraft.server.trace_queue import TraceQueue
from redraft.tasks.chat import chat_columns
from redraft.tasks.task import Task
from redraft.tracking.recorder import recording
from redraft.variants.model_options import ModelOptions

logger = logging.getLogger(__name__)


class Service:
    """A program that is being served under the model name `name`. With no `traces`, nothing is recorded."""

    def __init__(self, name: str, task: Task, program: Runnable, traces: TraceQueue | None = None) -> None:
        self.name, self._task, self._program, self.traces = name, task, program, traces
        self.inputs = task.definition.inputs

    def inputs_in(self, turns: list[Row]) -> Row:
        """Read a conversation exactly as the task reads a row in chat format.

        A task with several inputs may instead get them as a JSON object in the last user message.
        """
        asked = [turn["content"] for turn in turns if turn["role"] == "user"]
        if not asked or not asked[-1].strip():
            raise ApiError(400, "invalid_input", "The last user message is missing or empty.", "messages")
        given = _json_object(asked[-1]) if len(self.inputs) > 1 else None
        try:
            row = self._read(given) if given else self._read_conversation(turns)
        except InputError as error:
            raise ApiError(400, "invalid_input", str(error).removeprefix("row 1: "), "messages") from None
        return {name: row[name] for name in self.inputs if name in row}

    def _read_conversation(self, turns: list[Row]) -> Row:
        with suppress(InputError):
            return self._read({"messages": turns})
        if len(self.inputs) > 1:
            example = json.dumps(dict.fromkeys(self.inputs, "..."), ensure_ascii=False)
            raise InputError(f"This task has several inputs, so the last user message must be a JSON object: {example}")
        # The task's `columns` name something that a conversation does not have.
        return self._read({self.inputs[0]: chat_columns("row 1", turns, labelled=False)["prompt"]})

    def _read(self, given: Row) -> Row:
        return self._task.read([given], labelled=False)[0]

    async def answer(self, inputs: Row, request_id: str) -> Answer:
        """Run the program, and save its trace under the request's id. Any failure is an `ApiError`."""
        if self.traces is None:
            return Answer(await self._run(inputs, request_id), None)
        trajectory, error = None, "The client left before the reply."
        try:
            with recording(self.name) as root:
                trajectory = await self._run(inputs, request_id)
        except ApiError as failure:
            error = str(failure)
            raise
        finally:
            cause = None if trajectory else error
            saved = await asyncio.to_thread(self.traces.put, request_id, root, inputs, trajectory, cause)
        return Answer(trajectory, request_id if saved else None)

    async def _run(self, inputs: Row, request_id: str) -> Trajectory:
        try:
            # DSPy would keep the last 10,000 calls in memory.
            with dspy.context(disable_history=True):
                trajectory: Trajectory = await self._program.acall(**inputs)
        except Exception as error:
            # The cause may hold the provider's address, paths or secrets, so it goes to the log only.
            logger.warning("Request %s failed: %s: %s", request_id, type(error).__name__, error)
            raise _for_client(error, request_id) from None
        if (picked := trajectory.attempts[trajectory.pick]).invalid:
            raise ApiError(502, "invalid_output", f"No attempt was of the task's output type: {picked.feedback}")
        return trajectory


def load_service(target: str, models: ModelOptions, settings: Row, *, trust_code: bool, track: bool) -> Service:
    """Open a target and build its program. Its traces are saved, and are sent once their queue is entered."""
    opened = open_target(target, trust_code=trust_code)
    program = opened.program(models, **settings)
    fetch_weights(program)
    variant = opened.as_run(program)
    return Service(f"{variant.task.name}/{variant.id}", opened.task, program, TraceQueue(variant) if track else None)


def _for_client(error: Exception, request_id: str) -> ApiError:
    if isinstance(error, ContextOverflowError):
        return ApiError(400, "context_length_exceeded", "The input does not fit the model's context.", "messages")
    origin: BaseException | None = error
    while origin and not isinstance(origin, LMError):
        origin = origin.__context__
    if isinstance(origin, Exception) and classify(origin) == Fault.RATE_LIMIT:
        limited = ApiError(429, "rate_limit_exceeded", "The model's provider is limiting requests. Try again shortly.")
        limited.headers = {"retry-after": str(math.ceil(named_wait(origin) or 1))}
        return limited
    if isinstance(error, ModelError | UnreachableError | BadReplyError):
        return ApiError(502, "model_error", f"The model failed. See the server's log for {request_id}.")
    return ApiError(500, "internal_error", f"The server failed. See its log for {request_id}.")


def _json_object(text: str) -> Row | None:
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict):
            return given
    return None
