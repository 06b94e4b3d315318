"""The user's own Python, named as `file.py:name`."""

import ast
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest, file_digest


def defined_in(path: Path, name: str, kind: str) -> Any:
    module = _import(path)
    if not callable(getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{path}: {unknown_name(kind, name, own)}")
    return getattr(module, name)


def neighbours(path: Path) -> list[Path]:
    """The files in its folder that a Python file imports, directly or by way of each other."""
    found = [path]
    for file in found:
        for name in _imported_by(file):
            candidates = [path.parent / f"{name}.py", *sorted((path.parent / name).rglob("*.py"))]
            found += [other for other in candidates if other.is_file() and other not in found]
    return found[1:]


def code_digest(path: Path) -> str:
    """A hash of the file and its neighbours."""
    others = [file_digest(other) for other in neighbours(path)]
    return digest([file_digest(path), others]) if others else file_digest(path)


def _imported_by(file: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    # A task's folder comes last on the path, so it can't take the place of these.
    return sorted({name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"redraft"})


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the task file.")
    name = f"redraft_task_code_{digest([path.resolve(), file_digest(path)])[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        # Last on the path: the file may import its neighbours, and they must not shadow a package.
        sys.path.append(str(path.parent))
        try:
            # From the source, so that what runs is what was hashed and never a stale .pyc.
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            line = error.lineno if isinstance(error, SyntaxError) else line_in(str(path), error)
            raise InputError(f"{path}:{line or 1}: {describe_error(error)}. Mend the file.") from error
    return sys.modules[name]


def line_in(file: str, error: BaseException | None) -> int | None:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)


def describe_error(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"an invalid {error.title} ({error.errors()[0]['msg']})"
    return f"{type(error).__name__}: {error}"
