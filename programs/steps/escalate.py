"""The repair that asks a stronger model."""

import copy
from collections.abc import Mapping
from typing import Any

from redraft.core.errors import InputError
from redraft.core.finding import ESCALATE
from redraft.models.metered import MeteredLM
from redraft.programs.steps.own_drafter import OwnDrafter
from redraft.programs.steps.step import Models, Role
from redraft.programs.tree import Tree
from redraft.tasks.spec import TaskSpec


class Escalate(Role):
    """Draft again with the loop's drafter, on this step's model. The step has no prompt of its own to tune or store."""

    name, kin = ESCALATE, "draft"
    predict = None
    own_predictors: Mapping[str, Any] = {}

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        if spec.start:
            raise InputError(f"escalate: this task starts from its input {spec.start!r}, and drafts nothing.")
        if not (isinstance(model, Mapping) and model.get(ESCALATE)):
            raise InputError(
                "the repair `escalate` needs the stronger model. Compile with --escalate MODEL, "
                'or in Python pass the models {"draft": CHEAP, "escalate": STRONG}.'
            )
        super().__init__(spec, model)

    def forward(self, loop: Any, tree: Tree) -> str:
        drafter = on_model(loop.drafter, self.lm)
        drafter.name = self.name  # Its calls are counted under this step.
        text: str = drafter(tree.inputs, tree.rounds.count(self.name) - 1)
        return text


def on_model(drafter: Any, lm: MeteredLM) -> Any:
    """Return a copy of a drafter that makes all of its calls to `lm`, also where a predictor has its own model."""
    is_own = isinstance(drafter, OwnDrafter)
    twin = copy.deepcopy(drafter) if is_own or drafter.predict.lm else copy.copy(drafter)
    twin.model = lm
    for predictor in twin.own_predictors.values() if is_own else [twin.predict]:
        predictor.lm = None
    return twin
