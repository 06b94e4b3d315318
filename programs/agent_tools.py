"""The tools of a user's agent: recording their results for the critic, and replaying them during a compile."""

import asyncio
import contextvars
import functools
import inspect
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import dspy
import greenback
from pydantic_core import to_jsonable_python

from redraft.core.text import as_text
from redraft.core.threads import in_portal, wait
from redraft.core.value import Row

# The tool that ReAct adds to end its loop.
SUBMIT = "submit"
logger = logging.getLogger(__name__)


@dataclass
class ToolLog:
    """The tool calls of one run of a module, and their results."""

    calls: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


class ToolFunction:
    """Wraps the function of a `dspy.Tool`. A coroutine is run to its end, even for a caller that can't await."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name, self.function = name, function
        # Tells apart the tools of one name, and stays the same in copies.
        self.owner = id(getattr(function, "__self__", function))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        # A task that a module's `aforward` started has no portal of its own.
        is_async = any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))
        if is_async and dspy.settings.get("redraft_awaited") and not in_portal():
            return greenback.with_portal_run_sync(self._logged, args, keywords)
        return self._logged(args, keywords)

    def _logged(self, args: tuple[Any, ...], keywords: Row) -> Any:
        log = dspy.settings.get("redraft_tool_log") or ToolLog()
        shown = [*map(_as_json, args), *(f"{name}={_as_json(keywords[name])}" for name in sorted(keywords))]
        call = f"{self.name}({', '.join(shown)})"
        # A call that one run repeats is a new call, because the run may have changed the state in between.
        key = (self.owner, call, log.calls.count(call))
        log.calls.append(call)
        try:
            result = _once(key, lambda: finished(self.function(*args, **keywords)))
        except Exception as error:
            log.results.append(f"{call} failed: {type(error).__name__}: {error}")
            raise
        log.results.append(f"{call} returned: {as_text(result)}")
        return result


@contextmanager
def logging_tools() -> Iterator[ToolLog]:
    log = ToolLog()
    with dspy.context(redraft_tool_log=log):
        yield log


def replaying_tools() -> AbstractContextManager[None]:
    """Inside the block, a tool call that equals an earlier one gets its result, and the tool does not run again."""
    results = dspy.settings.get("redraft_tool_results")
    block: AbstractContextManager[None] = dspy.context(redraft_tool_results={} if results is None else results)
    return block


def announce_tools(tools: Iterable[dspy.Tool]) -> None:
    """Say that a compile will run these tools, unless one that has said so is under way."""
    names = dict.fromkeys(tool.name for tool in tools if tool.name != SUBMIT)
    if names and dspy.settings.get("redraft_tool_results") is None:
        logger.warning(
            "This compile will run your tools (%s) on its train, dev and test rows. Equal calls run once. "
            "Point any tool that changes data at a copy of that data.",
            ", ".join(names),
        )


def _once(key: object, work: Callable[[], Any]) -> Any:
    """Callers with one key share one result. A failure is not kept, so a later caller tries again."""
    if (results := dspy.settings.get("redraft_tool_results")) is None:
        return work()
    mine: Future[Any] = Future()
    mine.set_running_or_notify_cancel()  # So that a waiter's cancellation stays its own.
    if (shared := results.setdefault(key, mine)) is mine:
        try:
            mine.set_result(work())
        except BaseException as error:
            del results[key]
            mine.set_exception(error)
    return wait(shared)


def finished(result: Any) -> Any:
    """Run a coroutine to its end, and return its result. Any other value is returned as it is."""
    if not inspect.iscoroutine(result):
        return result
    if in_portal():
        return greenback.await_(result)
    with ThreadPoolExecutor(1) as thread:  # This one may have an event loop already, as a notebook's does.
        return thread.submit(contextvars.copy_context().run, asyncio.run, result).result()


def _as_json(value: Any) -> str:
    return json.dumps(to_jsonable_python(value, fallback=repr), ensure_ascii=False, sort_keys=True)
