"""When the loop stops. Each rule looks at the latest attempt, and gives a reason to stop or `None`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from redraft.core.edits import edited
from redraft.core.errors import BadReplyError
from redraft.core.trajectory import AGAINST_KNOWN_VALUES, Attempt, StopReason
from redraft.models.judge import NoVerdictError, wins
from redraft.programs.steps.select import checked, finalists
from redraft.programs.tree import Tree
from redraft.signatures.derive import requirements

if TYPE_CHECKING:
    from redraft.programs.self_refine import SelfRefine

NEVER = math.inf


class StopRule(Protocol):
    def __call__(self, loop: "SelfRefine", tree: Tree) -> StopReason | None: ...


def not_preferred(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    """Picking pairwise, a new attempt must check better than the one before, or win the judge in both orders."""
    if loop.settings.pick != "pairwise" or not tree.last:
        return None
    tree.standing = list(range(tree.last))  # The text before stands, should the judge fail.
    best, (old, new) = finalists(tree.attempts, [tree.last - 1, tree.last]), (tree[-2].text, tree[-1].text)
    preferred = best == [tree.last]
    if len(best) == 2 and new != old:
        judge = getattr(loop.critic, "lm", None) or loop.lm
        try:
            preferred = wins(judge, requirements(tree.spec), tree.spec.describe(tree.inputs), new, old) == 2
        except NoVerdictError as error:
            raise BadReplyError(str(error)) from None
    tree.standing = [] if preferred else tree.standing
    return None if preferred else "not_preferred"


def own_rule(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    return "own_rule" if loop.stop_when and loop.stop_when(tree.attempts) else None


def checks_passed(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    score, settings = tree[-1].score, loop.settings
    if not score and settings.known_values and not settings.ask_critic:
        return "checks_passed"  # The known values are its only check.
    if not score or (score.passed and settings.review_passing and tree.rounds_spent < settings.rounds):
        return None
    return (
        "checks_passed" if score.passed else "score_reached" if score.value >= (settings.stop_score or NEVER) else None
    )


def confident(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    latest, enough = tree[-1], loop.settings.stop_confidence
    is_sure = enough is not None and latest.confidence is not None and latest.confidence > enough
    return "confident" if is_sure and not latest.failed else None


def repeated(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    return "repeated" if repeats(tree.attempts) else None


def unchanged(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    """A one-word edit that the checks like better is progress, however alike the texts."""
    if gained_nothing(tree.attempts) and loop.similarity(tree[-2].text, tree[-1].text) >= loop.settings.stop_similarity:
        return "unchanged"
    return None


def round_limit(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    return "round_limit" if tree.rounds_spent >= loop.settings.rounds else None


def approved(loop: "SelfRefine", tree: Tree) -> StopReason | None:
    """The rule that follows a critique. A failing check overrules the critic."""
    critique, settings = tree[-1].critique, loop.settings
    if not critique or tree[-1].failed:
        return None
    if critique.approves or (critique.p_approve or 0.0) > (settings.stop_approval or NEVER):
        return "approved"
    if after_edits(loop, tree) == tree[-1].text:
        return "unchanged"  # It objects to words that are not there.
    return "score_reached" if (critique.rating or 0.0) >= (settings.stop_score or NEVER) else None


RULES: tuple[StopRule, ...] = (not_preferred, own_rule, checks_passed, confident, repeated, unchanged, round_limit)
# These say only that the last round brought nothing new.
STUCK = ("bad_reply", "repeated", "unchanged")
# These say only that no fault was seen, so they yield to one that the known values show.
CONTENT = ("checks_passed", "score_reached", "confident", "unchanged", "no_gain")


def after_edits(loop: "SelfRefine", tree: Tree) -> str | None:
    latest = tree[-1]
    applies = loop.settings.apply_edits or latest.note == AGAINST_KNOWN_VALUES
    return edited(latest.text, latest.critique.feedback) if latest.critique and applies else None


def repeats(attempts: Sequence[Attempt]) -> bool:
    return any(attempt.text == attempts[-1].text for attempt in attempts[:-1])


def gained_nothing(attempts: Sequence[Attempt]) -> bool:
    """Whether the latest attempt is a rewrite that checks no better than the text it came from."""
    parent = attempts[-1].parent
    return parent is not None and checked(attempts[-1]) <= checked(attempts[parent])
