"""The old names of everything that was renamed or moved after a release, so that old programs keep working."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

# For each old module: the modules that now hold its names, and `OldName=module:NewName` where a name changed.
MOVED: dict[str, tuple[str, ...]] = {
    "core.text": ("core.code_blocks", "core.words"),
    "tasks.code": ("tasks.imports",),
    "tasks.records": ("tasks.columns", "tasks.workbook", "tasks.decode"),
    "tracking.logged_model": ("tracking.released", "tracking.bundle", "fetch=tracking.lookup:fetch"),
    "tracking.store": ("tracking.experiments",),
    "tracking.traces": ("tracking.released",),
}
# Old attributes of tasks, programs and steps.
ATTRIBUTES: dict[str, str] = {}


class OldAttributes:
    """Gives a class the old names in `ATTRIBUTES`."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            return object.__getattribute__(self, ATTRIBUTES.get(name, name))


class _OldModules(MetaPathFinder, Loader):
    """Imports a module of `MOVED`, which may be gone, so that the names that it lost are looked up on first use."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("redraft.") or name.removeprefix("redraft.") not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader_state, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (loader := module.__spec__.loader_state):
            module.__loader__ = module.__spec__.loader = loader
            loader.exec_module(module)
        vars(module)["__getattr__"] = lambda name: _moved(module.__name__, name)


def _moved(module: str, name: str) -> Any:
    for entry in () if name.startswith("__") else MOVED[module.removeprefix("redraft.")]:
        old, _, place = entry.rpartition("=")
        home, _, new = place.partition(":")
        if old in ("", name) and (new or name) in (found := vars(importlib.import_module(f"redraft.{home}"))):
            return found[new or name]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def install() -> None:
    sys.meta_path.insert(0, _OldModules())
