"""Any method's critic is tuned in one round of plain Self-Refine, where a critique's effect can be measured."""

from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine


def loop_of(program: Program) -> SelfRefine:
    if type(program) is SelfRefine:
        return program.with_settings(rounds=1, pick="last")
    own = program.deepcopy()
    return SelfRefine(own.assignment, drafter=own.drafter, critic=own.critic, refiner=own.refiner, rounds=1)


def with_loop(program: Program, loop: Program) -> Program:
    """The method with its tuned loop's steps, at the one round that they were tried at."""
    if type(program) is SelfRefine:
        return loop
    changed, own = program.with_settings(rounds=1), loop.deepcopy()
    changed.drafter, changed.critic, changed.refiner = own.drafter, own.critic, own.refiner
    return changed


def with_prompts(program: Program, tuned: Program) -> Program:
    """The method with the prompts of another, for the steps that are asked the same in both."""
    changed = program.with_settings()
    for name, step in changed.prompts.items():
        if name in tuned.prompts and (name != "critique" or program.has_plain_critic):
            step.predict.signature = step.predict.signature.with_instructions(
                tuned.prompts[name].predict.signature.instructions
            )
            step.predict.demos = list(tuned.prompts[name].predict.demos)
    return changed
