"""How the user's own check or metric is called, and how its result is read."""

import asyncio
import contextvars
import functools
import inspect
import math
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from redraft.core.finding import Finding
from redraft.core.score import ROUNDING, Score

# What GEPA passes after (example, prediction). Outside DSPy's own optimizers, each is None.
_DSPY_EXTRAS = ("trace", "pred_name", "pred_trace", "program_trace")
_starting = threading.Lock()


def is_dspy_metric(function: Callable[..., Any]) -> bool:
    """Whether it is declared as DSPy's are: a module, or a function of (example, prediction, trace)."""
    if "dspy" in sys.modules and isinstance(function, sys.modules["dspy"].Module):
        return True
    parameters = _parameters(function)
    if len(parameters) < 2:
        return False
    first, second, *others = parameters
    if re.search(r"\bPrediction\b", str(second.annotation)):
        return True
    names_ours = first.name in ("row", "inputs") or second.name in ("output", "text")
    return not names_ours and any(other.name in _DSPY_EXTRAS for other in others)


def dspy_extras(function: Callable[..., Any]) -> dict[str, None]:
    """Return `None` for each extra argument that a metric written for GEPA requires."""
    return {p.name: None for p in _parameters(function)[2:] if p.name in _DSPY_EXTRAS and p.default is p.empty}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def call(function: Callable[[], Any]) -> Any:
    """Call a function and await its result if needed. It may use `asyncio.run` even inside a running event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        result = function()
    else:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(contextvars.copy_context().run, function).result()
    if not inspect.isawaitable(result):
        return result
    with _starting:
        loop = _shared_loop()
    result, error = asyncio.run_coroutine_threadsafe(_outcome(result), loop).result()
    if error:
        raise error
    return result


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except BaseException as error:  # A SystemExit would otherwise end the loop that all rows share.
        return None, error


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """Return the event loop that all rows share, since a metric's client is bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="redraft-metrics", daemon=True).start()
    return loop


def as_score(result: Any) -> Score | None:
    """Read a `Score`, a `Finding`, a bool, a number from 0 to 1, or a prediction or dict that has a `score`."""
    if isinstance(result, Score):
        return result
    if isinstance(result, Finding):
        return Score(result.value, result.message, result.parts)
    feedback = None
    is_prediction = "dspy" in sys.modules and isinstance(result, sys.modules["dspy"].Prediction)
    if is_prediction or isinstance(result, Mapping):
        result, feedback = result.get("score"), result.get("feedback")
    if not hasattr(result, "__float__") or getattr(result, "ndim", None):
        return None
    try:
        value = float(result)
    except (TypeError, ValueError, OverflowError):
        return None
    if not math.isfinite(value) or not -ROUNDING <= value <= 1 + ROUNDING:
        return None
    return Score(value, str(feedback or ""))
