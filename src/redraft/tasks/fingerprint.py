"""Identifies a metric that was passed in Python by its source, and by the values and functions that it refers to.

Installed libraries count by name only. Whatever the code itself writes to, such as a cache, is left out.
"""

import ast
import dis
import functools
import inspect
import linecache
import re
import sys
from collections import defaultdict, deque
from collections.abc import Collection
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import pydantic

from redraft.core.files import digest, file_digest
from redraft.tasks.code import imported_names, in_library, is_library, module_files

_PLAIN = (str, bytes, Number, Enum, PurePath, date, time, timedelta, range, type(None))
_MUTATOR = re.compile("add|append(left)?|clear|extend|insert|pop(left)?|remove|setdefault|update")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# A DSPy module records its calls in these attributes, and `stage` is random.
_DSPY_STATE = {"history", "traces", "train", "stage"}


def fingerprint(value: Any) -> str:
    return digest(_describe(value, {}))


def fingerprint_outside(value: Any, files: Collection[str]) -> str | None:
    """Return a hash of the user's functions that `value` reaches outside `files`, or `None` if there are none."""
    seen: dict[int, Any] = {}
    _describe(value, seen)
    outside = [part for part in seen.values() if _is_own_function(part) and part.__code__.co_filename not in files]
    return fingerprint(outside) if outside else None


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    """Turn a value into JSON data that is the same in every process."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted((_describe(part, seen) for part in list(value)), key=str)
    if id(value) in seen and not isinstance(value, tuple):
        return value.__name__ if isinstance(value, FunctionType | type) else type(value).__name__
    seen[id(value)] = value
    return [_describe(part, seen) for part in _parts(value)]


def _parts(value: Any) -> list[Any]:
    """Return what decides how a value behaves."""
    match value:
        case list() | tuple() | deque():
            return list(value)
        case defaultdict(default_factory=factory) if factory:
            # Reading it adds entries. Only a plain factory, such as `int` or `lambda: 1`, is called to tell which.
            plain = factory in (int, float, str, list, set, dict) or (
                inspect.isfunction(factory) and not factory.__code__.co_names
            )
            return [factory, *(item for item in list(value.items()) if plain and repr(item[1]) != repr(factory()))]
        case dict() | MappingProxyType():
            return list(value.items())
        case re.Pattern():
            return [value.pattern, value.flags]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType():
            return _function_parts(value)
        case MethodType() | staticmethod() | classmethod():
            return [value.__func__, getattr(value, "__self__", None)]
        case functools.partial() | functools.cached_property() | property():
            return [getattr(value, name, None) for name in ("func", "args", "keywords", "fget")]
        case ModuleType():
            return [value.__name__.rpartition(".")[2]]
        case type():
            is_signature = hasattr(value, "instructions") and hasattr(value, "output_fields")
            return [repr(value) if is_signature else value.__name__, _members(value)]
    return [type(value), _attributes(value)]


def _function_parts(function: FunctionType) -> list[Any]:
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
    if not _is_own_function(function):  # A library's decorator holds the user's function or settings.
        return [function.__name__, [part for part in closure.values() if callable(part) or isinstance(part, _PLAIN)]]
    text, tree = _source(code, code.co_filename)
    written, attributes = _written(tree), sorted(_names(code, "LOAD_ATTR", "LOAD_METHOD"))
    read = _names(code, "LOAD_GLOBAL", "LOAD_NAME") & function.__globals__.keys()
    scope = {name: function.__globals__[name] for name in read} | closure
    used = [(name, scope[name]) for name in sorted(scope.keys() - written) if not name.startswith("__")]
    for _, module in used:  # Of the user's modules, the attributes that it names count, as in `helpers.LIMIT`.
        if isinstance(module, ModuleType) and _is_own(module):
            found = [(name, vars(module)[name]) for name in attributes if name in vars(module).keys() - written]
            used += [(name, part) for name, part in found if all(part is not known or name != n for n, known in used)]
    imports = [name for name in sorted(imported_names(tree)) if not is_library(name.partition(".")[0])]
    files = {file_digest(file) for name in imports for entry in sys.path for file in module_files(Path(entry), name)}
    return [text or code, function.__defaults__, function.__kwdefaults__, used, files]


@functools.cache
def _source(code: CodeType, file: str) -> tuple[str | None, ast.AST]:
    """Return a function's text and syntax tree. One that was typed at a prompt has no text, so its bytecode counts.

    `inspect.getsource` can't tell apart two lambdas on one line, so the columns of the instructions are used too.
    """
    linecache.checkcache(file)
    text = "".join(linecache.getlines(file))
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, _FUNCTIONS)]
    except SyntaxError:
        nodes = []
    for node in reversed(nodes):
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        if (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name) and (
            not isinstance(node, ast.Lambda)
            or all((node.lineno, node.col_offset) < place < (node.end_lineno, node.end_col_offset) for place in places)
        ):
            return ast.get_source_segment(text, node), node
    return None, ast.parse("")


def _names(code: CodeType, *operations: str) -> set[str]:
    """Return the names that the code, or a function inside it, loads with these operations."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    return own.union(*(_names(inner, *operations) for inner in code.co_consts if inspect.iscode(inner)))


