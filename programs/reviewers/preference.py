"""The reviewer behind `pick="pairwise"`: a model compares a new attempt with the one before it."""

from redraft.core.errors import BadReplyError
from redraft.core.finding import PREFERENCE, Finding
from redraft.models.judge import NoVerdictError, wins
from redraft.models.metered import MeteredLM
from redraft.programs.tree import Tree
from redraft.signatures.derive import requirements


def review_preference(tree: Tree, old: int, new: int, judge: MeteredLM) -> None:
    """Record whether the new attempt is preferred: it must check better, or win the judge in both orders."""
    before, after = tree[old], tree[new]
    # This is recorded first, so that the old attempt stands if the judge fails.
    tree.record(new, Finding(source=PREFERENCE, value=after.check_value > before.check_value))
    if after.check_value == before.check_value and after.text != before.text:
        try:
            won = wins(judge, requirements(tree.spec), tree.spec.describe(tree.inputs), after.text, before.text)
        except NoVerdictError as error:
            raise BadReplyError(str(error)) from None
        tree.record(new, Finding(source=PREFERENCE, value=won == 2))
