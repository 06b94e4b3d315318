"""What a job needs in order to run and score something. A `Program` and a `Pipeline` both provide it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, Self, TypeAlias

import dspy
import greenback

from redraft.core.errors import InputError, unknown_name
from redraft.core.trajectory import StopReason, Trajectory
from redraft.models import context
from redraft.models.connect import Model, as_metered
from redraft.models.dspy_internals import is_matching_listeners
from redraft.models.judge import judging
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.programs.reviewers.free import Reviewer
from redraft.programs.settings import Settings
from redraft.programs.steps.own_drafter import OwnDrafter
from redraft.programs.steps.step import Models, Role, Step
from redraft.programs.steps.writers import Drafter
from redraft.programs.streaming import predictors_to_listen_to, streamed_result, streaming
from redraft.programs.tree import Tree, Watch
from redraft.tasks.parts import HasSpec, Scoring, spec_of
from redraft.tasks.schema import Feedback
from redraft.tasks.spec import TaskSpec

Source: TypeAlias = HasSpec | TaskSpec | type[dspy.Signature] | dspy.Module | str


class Runnable(dspy.Module):
    """A module that takes a task's inputs and returns a `Trajectory`. `settings` are the fields of `settings_type`.

    It keeps only the task's `TaskSpec`, so it can't reach a label. `checks` and `rubric` are for a task that is given
    as a signature or a module. `drafter` may be any module that takes the task's inputs as keywords.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    # The feedback that is used by default when the task has checks. `None` means the task's own setting.
    usual_feedback: ClassVar[Feedback | None] = None
    # Whether its attempts form one chain, and whether its critic has the same prompt as Self-Refine's.
    is_chain: ClassVar[bool] = False
    has_plain_critic: ClassVar[bool] = True
    critic: Any = None
    refiner: Any = None
    # The reviewers that its settings add to the task's.
    reviewers: Sequence[Reviewer] = ()

    def __init__(
        self,
        task: Source,
        model: Models = None,
        *,
        checks: Sequence[Scoring] = (),
        reviewers: Sequence[Scoring] = (),
        rubric: Mapping[str, str] | None = None,
        drafter: Any = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if strange := [name for name in settings if name not in self.settings_type.model_fields]:
            raise InputError(f"{self.name}: {unknown_name('setting', strange[0], self.settings_type.model_fields)}")
        spec = spec_of(task, checks=checks, reviewers=reviewers, rubric=rubric)
        defaults: dict[str, Any] = {"feedback": "checks" if spec.checks else "self"}
        if not isinstance(task, TaskSpec):
            defaults, drafter = self._defaults(spec), drafter or spec.origin.module
        self.settings = self.settings_type.checked(**defaults | settings)
        self.spec = spec.with_feedback(self.settings.feedback)
        self.signature = spec.signature
        # A model that the task names for a step comes before the one that is given for all.
        named = {step: prompt.model or model for step, prompt in self.spec.prompts.items()}
        shared = functools.cache(as_metered)  # So that all steps know what one has learned of the provider.
        self.step_models: Any = {
            s: m and shared(m) for s, m in (model if isinstance(model, Mapping) else named).items()
        }
        self.drafter = drafter or Drafter(self.spec, self.step_models)
        if not isinstance(self.drafter, Role):
            self.drafter = OwnDrafter(self.spec, self.drafter, self.step_models)

    def make_attempts(self, tree: Tree) -> StopReason:
        """Add at least one attempt to the tree, and return why no more were made."""
        raise NotImplementedError

    def pick(self, tree: Tree) -> int:
        """Return the index of the attempt that is the result."""
        raise NotImplementedError

    def configure(self, settings: Settings) -> None:
        """Change the settings in place."""
        raise NotImplementedError

    @property
    def steps(self) -> dict[str, Any]:
        """Every step, by its name."""
        raise NotImplementedError

    @property
    def most_calls(self) -> int:
        """The most model calls that one input can take."""
        raise NotImplementedError

    @property
    def rounds(self) -> int:
        return self.settings.rounds

    @property
    def refiners(self) -> dict[str, Any]:
        """The programs inside a pipeline, by their paths in its module. A program has none."""
        return {}

    @property
    def required_checks(self) -> list[str]:
        """The names of the checks that must hold, with those of a pipeline's refiners."""
        parts = (self, *self.refiners.values())
        return [check.source for part in parts for check in part.spec.running_checks if check.required]

    def standalone(self) -> dspy.Module:
        """Return the module that a user calls."""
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
        tree = Tree(self.spec, self.spec.inputs_of(inputs), self.reviewers, streaming(watch), given=draft)
        # A refiner inside this one's drafter only makes drafts, so it does not report to the pipeline.
        failed = context.current().failed_required
        alone = nullcontext() if failed is None else context.using(failed_required=None)
        with metering() as meter, judging(lambda: self.lm), alone:
            stop_reason = self.make_attempts(tree)
            pick = self.pick(tree)
        if failed is not None:
            failed += [finding for finding in tree[pick].findings if finding.required and not finding.passed]
        trajectory = Trajectory(
            attempts=tuple(tree.attempts),
            pick=pick,
            stop_reason=stop_reason,
            bad_replies=tuple(tree.bad_replies),
            usage=meter.usage,
            value=self.spec.parse(tree[pick].text)[0],
            outputs=tree.other_fields[pick] | self.spec.fields(tree[pick].text),
        )
        return streamed_result(self, trajectory)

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
        self.step_models = {step: own or as_metered(model) for step, own in self.step_models.items()}
        for role in roles_in(self):
            role.model = role.model or as_metered(model)

    @property
    def prompts(self) -> dict[str, Step]:
        return {name: step for name, step in self.steps.items() if isinstance(step, Step)}

    @property
    def own_parts(self) -> list[str]:
        """The names of the user's own parts, which a variant can't hold."""
        return [name for name, step in self.steps.items() if not isinstance(step, Role)]

    @property
    def lm(self) -> MeteredLM:
        return as_metered(self.drafter.lm)

    @property
    def models(self) -> list[MeteredLM]:
        return list(self.models_by_step.values())

    @property
    def models_by_step(self) -> dict[str, MeteredLM]:
        """The model of each step, and of each predictor of the user's that has one of its own."""
        models: dict[str, MeteredLM] = {}
        for name, step in self.steps.items():
            own = step.own_predictors if isinstance(step, OwnDrafter) and not step.predict else {}
            models |= {name: step.lm} if isinstance(step, Role) else {}
            models |= {f"{name}:{path}": as_metered(predictor.lm) for path, predictor in own.items() if predictor.lm}
        return models

    def named_parameters(self) -> list[tuple[str, Any]]:
        named: list[tuple[str, Any]] = super().named_parameters()
        return predictors_to_listen_to(self, self.drafter) if is_matching_listeners() and not self.refiners else named

    def _defaults(self, spec: TaskSpec) -> dict[str, Any]:
        """Return the settings that the task's definition asks for."""
        task = spec.origin.definition
        feedback = (self.usual_feedback or task.feedback or "checks") if task.checks else task.feedback
        defaults = {"feedback": feedback or "self"}
        return defaults | ({"pick": task.pick} if "pick" in self.settings_type.model_fields else {})


def roles_in(module: dspy.Module) -> Iterator[Role]:
    for value in vars(module).values():
        for part in value.values() if isinstance(value, dict) else [value]:
            if isinstance(part, Role):
                yield part
                yield from roles_in(part)
