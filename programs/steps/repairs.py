"""The ways to make the next attempt from one that has a fault, and the order in which a loop uses them."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError, InputError, unknown_name
from redraft.core.plugins import Registry
from redraft.programs.steps.step import Models, Step
from redraft.programs.steps.stop import after_edits, gained_nothing, repeats
from redraft.programs.steps.writers import repaired
from redraft.programs.tree import Tree
from redraft.signatures.refine import Edit, refine_signature
from redraft.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from redraft.programs.self_refine import SelfRefine

HINT = "An earlier answer had this fault, so avoid it: {}"
GENERIC = Critique(verdict="revise", feedback="Improve it.")


class Repair(Protocol):
    """Returns the text of the next attempt. `tree[-1]` is the attempt to repair, and has the feedback.

    A class that derives from `Step` is a repair too: each loop builds one, and so it has a prompt of its own.
    """

    def __call__(self, loop: "SelfRefine", tree: Tree) -> str: ...


def rewrite(loop: "SelfRefine", tree: Tree) -> str:
    """The paper's repair: the refiner sees the attempt and its feedback."""
    text: str = loop.refiner(tree.inputs, tree.chain, loop.settings.history_tokens)
    return text


def hint(loop: "SelfRefine", tree: Tree) -> str:
    """A new draft, told the faults so far. The old text is hidden, since a model that sees it tends to repeat it."""
    faults = dict.fromkeys(attempt.feedback for attempt in tree.attempts if attempt.feedback)
    if not faults:
        return resample(loop, tree)
    # The same hint would bring the same reply, and a task that starts from an input drafts only when sampled.
    is_new = tree[-1].feedback not in [attempt.feedback for attempt in tree.attempts[:-1]] and not tree.spec.start
    feedback = "\n".join(faults)
    reply = loop.drafter(tree.inputs, 0 if is_new else tree.rounds_spent + 1, hint=HINT.format(feedback))
    return repaired(tree.spec, tree.inputs, tree[-1].text, feedback, reply)


def resample(loop: "SelfRefine", tree: Tree) -> str:
    """A new draft that knows nothing of the others. With checks, this loop is best-of-N."""
    return loop.draft(tree, tree.rounds_spent + 1)


def improve(loop: "SelfRefine", tree: Tree) -> str:
    """A rewrite that is only told to improve the text: the control for what feedback is worth."""
    chain = [attempt.but(score=None, critique=GENERIC) for attempt in tree.chain]
    text: str = loop.refiner(tree.inputs, chain, loop.settings.history_tokens)
    return text


class Edits(Step):
    """Replacements that are applied to the attempt, so that a long text is not written out again."""

    name, kin = "edit", "refine"

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, partial(refine_signature, template=Edit), model)

    def forward(self, loop: "SelfRefine", tree: Tree) -> str:
        text = tree[-1].text
        edits = self.ask(0, tree.inputs, draft=text, feedback=tree[-1].feedback).edits
        if edits and not any(edit.old in text for edit in edits):
            raise BadReplyError("edit: no passage that it names is in the draft")
        for edit in edits:
            text = text.replace(edit.old, edit.new, 1) if edit.old else f"{text} {edit.new}"
        if not text.strip():
            raise BadReplyError("edit: nothing was left of the draft")
        return text


REPAIRS: Registry[Repair | type[Repair]] = Registry(
    "redraft.repairs", {"rewrite": rewrite, "hint": hint, "resample": resample, "edits": Edits, "improve": improve}
)
# No critic need be asked for these.
IGNORE_FEEDBACK = ("resample", "improve")


def by_the_edits(loop: "SelfRefine", tree: Tree) -> str | None:
    """The latest attempt with its critique's edits made, if they change it. A small model often fails to make them."""
    text = after_edits(loop, tree) if tree.attempts else None
    return text if text and text not in [attempt.text for attempt in tree.attempts] else None


def next_repair(loop: "SelfRefine", tree: Tree) -> str:
    """The loop's repairs take turns. With `start_over`, a chain that is stuck gives its round to a new draft."""
    if not tree.attempts:
        return "resample"
    if _may_start_over(loop, tree) and (
        tree.lost_last_round or gained_nothing(tree.attempts) or repeats(tree.attempts)
    ):
        return "resample"
    repair = loop.settings.repair[tree.rounds_spent % len(loop.settings.repair)]
    # Where the checks pass, they can't tell a blind retry from a fix. Only the critic's words can lead to one.
    return "rewrite" if repair in IGNORE_FEEDBACK and tree[-1].score and not tree[-1].failed else repair


def has_another_way(loop: "SelfRefine", tree: Tree) -> bool:
    """Whether a round that brought nothing new is worth following with another."""
    varies = len(loop.settings.repair) > 1 or loop.settings.repair[0] in ("resample", "hint")
    return tree.rounds_spent < loop.settings.rounds and (varies or _may_start_over(loop, tree))


def _may_start_over(loop: "SelfRefine", tree: Tree) -> bool:
    """Only where the checks decide what a gain is, and never from a text that the user gave to be improved."""
    settings = loop.settings
    return settings.start_over and bool(tree.spec.checks) and settings.pick != "pairwise" and tree.given is None


def named(given: Repair | str | Sequence[Repair | str]) -> tuple[str, dict[str, Repair]]:
    """The `repair` setting for an argument, and the user's own repairs in it."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    names = [part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__) for part in parts]
    return ",".join(names), {name: part for name, part in zip(names, parts, strict=True) if callable(part)}


def built(name: str, loop: "SelfRefine", models: Models) -> Repair:
    if name not in loop.repairs and name not in REPAIRS:
        raise InputError(unknown_name("repair", name, REPAIRS))
    repair: Any = loop.repairs.get(name) or REPAIRS[name]
    return repair(loop.spec, models) if isinstance(repair, type) else repair  # type: ignore[no-any-return]
