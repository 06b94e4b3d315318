"""What every method has in common. A method says what steps to `build`, how to `grow` attempts, and which to `pick`."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import dspy
import greenback

from redraft.core.errors import BadReplyError, BudgetSpentError, InputError, unknown_name
from redraft.core.trajectory import StopReason, Trajectory
from redraft.core.value import Row
from redraft.models.connect import Model, connect
from redraft.models.judge import judging
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.programs.saving import SavedSettings
from redraft.programs.settings import Costs, Settings
from redraft.programs.steps.own_drafter import OwnDrafter, require_outputs
from redraft.programs.steps.select import finalists
from redraft.programs.steps.step import Models, Role, Step
from redraft.programs.steps.writers import Drafter
from redraft.programs.streaming import streaming
from redraft.programs.tree import Tree, Watch
from redraft.tasks.schema import Feedback
from redraft.tasks.spec import TaskSpec
from redraft.tasks.task import Scoring, Task

Source: TypeAlias = Task | TaskSpec | type[dspy.Signature] | dspy.Module | str


class Program(dspy.Module):
    """A method, built for a task. `settings` are the fields of its `settings_type`.

    It keeps the task without its rows, and so can reach no label. `checks` and `rubric` are for a task that is given
    as a signature or a module. `drafter` may be any module that takes the task's inputs as keywords.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    # Where the task has checks, the feedback that this method uses unless told otherwise. `None` is the task's.
    usual_feedback: ClassVar[Feedback | None] = None
    # Whether it makes one chain of attempts, and whether its critic is asked what Self-Refine's is.
    is_chain: ClassVar[bool] = False
    has_plain_critic: ClassVar[bool] = True
    critic: Any = None
    refiner: Any = None

    def __init__(
        self,
        task: Source,
        model: Models = None,
        *,
        checks: Sequence[Scoring] = (),
        rubric: Mapping[str, str] | None = None,
        drafter: Any = None,
        critic: Any = None,
        refiner: Any = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if strange := [name for name in settings if name not in self.settings_type.model_fields]:
            raise InputError(f"{self.name}: {unknown_name('setting', strange[0], self.settings_type.model_fields)}")
        if not isinstance(task, Task | TaskSpec):
            task = Task.from_signature(task, checks=checks, rubric=rubric)
        elif checks or rubric:
            raise InputError("a Task has its own checks and rubric: give them to it.")
        # First, so that DSPy loads the settings before the prompts that depend on them.
        self.saved_settings = SavedSettings(self)
        self.settings = self.settings_type.checked(**{**self._defaults(task), **settings})
        self.task = task.without_rows() if isinstance(task, Task) else None
        self.spec = task.spec(with_checks=self.settings.feedback == "checks") if isinstance(task, Task) else task
        # A model that the task names for a step comes before the one that is given for all.
        named = {step: prompt.model or model for step, prompt in self.spec.prompts.items()}
        shared = functools.cache(connect)  # So that all steps know what one has learned of the provider.
        self.step_models: Any = {
            s: m and shared(m) for s, m in (model if isinstance(model, Mapping) else named).items()
        }
        self.drafter = drafter or (self.task and self.task.module) or Drafter(self.spec, self.step_models)
        if not isinstance(self.drafter, Role):
            self.drafter = OwnDrafter(self.spec, self.drafter, self.step_models)
        self.build(self.step_models)
        for name, part in {"critic": critic, "refiner": refiner}.items():
            if part is not None and getattr(self, name) is None:
                raise InputError(f"{self.name} has no {name}.")
            setattr(self, name, getattr(self, name) if part is None else part)
        self._tell_steps()

    def build(self, models: Models) -> None:
        """Make the steps that the method needs beside its drafter."""

    def grow(self, tree: Tree) -> StopReason:
        raise NotImplementedError

    def pick(self, tree: Tree) -> int:
        """The best rated of those that check best; of equals, the first."""
        return max(finalists(tree.attempts, tree.standing), key=lambda index: tree[index].rating or 0.0)

    def draft(self, tree: Tree, sample: int = 0, **options: Any) -> str:
        if tree.given is not None and sample == 0:
            return tree.given
        text: str = self.drafter(tree.inputs, sample, **options)
        if self.refiner is not None and self.settings.rounds:
            require_outputs(self.spec, text)
        return text

    def calibrated(self, inputs: Sequence[Row]) -> Self:
        """A copy with whatever settings are measured on train inputs."""
        return self

    def __call__(self, /, *args: Any, **inputs: Any) -> Trajectory:
        if args:
            raise InputError(f"give the inputs by name: {', '.join(f'{name}=...' for name in self.spec.inputs)}")
        trajectory: Trajectory = super().__call__(**inputs)
        return trajectory

    def forward(self, /, **inputs: Any) -> Trajectory:
        return self.run(inputs)

    async def aforward(self, /, **inputs: Any) -> Trajectory:
        # Inside the portal, each model call is awaited: one plain `grow` serves both kinds of caller.
        return await greenback.with_portal_run_sync(self.run, inputs)

    def run(self, inputs: Mapping[str, Any], *, draft: str | None = None, watch: Watch | None = None) -> Trajectory:
        """Like a call, but may start from your own `draft`, and tell `watch` of each attempt and critique."""
        if extra := [name for name in inputs if name not in self.spec.inputs]:
            raise InputError(unknown_name("input", extra[0], self.spec.inputs))
        tree = Tree(self.spec, self.spec.inputs_of(inputs), draft, streaming(watch))
        with metering() as meter, judging(lambda: self.lm):
            stop_reason = self._grow_until_stopped(tree)
            pick = self.pick(tree)
        return Trajectory(
            attempts=tuple(tree.attempts),
            pick=pick,
            stop_reason=stop_reason,
            bad_replies=tuple(tree.bad_replies),
            usage=meter.usage,
            value=self.spec.parse(tree[pick].text)[0],
            outputs=tree.other_fields[pick] | self.spec.fields(tree[pick].text),
        )

    @property
    def rounds(self) -> int:
        return self.settings.rounds

    @property
    def most_calls(self) -> int:
        """The most model calls that one input can take."""
        check = sum(check.model_calls for check in self.spec.checks)
        costs = Costs(int(self.drafter.calls), check, getattr(self.critic, "calls", 1), self.spec)
        return self.settings.most_calls(costs) if self.settings.rounds else costs.attempt

    def within(self, calls: int) -> Self | None:
        """The largest copy that never takes more than `calls`, if there is one that does more than draft."""
        if self.most_calls <= calls:
            return self
        cheaper = self.settings.cheaper()
        return self.with_settings(**vars(cheaper)).within(calls) if cheaper else None

    def with_settings(self, **changes: Any) -> Self:
        """A copy under other settings."""
        program: Self = self.deepcopy()
        program.configure(self.settings.but(**changes))
        return program

    def default_to(self, model: Model) -> None:
        """Give this model to each step that has none of its own."""
        self.step_models = {step: own or connect(model) for step, own in self.step_models.items()}
        for role in _roles(self):
            role.model = role.model or connect(model)

    def configure(self, settings: Settings) -> None:
        """Change this program. A step that must be built again keeps its prompt if it can."""
        changed = {name for name, value in vars(settings).items() if value != getattr(self.settings, name)}
        self.settings = settings
        if "feedback" in changed:
            if not self.task and settings.feedback == "checks":
                raise InputError('feedback "checks" needs a program that was built from a task with checks.')
            checks = self.task.spec(with_checks=True).checks if self.task and settings.feedback == "checks" else ()
            self.spec = dataclasses.replace(self.spec, checks=checks)
        for role in _roles(self):
            role.spec = self.spec
        if changed & {"feedback", *settings.shaping}:
            self._build_again(outdated={settings.shaping.get(name) for name in changed})
        self._tell_steps()

    @property
    def steps(self) -> dict[str, Any]:
        """Every step by its name. Any of the three main ones may be a module of the user's own."""
        main = {"draft": self.drafter, "critique": self.critic, "refine": self.refiner}
        return {name: step for name, step in main.items() if step is not None} | {r.name: r for r in _roles(self)}

    @property
    def prompts(self) -> dict[str, Step]:
        return {name: step for name, step in self.steps.items() if isinstance(step, Step)}

    @property
    def own_parts(self) -> list[str]:
        """The names of the user's own parts, which a variant can't hold."""
        return [name for name, step in self.steps.items() if not isinstance(step, Role)]

    @property
    def lm(self) -> MeteredLM:
        return connect(self.drafter.lm)

    @property
    def models(self) -> list[MeteredLM]:
        return [step.lm for step in self.steps.values() if isinstance(step, Role)]

    def _build_again(self, outdated: set[str | None]) -> None:
        critic, refiner, before = self.critic, self.refiner, self.prompts
        self.build(self.step_models)
        for name, step in self.prompts.items():
            if name in before and name not in outdated:
                step.predict, step.model = before[name].predict, before[name].model
                step.nearest, step.adapter = before[name].nearest, before[name].adapter
        self.critic = self.critic if type(self.critic) is type(critic) else critic
        self.refiner = self.refiner if type(self.refiner) is type(refiner) else refiner

    def _tell_steps(self) -> None:
        """Token probabilities are asked for only where a setting uses them."""
        for name, step in self.prompts.items():
            step.rates_itself = name in self.settings.rated_steps()

    def _defaults(self, task: Task | TaskSpec) -> dict[str, Any]:
        if isinstance(task, TaskSpec):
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


def _roles(module: dspy.Module) -> Iterator[Role]:
    for value in vars(module).values():
        for part in value.values() if isinstance(value, dict) else [value]:
            if isinstance(part, Role):
                yield part
                yield from _roles(part)
