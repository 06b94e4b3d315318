"""A hash of what a Python function does, so that an edited metric is known to be another metric.

It covers the function's bytecode, its defaults, the constants and the user's other functions that it refers to, and
a callable object's attributes. It leaves out comments, docstrings and line numbers, the insides of installed
libraries, and whatever the code itself writes to, such as a cache or a count of calls.
"""

import dis
import functools
import inspect
import re
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from importlib.machinery import PathFinder
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import pydantic

from redraft.core.files import digest
from redraft.tasks.code import code_digest, in_library, is_library

_PLAIN = (str, bytes, Number, Enum, PurePath, date, time, timedelta, range, type(None))
_WRITES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "DELETE_SUBSCR"})
_MUTATORS = frozenset(
    ["add", "append", "appendleft", "clear", "extend", "insert", "pop", "popleft", "remove", "setdefault", "update"]
)
DEEPEST = 40


def fingerprint(value: Any) -> str:
    return digest(_Walk().describe(value))


def fingerprint_outside(value: Any, files: Collection[str]) -> str | None:
    """A hash of the user's functions that `value` reaches outside `files`, or `None` if there are none."""
    walk = _Walk()
    walk.describe(value)
    outside = [function for function in walk.functions if function.__code__.co_filename not in files]
    return fingerprint(outside) if outside else None


