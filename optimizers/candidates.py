"""A candidate is plain data: the prompts and the settings that it changes in the program that is being tuned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from redraft.core.value import Row
from redraft.optimizers.choose import SOME_EVIDENCE
from redraft.optimizers.report import Example
from redraft.programs.runnable import Runnable
from redraft.programs.steps.step import Role
from redraft.signatures.rules import with_rules

Method = TypeVar("Method", bound=Runnable)
STUDENT = "student"


class Prompt(NamedTuple):
    """A step's new examples, instructions, or both. With `nearest`, a request shows only that many examples."""

    examples: Sequence[Example] | None = None
    instructions: str = ""
    nearest: int = 0


@dataclass(frozen=True, eq=False)
class Candidate:
    """One program that a search may return.

    Attributes:
        prompts: The new prompt of each step, by the step's name.
        rules: The learned rules, which every step is told. With none, the steps keep those that they have.
        evidence: How many standard errors it must be ahead of a default by, to be chosen.
        base: The program that it changes, by its name in `Trials.programs`. That is usually the user's.
    """

    name: str
    settings: Row = field(default_factory=dict)
    prompts: Mapping[str, Prompt] = field(default_factory=dict)
    evidence: float = SOME_EVIDENCE
    base: str = STUDENT
    rules: tuple[str, ...] = ()

    def but(self, name: str, *, prompts: Mapping[str, Prompt] | None = None, **settings: Any) -> Self:
        """Return another candidate, with these prompts and settings on top of this one's."""
        prompts = {**self.prompts, **(prompts or {})}
        return replace(self, name=name, settings=self.settings | settings, prompts=prompts, evidence=SOME_EVIDENCE)

    def build(self, base: Method) -> Method:
        """Return a copy of `base` with this candidate's settings, and its prompts for the steps that `base` has."""
        program = base.with_settings(**self.settings)
        for name, step in program.steps.items():
            examples, instructions, nearest = self.prompts.get(name, Prompt())
            if examples is not None:
                step.predict.demos, step.nearest = [example.as_demo() for example in examples], nearest
            if instructions:
                step.predict.signature = step.predict.signature.with_instructions(instructions)
        return tell_rules(program, self.rules)


def tell_rules(program: Method, rules: Sequence[str]) -> Method:
    """Put the rules into the instructions of each of the program's steps that has one prompt, and return it."""
    for step in program.steps.values() if rules else ():
        if isinstance(step, Role) and (predict := getattr(step, "predict", None)):
            predict.signature = predict.signature.with_instructions(with_rules(predict.signature.instructions, rules))
    return program
