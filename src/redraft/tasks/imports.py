"""Imports a task's Python file as a module of a private package for its folder.

Python keeps one module for each name, so two tasks that each have a `helpers.py` would otherwise share the first one.
"""

import builtins
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import file_digest
from redraft.tasks.code import describe_error, imported_files, in_library, is_library, line_in

_packages: dict[Path, "_Package"] = {}
_added_to_path: set[str] = set()
_lock = threading.Lock()


def defined_in(path: Path, name: str, kind: str, needs: Iterable[Path] = ()) -> Any:
    """Return the function or class `name` of a file, which is imported again if it, a helper or `needs` has changed."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the task file.")
    with _lock:
        package = _packages.get(path.parent)
        if not package or any(not file.is_file() or file_digest(file) != old for file, old in package.hashes.items()):
            package = _packages[path.parent] = _Package(path.parent)
        package.hashes |= {file: file_digest(file) for file in (path, *imported_files(path), *needs) if file.is_file()}
        package.named[module_name := f"{package.name}.{path.stem.replace('.', '-')}"] = path
        # Pickle looks a helper up by its own name. Only the latest folder is offered, so that tasks stay apart.
        _added_to_path.add(added := f"{path.parent}{os.sep}.")  # The dot tells it from an entry of the user's.
        sys.path[:] = [*(entry for entry in sys.path if entry not in _added_to_path), added]
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        file, line, advice = str(path), line_in(str(path), error), "Fix the file."
        if isinstance(error, SyntaxError) and error.filename:
            file, line = error.filename, error.lineno
        if isinstance(error, ImportError):
            advice = "Install it, or put it in that folder. MLflow has an imported file only if `needs` lists it."
        cause = describe_error(error).replace(f"{package.name}.", "")
        raise InputError(f"{file}:{line or 1}: {cause}. {advice}") from error
    if not callable(getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{path}: {unknown_name(kind, name, own)}")
    return getattr(module, name)


class _Package(Loader):
    """One version of a folder's code. It is the finder and the loader of its own modules."""

    def __init__(self, folder: Path) -> None:
        self.name, self.folder = f"redraft_task_code_{id(self)}", folder
        self.hashes: dict[Path, str] = {}
        self.named: dict[str, Path] = {}
        sys.modules[self.name] = importlib.util.module_from_spec(ModuleSpec(self.name, None, is_package=True))
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name in self.named:
            return importlib.util.spec_from_file_location(name, self.named[name], loader=self)
        if not name.startswith(f"{self.name}."):
            return None
        # The task's code may have added folders inside its own to the path.
        inner = [entry for entry in sys.path if self.folder in Path(entry).parents and not in_library(entry)]
        spec = PathFinder.find_spec(name, path or [str(self.folder), *inner])
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        # The module gets its own `__import__`, which also serves an import inside a function.
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        # The source is compiled each time, because a cached .pyc can miss a quick edit.
        exec(compile(Path(str(module.__file__)).read_bytes(), str(module.__file__), "exec"), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        # C code, such as pickle's, passes an empty list and then expects the module under its own name.
        full_name = name if level or fromlist == [] else self._full_name(name)
        module = builtins.__import__(full_name, globals, locals, fromlist, level)
        if module is importlib:
            return SimpleNamespace(**vars(importlib) | {"import_module": self._import_module})
        return module if fromlist or full_name == name else sys.modules[f"{self.name}.{name.partition('.')[0]}"]

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._full_name(name), package)

    def _full_name(self, name: str) -> str:
        top = name.partition(".")[0]
        is_helper = top and not is_library(top) and self.find_spec(f"{self.name}.{top}", None)
        return f"{self.name}.{name}" if is_helper else name