class _Walk:
    """Turns a value, and all that it refers to, into plain data that is the same in every process."""

    def __init__(self) -> None:
        self.functions: list[FunctionType] = []
        # Holding each value keeps its id from being used again.
        self._seen: dict[int, Any] = {}
        self._depth = 0

    def describe(self, value: Any, names: Collection[str] = ()) -> Any:
        """`names` are those that the referring code mentions. Of a module, only they count."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        is_data = isinstance(value, tuple | frozenset | ModuleType)
        if (id(value) in self._seen and not is_data) or self._depth > DEEPEST:
            return ["again", type(value).__name__, value.__name__ if isinstance(value, FunctionType | type) else ""]
        self._seen[id(value)] = value
        self._depth += 1
        try:
            return self._parts(value, names)
        finally:
            self._depth -= 1

    def _parts(self, value: Any, names: Collection[str]) -> Any:
        match value:
            case CodeType():
                return [[step.opname, self.describe(step.argval)] for step in _steps(value)]
            case FunctionType():
                return self._function(value)
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case property():
                return self.describe(value.fget)
            case functools.cached_property():
                return self.describe(value.func)
            case ModuleType():
                if not _is_users(value):
                    return value.__name__
                used = {name: vars(value)[name] for name in sorted(names) if name in vars(value)}
                return {name: self.describe(part, set(names) - {name}) for name, part in used.items()}
            case type():
                return self._class(value)
            case defaultdict():
                return self.describe([value.default_factory, _entries_set(value)])
            case dict() | MappingProxyType():
                return [[self.describe(key), self.describe(part)] for key, part in list(value.items())]
            case set() | frozenset():
                return sorted((self.describe(part) for part in list(value)), key=str)
            case list() | tuple() | deque():
                return [self.describe(part) for part in list(value)]
        return [self._class(type(value)), self.describe(_attributes(value))]

    def _function(self, function: FunctionType) -> Any:
        closure = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # A variable that has no value yet.
                closure[name] = cell.cell_contents
        if not _is_users_function(function):
            # A library's decorator or factory holds the user's function or settings.
            held = {name: part for name, part in closure.items() if callable(part) or isinstance(part, _PLAIN)}
            return [function.__qualname__, self.describe(held)]
        self.functions.append(function)
        steps = [step for code in _nested(function.__code__) for step in _steps(code)]
        names = {name for code in _nested(function.__code__) for name in code.co_names}
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        referred = {name: function.__globals__[name] for name in read if name in function.__globals__} | closure
        written = _written(function.__code__)
        return [
            self.describe([function.__code__, function.__defaults__, function.__kwdefaults__]),
            {name: self.describe(referred[name], names) for name in sorted(referred.keys() - written)},
            [_source_digest(step.argval) for step in steps if step.opname == "IMPORT_NAME"],
        ]

    def _class(self, kind: type) -> Any:
        # A library may wrap the user's function in a class that it makes on the spot.
        members: list[Any] = [inspect.getattr_static(kind, "__call__", None)] if "<locals>" in kind.__qualname__ else []
        for base in kind.__mro__:
            if _is_users(sys.modules.get(base.__module__)):
                members.append({name: part for name, part in vars(base).items() if _is_defined(name, part)})
        if hasattr(kind, "instructions") and hasattr(kind, "output_fields"):  # A DSPy signature.
            members.append(repr(kind))
        return [kind.__name__, self.describe(members)]


def _attributes(value: Any) -> dict[str, Any]:
    """What decides how an object behaves."""
    kind, held = type(value), dict(getattr(value, "__dict__", {}))
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return {"items": value.tolist()}
    if kind.__module__.partition(".")[0] == "pandas" and hasattr(value, "to_csv"):
        return {"items": value.to_csv()}
    if "__wrapped__" in held:
        return {"wrapped": held["__wrapped__"]}
    if "dspy" in sys.modules and isinstance(value, sys.modules["dspy"].Module):
        # These record past calls, and `stage` is random.
        held = {name: part for name, part in held.items() if name not in ("history", "traces", "train", "stage")}
    elif not (_is_users(sys.modules.get(kind.__module__)) or isinstance(value, pydantic.BaseModel)):
        if not (callable(value) or kind.__name__ == "SimpleNamespace"):
            return {}  # A client, a lock, a logger.
        held = {name: part for name, part in held.items() if isinstance(part, _PLAIN) and not name.startswith("_")}
    for base in kind.__mro__:
        held |= {name: getattr(value, name, None) for name in vars(base).get("__slots__", ()) if name[0] != "_"}
        for name, member in vars(base).items():
            if isinstance(member, functools.cached_property):
                held.pop(name, None)
            elif isinstance(member, FunctionType) and _is_users_function(member) and not name.endswith("init__"):
                held = {key: part for key, part in held.items() if key not in _written(member.__code__)}
    return dict(sorted(held.items()))


def _written(code: CodeType) -> set[str]:
    """The names in what the code changes: `cache` of `cache[key] = 1`, `self` and `log` of `self.log.append(1)`."""
    names = set()
    for inner in _nested(code):
        steps = list(_steps(inner))
        starts = {
            _start(step)
            for step in steps
            if step.opname in _WRITES
            or (step.opname == "STORE_DEREF" and step.argval in inner.co_freevars)
            or (step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _MUTATORS)
        }
        names |= {step.argval for step in steps if isinstance(step.argval, str) and _start(step) in starts}
    return names


def _start(step: dis.Instruction) -> tuple[int | None, int | None] | None:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _entries_set(table: defaultdict[Any, Any]) -> dict[Any, Any]:
    """Without those that reading it may have added. Only a plain factory, such as `lambda: 1`, is called to tell."""
    factory = table.default_factory
    if factory is None:
        return dict(table)
    if isinstance(factory, type) and factory.__module__ == "builtins":
        return {key: part for key, part in table.items() if part}
    if isinstance(factory, FunctionType) and not (factory.__code__.co_names or factory.__closure__):
        return {key: part for key, part in table.items() if repr(part) != repr(factory())}
    return {}


def _source_digest(module: str) -> str | None:
    """Of the user's module that a function imports when it runs, and so may not have imported yet."""
    top = module.partition(".")[0]
    spec = PathFinder.find_spec(top) if top and not is_library(top) else None
    if spec is None:
        return None
    files = [file for folder in spec.submodule_search_locations or () for file in sorted(Path(folder).rglob("*.py"))]
    return digest([code_digest(file) for file in files or map(Path, filter(None, [spec.origin]))])


def _is_defined(name: str, member: Any) -> bool:
    """Whether the user wrote this member of their class, and not Python, pydantic or dataclasses."""
    if isinstance(member, FunctionType):
        return not (name.startswith("__") and member.__code__.co_filename == "<string>" and name != "__call__")
    return not name.startswith(("__", "_abc_"))


def _is_users_function(function: FunctionType) -> bool:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return package != "redraft" and not in_library(function.__code__.co_filename)


def _is_users(module: ModuleType | None) -> bool:
    if module is None:
        return True  # Made by `exec`, or by a loader that does not file its modules.
    package, file = module.__name__.partition(".")[0], vars(module).get("__file__")
    if package == "redraft" or package in sys.stdlib_module_names:
        return False
    return not (file and in_library(file))
