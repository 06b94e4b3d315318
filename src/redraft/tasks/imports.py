"""Imports a task's Python file, with the helper modules in its folder.

Python keeps one module for each name, so two tasks that each have a `helpers.py` would share the first one's. Here
each module is filed under a hash of its path and its code, and the task's `import` statements are led to those.
"""

import builtins
import importlib
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest
from redraft.tasks.code import code_digest, describe_error, in_library, is_library, line_in

PREFIX = "redraft_task_code_"
_importing = threading.RLock()


def defined_in(path: Path, name: str, kind: str) -> Any:
    """The function or class `name` of the file. `kind` is what to call it if it is not there."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the task file.")
    if str(path.parent) not in sys.path:
        # For libraries that look a helper up by its own name, as pickle does.
        sys.path.append(str(path.parent))
    try:
        module = _Folder(path).load(path)
    except (Exception, SystemExit) as error:
        file, line = str(path), line_in(str(path), error)
        if isinstance(error, SyntaxError) and error.filename:
            file, line = error.filename, error.lineno
        raise InputError(f"{file}:{line or 1}: {describe_error(error)}. Mend the file.") from error
    if not callable(getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{path}: {unknown_name(kind, name, own)}")
    return getattr(module, name)


class _Folder:
    """Stands in for Python's `import`, in a task's file and in its helpers."""

    def __init__(self, file: Path) -> None:
        self.root = file.parent
        self.version = code_digest(file)
        self._helpers: dict[str, ModuleType | None] = {}

    def load(self, path: Path) -> ModuleType:
        """A file, or a package's folder."""
        # A file's hash covers all that it imports, so the task's files can share a helper that has not changed.
        version = code_digest(path) if path.is_file() and path.parent == self.root else self.version
        name = PREFIX + digest([path.resolve(), version])[:16]
        with _importing:
            if name in sys.modules:
                return sys.modules[name]
            source = path / "__init__.py" if path.is_dir() else path
            loader = _Loader(name, str(source), self)
            spec = ModuleSpec(name, loader, origin=str(source))
            spec.has_location = True
            if path.is_dir():
                spec.submodule_search_locations = [str(path)]
                if _Submodules not in sys.meta_path:
                    sys.meta_path.insert(0, _Submodules)
            module = sys.modules[name] = module_from_spec(spec)
            try:
                if source.is_file():
                    loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
            return module

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        module = builtins.__import__(name if level else self._filed_as(name), globals, locals, fromlist, level)
        return _Importlib(self) if module is importlib else module

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._filed_as(name), package)

    def _filed_as(self, name: str) -> str:
        top, dot, rest = name.partition(".")
        if top not in self._helpers:
            path = self._find(top) if top and not is_library(top) else None
            self._helpers[top] = self.load(path) if path else None
        helper = self._helpers[top]
        return helper.__name__ + dot + rest if helper else name

    def _find(self, name: str) -> Path | None:
        """In the task's folder, or in a folder within it that its code has put on the path."""
        inner = [Path(entry) for entry in sys.path if self.root in Path(entry).parents and not in_library(entry)]
        for folder in (self.root, *inner):
            package, file = folder / name, folder / f"{name}.py"
            if (package / "__init__.py").is_file():
                return package
            if file.is_file():
                return file
        return self.root / name if any((self.root / name).rglob("*.py")) else None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: _Folder) -> None:
        super().__init__(name, path)
        self.folder = folder

    def exec_module(self, module: ModuleType) -> None:
        # In the module's own builtins, so that an import inside a function is led the same way.
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self.folder.import_statement}
        # From the source, so that what runs is what was hashed and never a stale .pyc.
        exec(compile(Path(self.path).read_bytes(), self.path, "exec", dont_inherit=True), vars(module))


class _Submodules:
    """Finds the modules inside a helper package, and gives them that package's kind of loader."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX) or path is None:
            return None
        importlib.invalidate_caches()
        spec, parent = PathFinder.find_spec(name, path), sys.modules[name.partition(".")[0]].__loader__
        if spec and isinstance(spec.loader, SourceFileLoader) and isinstance(parent, _Loader):
            spec.loader = _Loader(name, spec.loader.path, parent.folder)
        return spec


class _Importlib(ModuleType):
    """`importlib`, whose `import_module` finds the task's helpers."""

    def __init__(self, folder: _Folder) -> None:
        super().__init__(importlib.__name__)
        self.import_module = folder.import_module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib, name)
