"""The user's own Python files, named as `file.py:name`: which files they are made of, and where they fail."""

import ast
import functools
import site
import sys
import sysconfig
import traceback
from importlib.machinery import PathFinder
from pathlib import Path

from pydantic import ValidationError

from redraft.core.files import digest, file_digest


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


def is_library(name: str) -> bool:
    """Whether a top-level module is Python's, redraft's or an installed one. A task's file never replaces those."""
    if name in sys.stdlib_module_names or name == "redraft":
        return True
    spec = PathFinder.find_spec(name, list(_library_folders()))
    return spec is not None and spec.origin is not None


@functools.cache
def in_library(file: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return file.startswith("<frozen") or any(Path(file).is_relative_to(folder) for folder in _library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _imported_by(file: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return []
    names = []
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(name), level=0):
                names.append(name)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name))],
            ):
                names.append(name)
    return sorted({name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"redraft", ""})


def line_in(file: str, error: BaseException | None) -> int | None:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)


def describe_error(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"an invalid {error.title} ({error.errors()[0]['msg']})"
    return f"{type(error).__name__}: {error}"
