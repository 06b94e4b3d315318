"""Which model each step gets."""

from dataclasses import dataclass, field

import dspy

from redraft.core.errors import InputError
from redraft.models.connect import Model, connect, names_provider
from redraft.models.metered import MeteredLM
from redraft.tasks.schema import STEPS, StepName
from redraft.tasks.task import Task
from redraft.variants.variant import Variant


@dataclass(frozen=True)
class ModelOptions:
    """The command line's model flags. `model` serves every step for which the task names none."""

    model: Model | None = None
    api_base: str | None = None
    cache: bool = True
    price: tuple[float, float] | None = None
    _by_name: dict[tuple[str, bool], MeteredLM] = field(default_factory=dict, init=False, repr=False, compare=False)

    @staticmethod
    def of(model: "Model | ModelOptions | None") -> "ModelOptions":
        return model if isinstance(model, ModelOptions) else ModelOptions(model)

    def models(self, task: Task, variant: Variant | None = None) -> dict[str, Model]:
        return {step: self._model(step, task, variant) for step in STEPS}

    def other(self, model: Model) -> MeteredLM:
        """A step's own model or a teacher. It is on the `api_base` server unless it names a provider."""
        return self._connect(model, served=isinstance(model, str) and not names_provider(model))

    def _model(self, step: StepName, task: Task, variant: Variant | None) -> MeteredLM:
        own = getattr(task.definition, step).model
        if variant is None or (self.model and not own) or (own and step not in variant.steps):
            return self.other(own) if own else self._connect(self.model, served=True)
        state, configured = variant.steps.get(step, variant.steps["draft"]), dspy.settings.lm
        if configured and not self.api_base and getattr(configured, "name", configured.model) == state.model:
            return self._connect(configured, served=False)  # It has the key and the address.
        if state.served and not self.api_base:
            raise InputError(f"{state.model} was on a server, whose address a variant never holds. Pass --api-base.")
        return self._connect(state.model, served=state.served)

    def _connect(self, model: Model | None, *, served: bool) -> MeteredLM:
        """Steps that name one model share it, and so share what it has refused and how long it has asked to wait."""
        if isinstance(model, str) and (model, served) in self._by_name:
            return self._by_name[model, served]
        lm = connect(model, api_base=self.api_base if served else None, cache=self.cache, price=self.price)
        return self._by_name.setdefault((model, served), lm) if isinstance(model, str) else lm
