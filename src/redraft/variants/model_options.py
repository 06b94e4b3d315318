"""Choosing and connecting the model of each step, from the model flags, the task and the variant."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import dspy

from redraft.core.errors import InputError
from redraft.core.finding import ESCALATE
from redraft.core.usage import Price
from redraft.models.connect import Model, as_metered, names_provider
from redraft.models.decoding import decoding_in, with_decoding
from redraft.models.metered import MeteredLM
from redraft.programs.own_modules import find
from redraft.programs.reviewers.comparer import Comparer
from redraft.programs.runnable import Runnable
from redraft.programs.steps.own_drafter import OwnDrafter
from redraft.programs.steps.step import Role
from redraft.tasks.schema import STEPS
from redraft.tasks.task import Task
from redraft.variants.variant import ModelState, Variant

# A compile may add this step, so it can be given a model before the program has it.
COMPARE = Comparer.name
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelOptions:
    """The command line's model flags.

    `model` serves every step that has no model of its own. `by_step` has models for some steps, by the steps' names.
    `price` is the price of `model`, and `prices` are by model name.
    """

    model: Model | None = None
    api_base: str | None = None
    cache: bool = True
    price: Price | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    by_step: Mapping[str, Model] = field(default_factory=dict)
    _by_name: dict[tuple[str, bool], MeteredLM] = field(default_factory=dict, init=False, repr=False, compare=False)
    _said: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    @staticmethod
    def of(model: "Model | Mapping[str, Model] | ModelOptions | None") -> "ModelOptions":
        if isinstance(model, Mapping):
            return ModelOptions(model.get("draft"), by_step=model)
        return model if isinstance(model, ModelOptions) else ModelOptions(model)

    def models(self, task: Task, variant: Variant | None = None) -> dict[str, Model]:
        escalates = ESCALATE in (*self.by_step, *(variant.steps if variant else ()))
        steps = (*STEPS, *[ESCALATE] * escalates, *[COMPARE] * (COMPARE in self.by_step or _compares_apart(variant)))
        return {step: self._model(step, task, variant) for step in steps}

    def main(self, variant: Variant | None = None) -> MeteredLM:
        """Connect `model`, or the default model if there is none."""
        return self._connect(self.model, variant, served=True)

    def other(self, model: Model, variant: Variant | None = None) -> MeteredLM:
        """Connect a step's own model or a teacher. It is on the main model's server unless it names a provider."""
        return self._connect(model, variant, served=isinstance(model, str) and not names_provider(model))

    def assign(self, program: Runnable, variant: Variant | None) -> None:
        """Give their models to a pipeline's inner steps and to a user's predictors, and say what runs each step."""
        states, default = variant.all_steps if variant else {}, program.step_models["draft"]
        for name, step in program.steps.items():
            state = states.get(name)
            if name in self.by_step:
                step.model = _decoding_as(state, self.other(self.by_step[name], variant))
            elif "/" in name and variant and state and step.model is default and not _is_main(state, variant):
                step.model = self._stored(name, state, variant)
            for path, predictor in step.own_predictors.items() if isinstance(step, OwnDrafter) else ():
                stored = state.predictors[path].lm if state and path in state.predictors else None
                if own := self.by_step.get(f"{name}:{path}", predictor.lm):
                    predictor.lm = self.other(own, variant)
                elif variant and stored and not _is_main(stored, variant):
                    predictor.lm = self._stored(f"{name}:{path}", stored, variant)
        names = {step: lm.name for step, lm in program.models_by_step.items()}
        if strange := [step for step in self.by_step if step not in (*names, *STEPS, COMPARE, *states)]:
            raise InputError(f"there is no step {strange[0]!r} to give a model to. The steps are {', '.join(names)}.")
        said = ", ".join(f"{step} runs on {name}" for step, name in names.items())
        if len({*names.values(), *([_name_of(self.model)] if self.model else [])}) > 1 and said not in self._said:
            self._said.add(said)
            is_surprise = self.model and not self.by_step
            logger.log(logging.WARNING if is_surprise else logging.INFO, "Some steps have their own model: %s.", said)

    def _model(self, step: str, task: Task, variant: Variant | None) -> MeteredLM:
        own = getattr(task.definition, step).model if step in STEPS else None
        if variant is None or (own and step not in variant.steps):
            chosen = self.by_step.get(step, own)
            return self.other(chosen, variant) if chosen else self.main(variant)
        state = variant.steps.get(step, variant.steps["draft"])
        if step in self.by_step:
            return _decoding_as(state, self.other(self.by_step[step], variant))
        if self.model and not own and _is_main(state, variant):
            return _decoding_as(state, self.main(variant))
        return self._stored(step, state, variant, _models_in(task))

    def _stored(self, step: str, state: ModelState, variant: Variant, in_code: Sequence[Model] = ()) -> MeteredLM:
        """Connect the model that the variant has for a step, with its decoding settings."""
        given = [*self.by_step.values(), *filter(None, [self.model])]
        # An LM of the same name has the key and the address.
        known = [*given, *([] if self.api_base else [*in_code, dspy.settings.lm])]
        if same := [lm for lm in known if lm and not isinstance(lm, str) and _name_of(lm) == state.model]:
            lm = self._connect(same[0], variant, served=False)
        elif state.served and not (self.api_base or (self._address and not state.other_server)):
            raise InputError(
                f"the {step} step ran on {state.model}, on a server whose address a variant never holds. "
                f'Pass --api-base. In Python, pass the model {{"{step}": redraft.connect(NAME, api_base=URL)}}.'
            )
        else:
            lm = self._connect(state.model, variant, served=state.served)
        return lm if state.decoding is None else with_decoding(lm, state.decoding)

    @property
    def _address(self) -> str | None:
        return self.api_base or (None if isinstance(self.model, str | None) else as_metered(self.model).api_base)

    def _connect(self, model: Model | None, variant: Variant | None, *, served: bool) -> MeteredLM:
        """Steps that name the same model share it, and so share the settings it has refused and its rate limit."""
        if isinstance(model, str) and (model, served) in self._by_name:
            return self._by_name[model, served]
        api_base = self._address if served else None
        lm = as_metered(model, api_base=api_base, cache=self.cache, price=self._all_prices(variant))
        if isinstance(model, str) and lm.served and not self.api_base:
            # This is the main model's server, so it takes the main model's key.
            lm.inner.kwargs |= {key: v for key, v in self.main().inner.kwargs.items() if key == "api_key" and v}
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


def _is_main(state: ModelState, variant: Variant) -> bool:
    """Whether a step ran on the drafter's model, and so follows the model that is given for the whole variant."""
    main = variant.steps["draft"]
    return (state.model, state.decoding, state.other_server) == (main.model, main.decoding, False)


def _compares_apart(variant: Variant | None) -> bool:
    """Whether the variant's compare step has a model of its own. Otherwise it follows the critique step's."""
    states = [variant.steps[step] for step in (COMPARE, "critique") if variant and step in variant.steps]
    return any(getattr(state, key) != getattr(states[0], key) for state in states for key in ModelState.model_fields)


def _decoding_as(state: ModelState | None, lm: MeteredLM) -> MeteredLM:
    """If this is the step's stored model, give it the stored decoding settings that the user has not set."""
    if state is None or state.decoding is None or lm.name != state.model:
        return lm
    return with_decoding(lm, state.decoding | ({} if lm.by_name else decoding_in(lm.kwargs)))


def _models_in(task: Task) -> list[Model]:
    """Return the models that the task's own module gives to its parts."""
    module = task.parts.module
    parts = find(module, dspy.Predict | Role).values() if isinstance(module, dspy.Module) else ()
    return list(filter(None, [part.model if isinstance(part, Role) else part.lm for part in parts]))


def _name_of(model: Model) -> str:
    return model if isinstance(model, str) else getattr(model, "name", model.model)
