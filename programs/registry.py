"""The methods by the names that `--method` takes."""

from redraft.core.errors import InputError, unknown_name
from redraft.programs.adaptive import Adaptive
from redraft.programs.best_of_n import BestOfN
from redraft.programs.cove import ChainOfVerification
from redraft.programs.debate import Debate
from redraft.programs.draft import Draft
from redraft.programs.magicore import Magicore
from redraft.programs.mctsr import TreeSearch
from redraft.programs.program import Program
from redraft.programs.reflexion import Reflexion
from redraft.programs.self_consistency import SelfConsistency
from redraft.programs.self_refine import SelfRefine
from redraft.programs.tool_critic import ToolCheckedRefine

METHODS: dict[str, type[Program]] = {
    method.name: method
    for method in (
        SelfRefine,
        Draft,
        BestOfN,
        SelfConsistency,
        Adaptive,
        Reflexion,
        ToolCheckedRefine,
        ChainOfVerification,
        Debate,
        TreeSearch,
        Magicore,
    )
}
SETTINGS = frozenset(name for method in METHODS.values() for name in method.settings_type.model_fields)


def method_named(name: str) -> type[Program]:
    if name == "auto":
        raise InputError("auto races the methods, so only `redraft compile` takes it.")
    if name not in METHODS:
        raise InputError(unknown_name("method", name, METHODS))
    return METHODS[name]
