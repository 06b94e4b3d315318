"""What every method has in common. A method says how to `grow` a tree of attempts, and which to `pick`."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import dspy
from dspy.predict.parameter import Parameter

from redraft.core.errors import BadReplyError, BudgetSpentError, InputError, unknown_name
from redraft.core.trajectory import StopReason, Trajectory
from redraft.core.value import Row
from redraft.models.connect import connect
from redraft.models.judge import judging
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.programs import rules
from redraft.programs.own_drafter import OwnDrafter
from redraft.programs.settings import Settings
from redraft.programs.steps import Drafter, Models, Role, Step
from redraft.programs.tree import Tree, Watch
from redraft.tasks.assignment import Assignment
from redraft.tasks.schema import Feedback
from redraft.tasks.task import Task


class Program(dspy.Module):
    """It holds the task's assignment, and so no label. `settings` are the fields of its `settings_type`.

    `drafter` may be any module that takes the task's inputs as keywords.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    # Where the task has checks, the feedback that this method uses unless told otherwise. `None` is the task's.
    usual_feedback: ClassVar[Feedback | None] = None
    # Whether it makes one chain of attempts, and whether its critic is asked what Self-Refine's is.
    is_chain: ClassVar[bool] = False
    has_plain_critic: ClassVar[bool] = True
    # Settings that decide what a step is asked, with that step: a change of one outdates its stored prompt.
    shaping: ClassVar[dict[str, str]] = {}
    critic: Any = None
    refiner: Any = None

    def __init__(self, task: Task | Assignment, model: Models = None, *, drafter: Any = None, **settings: Any) -> None:
        super().__init__()
        if strange := [name for name in settings if name not in self.settings_type.model_fields]:
            raise InputError(f"{self.name}: {unknown_name('setting', strange[0], self.settings_type.model_fields)}")
        self.settings = self.settings_type.checked(**{**self._defaults(task), **settings})
        if isinstance(task, Task):
            drafter, task = drafter or task.module, task.assignment(with_checks=self.settings.feedback == "checks")
        self.assignment = task
        self.drafter = Drafter(task, self.by_step(model)) if drafter is None else drafter
        if not isinstance(self.drafter, Role):
            self.drafter = OwnDrafter(task, drafter, self.by_step(model))
        self.saved_settings = _SavedSettings(self)

    def __call__(self, /, **inputs: Any) -> Trajectory:
        trajectory: Trajectory = super().__call__(**inputs)
        return trajectory

    def forward(self, /, **inputs: Any) -> Trajectory:
        return self.run(inputs)

    async def aforward(self, /, **inputs: Any) -> Trajectory:
        return await asyncio.to_thread(self.run, inputs)

    def run(self, inputs: Mapping[str, Any], *, draft: str | None = None, watch: Watch | None = None) -> Trajectory:
        """Like a call, but may start from your own `draft`, and tell `watch` of each attempt and critique."""
        if extra := [name for name in inputs if name not in self.assignment.inputs]:
            raise InputError(unknown_name("input", extra[0], self.assignment.inputs))
        tree = Tree(self.assignment, self.assignment.inputs_of(inputs), draft, watch)
        with metering() as meter, judging(lambda: self.lm):
            stop_reason = self._grow_until_stopped(tree)
            pick = self.pick(tree)
        return Trajectory(
            attempts=tuple(tree.attempts),
            pick=pick,
            stop_reason=stop_reason,
            bad_replies=tuple(tree.bad_replies),
            usage=meter.usage,
            value=self.assignment.parse(tree[pick].text)[0],
        )

    def grow(self, tree: Tree) -> StopReason:
        raise NotImplementedError

    def pick(self, tree: Tree) -> int:
        """The best rated of those that check best; of equals, the first."""
        return max(rules.finalists(tree.attempts, tree.standing), key=lambda index: tree[index].rating or 0.0)

    @property
    def most_calls(self) -> int:
        """The most model calls that one input can take."""
        return self._calls_to_write if self.settings.rounds == 0 else self.calls_to_grow()

    def calls_to_grow(self) -> int:
        raise NotImplementedError

    def policies(self) -> list[dict[str, Any]]:
        """Changes of settings worth trying at each depth. The first makes every call that the others do."""
        return [{}]

    def detours(self) -> list[dict[str, Any]]:
        """Changes of settings that make other calls after the first round, so that trying one is not free."""
        return []

    def calibrated(self, inputs: Sequence[Row]) -> Self:
        """A copy with whatever settings are measured on train inputs."""
        return self

    def within(self, calls: int) -> Self | None:
        """The largest copy that never takes more than `calls`, if there is one that does more than draft."""
        program = self
        while program.most_calls > calls:
            if program.settings.rounds > 1:
                program = program.with_settings(rounds=program.settings.rounds - 1)
            elif (samples := getattr(program.settings, "samples", 0)) > 2:
                program = program.with_settings(samples=samples - 1)
            elif (agents := getattr(program.settings, "agents", 0)) > max(2, len(getattr(self.settings, "models", ()))):
                program = program.with_settings(agents=agents - 1)
            else:
                return None
        return program

    def with_settings(self, **changes: Any) -> Self:
        """A copy under another policy."""
        program: Self = self.deepcopy()
        program.settings = self.settings.but(**changes)
        return program

    @property
    def steps(self) -> dict[str, Any]:
        """Every step by its name. Any of the three main ones may be a module of the user's own."""
        main = {"draft": self.drafter, "critique": self.critic, "refine": self.refiner}
        return {name: step for name, step in main.items() if step is not None} | {r.name: r for r in _roles(self)}

    @property
    def prompts(self) -> dict[str, Step]:
        return {name: step for name, step in self.steps.items() if isinstance(step, Step)}

    @property
    def lm(self) -> MeteredLM:
        return connect(self.drafter.lm)

    @property
    def models(self) -> list[MeteredLM]:
        return [step.lm for step in self.steps.values() if isinstance(step, Role)]

    def by_step(self, model: Models) -> Models:
        """A model that the task names for a step comes before the one that is given for all."""
        if isinstance(model, Mapping):
            return model
        return {step: prompt.model or model for step, prompt in self.assignment.prompts.items()}

    def draft(self, tree: Tree, sample: int = 0, **options: Any) -> str:
        return tree.given if tree.given is not None and sample == 0 else self.drafter(tree.inputs, sample, **options)

    @property
    def _calls_to_check(self) -> int:
        return sum(check.model_calls for check in self.assignment.checks)

    @property
    def _calls_to_write(self) -> int:
        return int(self.drafter.calls) + self._calls_to_check

    def _defaults(self, task: Task | Assignment) -> dict[str, Any]:
        if isinstance(task, Assignment):
            return {"feedback": "checks" if task.checks else "self"}
        defaults = {"feedback": (task.definition.checks and self.usual_feedback) or task.feedback}
        return defaults | ({"pick": task.definition.pick} if "pick" in self.settings_type.model_fields else {})

    def _grow_until_stopped(self, tree: Tree) -> StopReason:
        """Once there is one attempt, neither a bad reply nor a cap loses it."""
        stop: StopReason = "round_limit"
        try:
            if self.settings.rounds or self.is_chain:
                stop = self.grow(tree)
            else:
                tree.add(self.draft(tree))
        except BadReplyError as error:
            stop = "bad_reply"
            tree.bad_replies.append(str(error))
        except BudgetSpentError:
            stop = "budget"
            if not tree.attempts:
                raise
        if not tree.attempts:
            raise BadReplyError(tree.bad_replies[0])
        return stop


class _SavedSettings(Parameter):
    """DSPy saves a module's parameters and nothing else, and a tuned depth belongs with the tuned prompts."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return self.program.settings.model_dump(mode="json")

    def load_state(self, state: dict[str, Any], **_: Any) -> None:
        if state["feedback"] != self.program.settings.feedback:
            raise InputError(f"this state was saved with feedback={state['feedback']!r}. Build the program with that.")
        self.program.settings = self.program.settings.but(**state)

    def reset(self) -> None:
        """DSPy's optimizers reset what they are about to tune, which is never this."""


def _roles(module: dspy.Module) -> Iterator[Role]:
    for part in vars(module).values():
        if isinstance(part, Role):
            yield part
            yield from _roles(part)
