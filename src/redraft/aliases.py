"""The old names of everything that was renamed or moved after a release, so that old programs keep working."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

_METHODS = "adaptive best_of_n cove debate draft magicore mctsr reflexion self_consistency tool_critic"
_PARTS = "memory own_drafter retrieval similarity step_scores tools votes"
# For each old module: the modules that now hold its names, and `OldName=module:NewName` where a name changed.
MOVED: dict[str, tuple[str, ...]] = {
    "cli.render": ("cli.compile_report",),
    "core.text": ("core.code_blocks", "core.words"),
    "tasks.code": ("tasks.imports",),
    "tasks.records": ("tasks.columns", "tasks.workbook", "tasks.decode"),
    "tracking.logged_model": ("tracking.released", "tracking.bundle", "fetch=tracking.lookup:fetch"),
    "tracking.store": ("tracking.experiments",),
    "tracking.traces": ("tracking.released",),
    **{f"programs.{name}": (f"programs.methods.{name}",) for name in _METHODS.split()},
    **{f"programs.{name}": (f"programs.steps.{name}",) for name in _PARTS.split()},
    "optimizers.proposals": ("optimizers.proposers.critiques", "optimizers.trials"),
    "optimizers.harvest": ("optimizers.credit",),
    "optimizers.instructions": ("optimizers.proposers.instructions",),
    "optimizers.sets": ("optimizers.proposers.sets", "optimizers.proposers.shorten"),
    "optimizers.race": ("Entrant=optimizers.trials:Contender", "optimizers.halving", "optimizers.loop"),
    "jobs.examination": ("Examination=jobs.held_out:HeldOutEvaluation", "jobs.held_out"),
    "variants.state": ("optimizers.record",),
    "programs.rules": ("programs.steps.stop", "programs.steps.select"),
    "programs.steps": ("programs.steps.step", "programs.steps.writers", "programs.steps.critics"),
    "signatures.reflect": ("Reflect=signatures.reflect:CoachReviewer",),
    "signatures.draft": ("signatures.derive",),
    "tasks.assignment": ("Assignment=tasks.spec:TaskSpec",),
}
# Old attributes of tasks, programs and steps.
ATTRIBUTES: dict[str, str] = {"assignment": "spec"}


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
