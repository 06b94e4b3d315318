"""The registry of methods, under the names that `--method` takes."""

from redraft.core.errors import InputError, unknown_name
from redraft.core.plugins import Registry
from redraft.programs.methods.adaptive import Adaptive
from redraft.programs.methods.best_of_n import BestOfN
from redraft.programs.methods.cove import ChainOfVerification
from redraft.programs.methods.debate import Debate
from redraft.programs.methods.draft import Draft
from redraft.programs.methods.magicore import Magicore
from redraft.programs.methods.mctsr import TreeSearch
from redraft.programs.methods.reflexion import Reflexion
from redraft.programs.methods.self_consistency import SelfConsistency
from redraft.programs.methods.tool_critic import ToolCheckedRefine
from redraft.programs.pipeline import Pipeline
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable
from redraft.programs.self_refine import SelfRefine

OUR_METHODS = (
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
METHODS: Registry[type[Program]] = Registry("redraft.methods", {method.name: method for method in OUR_METHODS})


def setting_names() -> frozenset[str]:
    return frozenset(name for method in METHODS.values() for name in method.settings_type.model_fields)


def method_named(name: str) -> type[Runnable]:
    if name == "auto":
        raise InputError("the method auto compares all the methods, so only `redraft compile` takes it.")
    if name == Pipeline.name:
        return Pipeline
    if name not in METHODS:
        raise InputError(unknown_name("method", name, METHODS))
    return METHODS[name]
