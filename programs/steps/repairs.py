"""The repairs: the ways to make the next attempt from one that has a fault."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from redraft.core.critique import Critique
from redraft.core.edits import WordEdit, apply_edits
from redraft.core.errors import BadReplyError, InputError, unknown_name
from redraft.core.finding import ESCALATE
from redraft.core.plugins import Registry
from redraft.programs.policy import Policy
from redraft.programs.steps.escalate import Escalate
from redraft.programs.steps.step import Models, Step
from redraft.programs.steps.writers import Drafter
from redraft.programs.tree import Tree
from redraft.signatures.refine import Edit, refine_signature
from redraft.tasks.spec import TaskSpec

HINT = "An earlier answer had this fault, so avoid it: {}"
GENERIC = Critique(verdict="revise", feedback="Improve it.").finding
# These write a text that revises no earlier attempt.
NEW_DRAFTS = ("draft", "resample", "draft-2", "draft-3", ESCALATE)


class Loop(Protocol):
    """The parts of `SelfRefine` that a repair uses."""

    drafter: Any
    refiner: Any
    policy: Policy

    def draft(self, tree: Tree, sample: int = 0, **options: Any) -> str: ...


class Repair(Protocol):
    """Returns the text of the next attempt. `tree[-1]` is the attempt to repair, and has the feedback.

    A subclass of `Step` is a repair too. Each loop builds one, so it has a prompt of its own.
    """

    def __call__(self, loop: Loop, tree: Tree) -> str: ...


def first_draft(loop: Loop, tree: Tree) -> str:
    return loop.draft(tree)


def rewrite(loop: Loop, tree: Tree) -> str:
    """Show the refiner the attempt and its feedback, as the paper does."""
    text: str = loop.refiner(tree.inputs, tree.chain, loop.policy.history_tokens)
    return text


def hint(loop: Loop, tree: Tree) -> str:
    """Draft again with the faults so far as a hint. The old text is hidden, because a model tends to repeat it."""
    faults = dict.fromkeys(attempt.feedback for attempt in tree.attempts if attempt.feedback)
    # Sample if the hint is not new, because it would get the same reply. Also sample if the task starts from an
    # input, because sample 0 is then that input.
    number = tree.rounds.count("hint")
    is_new = number == 1 or tree[-1].feedback not in [attempt.feedback for attempt in tree.attempts[:-1]]
    sample = 0 if is_new and not tree.spec.start else number
    text: str = loop.drafter(tree.inputs, sample, hint=HINT.format("\n".join(faults)))
    return text


def resample(loop: Loop, tree: Tree) -> str:
    """Sample a new draft that knows nothing of the others. With checks, a loop of these is best-of-N.

    Samples are numbered within this repair, so its first sample is the same request in any order of repairs.
    """
    return loop.draft(tree, tree.rounds.count("resample"))


def improve(loop: Loop, tree: Tree) -> str:
    """Rewrite with only "Improve it." as feedback. This is the control that shows what real feedback is worth."""
    chain = [attempt.but(findings=(GENERIC,)) for attempt in tree.chain]
    text: str = loop.refiner(tree.inputs, chain, loop.policy.history_tokens)
    return text


class Edits(Step):
    """Ask for replacements and apply them to the attempt, so that a long text is not written out again."""

    name, kin = "edit", "refine"

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__(spec, partial(refine_signature, template=Edit), model)

    def forward(self, loop: Loop, tree: Tree) -> str:
        draft = tree[-1].text
        edits = self.ask(0, tree.inputs, draft=draft, feedback=tree[-1].feedback_with_tool_results).edits
        text = apply_edits(draft, [WordEdit(edit.old, edit.new) for edit in edits if edit.old])
        text = " ".join([text, *(edit.new for edit in edits if not edit.old)])
        if text == draft and any(edit.old != edit.new for edit in edits):
            raise BadReplyError("edit: none of the passages to replace is in the draft")
        if not text.strip():
            raise BadReplyError("edit: nothing was left of the draft")
        return text


class SecondDrafter(Drafter):
    """Draft again under another set of examples, which a compile chooses. Its errors differ more than a sample's."""

    name = "draft-2"

    def forward(self, loop: Loop, tree: Tree) -> str:  # type: ignore[override]
        return super().forward(tree.inputs, tree.rounds.count(self.name) - 1)


class ThirdDrafter(SecondDrafter):
    name = "draft-3"


REPAIRS: Registry[Any] = Registry(
    "redraft.repairs",
    {
        "rewrite": rewrite,
        "hint": hint,
        "resample": resample,
        "edits": Edits,
        "improve": improve,
        "draft-2": SecondDrafter,
        "draft-3": ThirdDrafter,
        ESCALATE: Escalate,
    },
)


def named(given: Repair | str | Sequence[Repair | str]) -> tuple[str, dict[str, Repair]]:
    """Return the `repair` setting for the argument of that name, and the user's own repairs by their names."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    names = [part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__) for part in parts]
    return ",".join(names), {name: part for name, part in zip(names, parts, strict=True) if callable(part)}


def build(names: Iterable[str], known: Mapping[str, Repair], spec: TaskSpec, models: Models) -> dict[str, Repair]:
    """Return the first draft's function and each named repair. Those in `known` are kept as they are."""
    built: dict[str, Repair] = {"draft": first_draft}
    for name in names:
        if name not in REPAIRS and (name not in known or name == "draft"):
            raise InputError(unknown_name("repair", name, REPAIRS))
        repair: Any = known.get(name) or REPAIRS[name]
        built[name] = repair(spec, models) if isinstance(repair, type) else repair
    return built
