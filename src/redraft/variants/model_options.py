"""Choosing and connecting the model of each step, from the model flags, the task and the variant."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import dspy

from redraft.core.errors import InputError
from redraft.core.usage import Price
from redraft.models.connect import Model, as_metered, names_provider
from redraft.models.metered import MeteredLM
from redraft.tasks.schema import STEPS, StepName
from redraft.tasks.task import Task
from redraft.variants.variant import Variant


@dataclass(frozen=True)
class ModelOptions:
    """The command line's model flags.

    `model` serves every step for which the task names none. `price` is its price, and `prices` are by model name.
    """

    model: Model | None = None
    api_base: str | None = None
    cache: bool = True
    price: Price | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    _by_name: dict[tuple[str, bool], MeteredLM] = field(default_factory=dict, init=False, repr=False, compare=False)

    @staticmethod
    def of(model: "Model | ModelOptions | None") -> "ModelOptions":
        return model if isinstance(model, ModelOptions) else ModelOptions(model)

    def models(self, task: Task, variant: Variant | None = None) -> dict[str, Model]:
        return {step: self._model(step, task, variant) for step in STEPS}

    def main(self, variant: Variant | None = None) -> MeteredLM:
        """Connect `model`, or the default model if there is none."""
        return self._connect(self.model, variant, served=True)

    def other(self, model: Model, variant: Variant | None = None) -> MeteredLM:
        """Connect a step's own model or a teacher. It is on the `api_base` server unless it names a provider."""
        return self._connect(model, variant, served=isinstance(model, str) and not names_provider(model))

    def _model(self, step: StepName, task: Task, variant: Variant | None) -> MeteredLM:
        own = getattr(task.definition, step).model
        if variant is None or (self.model and not own) or (own and step not in variant.steps):
            return self.other(own, variant) if own else self.main(variant)
        state, configured = variant.steps.get(step, variant.steps["draft"]), dspy.settings.lm
        if configured and not self.api_base and _name_of(configured) == state.model:
            return self._connect(configured, variant, served=False)  # It has the key and the address.
        if state.served and not self.api_base:
            raise InputError(f"{state.model} was on a server, whose address a variant never holds. Pass --api-base.")
        return self._connect(state.model, variant, served=state.served)

    def _connect(self, model: Model | None, variant: Variant | None, *, served: bool) -> MeteredLM:
        """Steps that name the same model share it, and so share the settings it has refused and its rate limit."""
        if isinstance(model, str) and (model, served) in self._by_name:
            return self._by_name[model, served]
        api_base = self.api_base if served else None
        lm = as_metered(model, api_base=api_base, cache=self.cache, price=self._all_prices(variant))
        return self._by_name.setdefault((model, served), lm) if isinstance(model, str) else lm

    def _all_prices(self, variant: Variant | None) -> dict[str, Price]:
        """The prices by model name. Those that were given take precedence over the variant's."""
        prices = {**(variant.prices if variant else {}), **getattr(self.model, "prices", {})}
        if self.price:
            stored = {state.model for state in variant.steps.values()} if variant else set()
            names = {_name_of(self.model)} if self.model else stored
            if len(names) != 1:
                raise InputError("--price IN,OUT is the price of --model. For another model, pass --price NAME=IN,OUT.")
            prices[names.pop()] = self.price
        return prices | dict(self.prices)


def _name_of(model: Model) -> str:
    return model if isinstance(model, str) else getattr(model, "name", model.model)
