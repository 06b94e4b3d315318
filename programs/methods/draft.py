"""A single draft in one call. This is the baseline that the other methods are compared with."""

from pydantic import Field

from redraft.core.trajectory import StopReason
from redraft.programs.program import Program
from redraft.programs.settings import Settings
from redraft.programs.tree import Tree


class DraftSettings(Settings):
    rounds: int = Field(default=0, ge=0, le=0)


class Draft(Program):
    name = "draft"
    settings_type = DraftSettings
    usual_feedback = "self"
    is_chain = True

    def grow(self, tree: Tree) -> StopReason:
        tree.add(self.draft(tree))
        return "round_limit"
