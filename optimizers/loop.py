"""Moving prompts between programs.

Any method's critic is tuned in one round of plain Self-Refine, where a critique's effect can be measured.
"""

from collections.abc import Collection

from redraft.optimizers.candidates import Method, tell_rules
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable
from redraft.programs.self_refine import SelfRefine
from redraft.programs.steps.repairs import REPAIRS
from redraft.signatures.rules import rules_in

# How a loop gets and uses feedback. These settings hold in the one-round loop as they do in the method.
FEEDBACK_SETTINGS = (
    *("repair", "apply_edits", "history_tokens"),
    *("ask_critic", "review_passing", "known_values", "stop_confidence", "stop_approval"),
)


def loop_of(program: Program) -> SelfRefine:
    """Return one round of Self-Refine with a copy of the program's steps."""
    own = program.deepcopy()
    settings = {name: value for name, value in vars(own.settings).items() if name in FEEDBACK_SETTINGS}
    if repairs := getattr(own, "repairs", None):
        settings["repair"] = [name if name in REPAIRS else repairs[name] for name in settings["repair"]]
    return SelfRefine(
        own.spec, own.step_models, drafter=own.drafter, critic=own.critic, refiner=own.refiner, rounds=1, **settings
    )


def with_prompts(program: Method, tuned: Runnable, names: Collection[str] | None = None) -> Method:
    """Return a copy with another program's prompts for the steps of these names, or for all that the two share.

    All of its steps are told the other program's rules, so that a baseline knows as much as the tuned program does.
    """
    changed, theirs = program.with_settings(), tuned.deepcopy().steps
    for path, step in changed.steps.items():
        other = theirs.get(path)
        is_alike = other and type(other) is type(step) and getattr(step, "predict", None)
        if is_alike and (names is None or step.name in names):
            step.predict.signature, step.predict.demos = other.predict.signature, other.predict.demos
            step.nearest = getattr(other, "nearest", 0)
    predict = getattr(changed.drafter, "predict", None)
    return tell_rules(changed, rules_in(predict.signature.instructions) if predict else ())
