"""Moving prompts between programs.

Any method's critic is tuned in one round of plain Self-Refine, where a critique's effect can be measured.
"""

from collections.abc import Collection, Sequence
from typing import TypeVar

from redraft.optimizers.record import Example
from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine
from redraft.programs.steps.repairs import REPAIRS

Method = TypeVar("Method", bound=Program)
# How a loop gets and uses feedback. They hold in the measuring loop as they do in the method.
FEEDBACK_SETTINGS = (
    *("repair", "apply_edits", "history_tokens"),
    *("ask_critic", "review_passing", "known_values", "stop_confidence", "stop_approval"),
)


def loop_of(program: Program) -> SelfRefine:
    own = program.deepcopy()
    settings = {name: value for name, value in vars(own.settings).items() if name in FEEDBACK_SETTINGS}
    if repairs := getattr(own, "repairs", None):
        settings["repair"] = [name if name in REPAIRS else repairs[name] for name in settings["repair"]]
    return SelfRefine(
        own.spec, own.step_models, drafter=own.drafter, critic=own.critic, refiner=own.refiner, rounds=1, **settings
    )


def with_loop(program: Method, loop: Program) -> Method:
    """The method with its measuring loop's prompts and use of feedback."""
    shared = {name: getattr(loop.settings, name) for name in FEEDBACK_SETTINGS if hasattr(program.settings, name)}
    return with_prompts(program.with_settings(**shared), loop)


def with_prompts(program: Method, tuned: Program, names: Collection[str] | None = None) -> Method:
    """A copy with another program's prompts for the steps of these names, or for all that the two share."""
    changed, theirs = program.with_settings(), tuned.deepcopy().steps
    for path, step in changed.steps.items():
        other = theirs.get(path)
        if (
            other
            and type(other) is type(step)
            and getattr(step, "predict", None)
            and (names is None or step.name in names)
        ):
            step.predict.signature, step.predict.demos = other.predict.signature, other.predict.demos
            step.nearest = getattr(other, "nearest", 0)
    return changed


def with_prompt(
    program: Method, step: str, examples: Sequence[Example] | None, instructions: str = "", nearest: int = 0
) -> Method:
    """A copy with one step's examples, or its instructions, or both, replaced."""
    changed = program.with_settings()
    predict = changed.steps[step].predict
    if examples is not None:
        predict.demos, changed.steps[step].nearest = [example.as_demo() for example in examples], nearest
    if instructions:
        predict.signature = predict.signature.with_instructions(instructions)
    return changed
