"""The user's own Python files, named as `file.py:name`: which files they import, and where they fail."""

import ast
import functools
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from pydantic import ValidationError

from redraft.core.files import digest, file_digest

_LIBRARY_FOLDERS = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def imported_files(path: Path) -> list[Path]:
    """Return the files under its folder that a Python file imports, directly or through each other."""
    found = [path]
    for file in found:
        for name in sorted(imported_names(syntax_of(file))):
            level = len(name) - len(name.lstrip("."))
            if level or not is_library(name.partition(".")[0]):
                folder = file.parents[level - 1] if 0 < level <= len(file.parents) else path.parent
                found += [other for other in module_files(folder, name[level:]) if other not in found]
    return found[1:]


def module_files(folder: Path, name: str) -> Iterator[Path]:
    """Yield the files in `folder` that Python runs to import a dotted name."""
    for part in name.split("."):
        yield from filter(Path.is_file, [folder / f"{part}.py", folder / part / "__init__.py"])
        folder /= part


def imported_names(tree: ast.AST) -> set[str]:
    """Return the dotted names that the code imports. A relative name starts with its dots."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=module, names=aliases, level=level):
                names |= {"." * level + (f"{module}." if module else "") + alias.name for alias in aliases}
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name))],
            ):
                names.add(name)
    return names


def syntax_of(file: Path) -> ast.AST:
    """Parse a Python file. A file with a syntax error gives an empty tree, and importing it reports the error."""
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return ast.parse("")


def code_digest(path: Path) -> str:
    """Return a hash of the file and of the files that it imports."""
    others = [file_digest(other) for other in imported_files(path)]
    return digest([file_digest(path), others]) if others else file_digest(path)


def is_library(name: str) -> bool:
    """Whether a top-level module is Python's, redraft's or an installed one. A task's file never replaces those."""
    if name in sys.stdlib_module_names or name == "redraft":
        return True
    spec = PathFinder.find_spec(name, _LIBRARY_FOLDERS)
    return spec is not None and spec.origin is not None


@functools.cache
def in_library(file: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return file.startswith("<frozen") or any(Path(file).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def line_in(file: str, error: BaseException | None) -> int | None:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)


def describe_error(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        reason = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        return f"an invalid {error.title} ({reason})"
    return f"{type(error).__name__}: {error}"