def _written(tree: ast.AST) -> set[str]:
    """Return the names that the code changes, such as `cache` in `cache[key] = 1` and `log` in `self.log.append(1)`."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Global(names=declared) | ast.Nonlocal(names=declared):
                names |= set(declared)
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
                names |= set(ast.unparse(node).partition("[")[0].split("."))
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if _MUTATOR.fullmatch(method):
                names |= set(ast.unparse(target).partition("[")[0].split("."))
    return names


def _members(kind: type) -> list[tuple[str, Any]]:
    """Return the methods and class attributes that the user wrote, and not Python, pydantic or dataclasses."""
    # A library may wrap the user's function in a class that it makes on the spot.
    bases = [base for base in kind.__mro__ if _is_own(sys.modules.get(base.__module__)) or "<locals>" in repr(base)]
    members = [item for base in bases for item in vars(base).items()]
    return [(name, part) for name, part in members if name == "__call__" or not re.match("__|_abc_|_.*_$", name)]


def _attributes(value: Any) -> Any:
    kind, held = type(value), dict(getattr(value, "__dict__", {}))
    if kind.__module__.partition(".")[0] in ("numpy", "pandas") and hasattr(value, "shape"):
        return value.to_csv() if hasattr(value, "to_csv") else value.tolist()
    if "__wrapped__" in held:
        return held["__wrapped__"]
    state = {name for name, part in _members(kind) if isinstance(part, functools.cached_property)}
    for code in (part.__code__ for _, part in _members(kind) if _is_own_function(part)):
        state |= _written(_source(code, code.co_filename)[1])
    if "dspy" in sys.modules and isinstance(value, sys.modules["dspy"].Module):
        state |= _DSPY_STATE
    elif not (_is_own(sys.modules.get(kind.__module__)) or isinstance(value, pydantic.BaseModel | SimpleNamespace)):
        # A library's callable has settings. A client, a lock or a logger has none that count.
        held = {name: part for name, part in held.items() if callable(value) and isinstance(part, _PLAIN)}
        state |= {name for name in held if name.startswith("_")}
    held |= {name: getattr(value, name, None) for name, part in _members(kind) if inspect.ismemberdescriptor(part)}
    return [(name, held[name]) for name in sorted(held.keys() - state)]


def _is_own_function(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return False
    package = str(value.__globals__.get("__name__")).partition(".")[0]
    return package != "redraft" and not in_library(value.__code__.co_filename)


def _is_own(module: ModuleType | None) -> bool:
    """Whether a module is the user's. Code that `exec` ran may have no module."""
    package = module.__name__.partition(".")[0] if module else ""
    is_installed = in_library(getattr(module, "__file__", None) or "")
    return not (package == "redraft" or package in sys.stdlib_module_names or is_installed)
