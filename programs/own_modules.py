"""Walking, copying and calling a user's DSPy module."""

import copy
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import MethodType
from typing import Any

import dspy

from redraft.core.threads import in_portal, off_loop
from redraft.core.value import Row
from redraft.programs.agent_tools import SUBMIT, ToolFunction, finished
from redraft.tasks.spec import TaskSpec

# What DSPy keeps on a module that is no part of it. An optimizer's records hold the other programs that it tried.
RECORDS = ("history", "callbacks", "trial_logs", "candidate_programs", "mb_candidate_programs")
# Threads for modules that block. They wait for replies, so they can't share a pool with the calls that bring those.
_MODULE_THREADS = ThreadPoolExecutor(256, thread_name_prefix="redraft-module")


def find(module: dspy.Module, kind: Any, skip: Any = ()) -> dict[str, Any]:
    """Return the parts of this kind by their paths, such as `stages[1].loop`, leaving out those inside a `skip`.

    Unlike DSPy's `named_predictors`, this enters the parts that an optimizer has marked as compiled.
    """
    seen = {id(module)}

    def places(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        for key, part in _parts(value):
            if id(part) not in seen:
                seen.add(id(part))
                place = f"{path}.{key}".removeprefix(".") if isinstance(value, dspy.Module) else f"{path}[{key}]"
                yield from [(place, part)] if isinstance(part, kind) else ()
                yield from () if isinstance(part, skip) else places(part, place)

    return ({"self": module} if isinstance(module, kind) else {}) | (
        {} if isinstance(module, skip) else dict(places(module, ""))
    )


def copy_of(module: dspy.Module, memo: dict[int, Any] | None = None) -> dspy.Module:
    """Copy a module's structure and prompts. All else that it holds, such as a tool's object or an index, is shared.

    `memo` has the replacements for some of its parts, by their ids.
    """
    memo = {} if memo is None else memo
    inside = {id(part) for part in find(module, dspy.Module).values()}

    def copied(value: Any) -> Any:
        if id(value) in memo:
            return memo[id(value)]
        if isinstance(value, dspy.Tool):
            return _with_function(value, copied)
        if inspect.ismethod(value) and id(value.__self__) in inside:
            return MethodType(value.__func__, copied(value.__self__))
        if isinstance(value, dspy.Module) and id(value) in inside:
            if isinstance(value, dspy.Predict):
                memo[id(value.lm)] = value.lm
            # A refiner is copied whole, and its drafter's module comes back here.
            if isinstance(value, dspy.Predict) or isinstance(vars(value).get("spec"), TaskSpec):
                return copy.deepcopy(value, memo)
            twin = memo[id(value)] = copy.copy(value)
            vars(twin).update({key: copied(part) for key, part in _parts(value)})
            return twin
        if not isinstance(value, dict | list | tuple):
            return value
        memo[id(value)] = value  # Data may be cyclic.
        if changed := {key: new for key, part in _parts(value) if (new := copied(part)) is not part}:
            memo[id(value)] = _with_items(value, changed)
        return memo[id(value)]

    twin: dspy.Module = copied(module)
    return twin


def replace(value: Any, old: dspy.Module, new: dspy.Module, seen: set[int]) -> Any:
    """Replace a part wherever a module holds it. Modules are changed in place."""
    if value is old or id(value) in seen:
        return new if value is old else value
    seen |= set() if isinstance(value, tuple) else {id(value)}
    if isinstance(value, dspy.Tool) and getattr(value.func, "function", None) is old:
        value.func.function = new
    changed = {key: now for key, part in _parts(value) if (now := replace(part, old, new, seen)) is not part}
    if changed and isinstance(value, tuple):
        return _with_items(value, changed)
    for key, now in changed.items():
        (vars(value) if isinstance(value, dspy.Module) else value)[key] = now
    return value


def call(module: dspy.Module, inputs: Row) -> Any:
    """Call a module by whichever of `forward` and `aforward` suits the caller, without blocking an event loop."""
    # The nearest class decides, so that an inherited `aforward` never takes the place of a subclass's own `forward`.
    defined = next(filter(None, ({"forward", "aforward"} & vars(kind).keys() for kind in type(module).__mro__)), set())
    if defined == {"aforward"} or ("aforward" in defined and in_portal()):
        with dspy.context(redraft_awaited=True):
            return finished(module.acall(**inputs))
    if dspy.settings.send_stream is not None:  # DSPy can stream only from the thread that it started.
        return module(**inputs)
    return off_loop(lambda: module(**inputs), pool=_MODULE_THREADS)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """Return the keys and values in a module or a container, other than plain data."""
    items: Any = ()
    if isinstance(value, dspy.Module) and not isinstance(value, dspy.Predict):
        items = [(key, part) for key, part in vars(value).items() if key not in RECORDS]
    elif isinstance(value, dict | list | tuple):
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
    return [(key, part) for key, part in items if not isinstance(part, str | int | float | None)]


def _with_items(container: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(container, tuple):
        return getattr(container, "_make", tuple)(changed.get(index, part) for index, part in enumerate(container))
    twin = copy.copy(container)
    for key, part in changed.items():
        twin[key] = part
    return twin


def _with_function(tool: dspy.Tool, copied: Callable[[Any], Any]) -> dspy.Tool:
    """Copy a tool. If its function is a part of the module, that goes with the copy, and so runs tuned prompts."""
    if tool.name == SUBMIT:
        return tool
    wrapper = copy.copy(tool.func) if isinstance(tool.func, ToolFunction) else ToolFunction(tool.name, tool.func)
    wrapper.function = copied(wrapper.function)
    return tool.model_copy(update={"func": wrapper})
