"""The base classes of the steps: `Role` has a model, and `Step` also has one prompt."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import dspy
from pydantic_core import to_jsonable_python

from redraft.core.errors import BadReplyError, ContextOverflowError
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.models.adapter import ADAPTER, LeanAdapter, usable_demos
from redraft.models.connect import Model, as_metered
from redraft.models.dspy_internals import prompt_to_openai_messages
from redraft.models.metered import MeteredLM, calling_as
from redraft.programs.steps.retrieval import nearest_demos
from redraft.signatures.derive import Signature, derive, input_values, schema_line
from redraft.tasks.schema import StepName
from redraft.tasks.spec import TaskSpec

FEWEST_REPLY_TOKENS = 96
# One model, or one for each step by its name.
Models: TypeAlias = Model | Mapping[str, Model | None] | None


class Role(dspy.Module):
    """A part of a program that calls a model.

    It uses its own model, else the one that the task names for its `kin`, else DSPy's, else the default model.

    Attributes:
        kin: The main step that it is most like: "draft", "critique" or "refine".
        calls: The most model calls that one use of it can take.
    """

    name: str
    kin: StepName
    calls = 1

    def __init__(self, spec: TaskSpec, model: Models = None) -> None:
        super().__init__()
        self.spec = spec
        if isinstance(model, Mapping):
            model = model.get(self.name) or model.get(self.kin)
        model = model or spec.prompts[self.kin].model
        # The model is not set on the predictor, where DSPy's optimizers would drop it and `save` would store it.
        self.model = as_metered(model) if model else None

    @property
    def lm(self) -> MeteredLM:
        return as_metered(self.model)

    def demo(self, inputs: Row, **fields: Any) -> Row:
        """Return an example as plain data, so that storing and loading it does not change the request."""
        given = self.input_values(inputs)
        turns = {name: value.messages for name, value in given.items() if isinstance(value, dspy.History)}
        demo: Row = to_jsonable_python(given | turns | fields, fallback=as_text)
        return demo

    def input_values(self, inputs: Row) -> Row:
        return self.spec.inputs_of(inputs)


class StepPredict(dspy.Predict):
    """A step's predictor. A saved state supplies its instructions and examples, and its fields stay as they are."""

    # Converts the examples of the state that is about to be loaded.
    convert_demo: Callable[[Row], Row] = dict

    def load_state(self, state: Row, **options: Any) -> Any:
        signature = self.signature.with_instructions(state["signature"]["instructions"]).dump_state()
        demos, self.convert_demo = list(map(self.convert_demo, state["demos"])), dict
        return super().load_state(state | {"signature": signature, "demos": demos}, **options)


class Step(Role):
    """A role with one prompt. `signature` is a template (see `derive`), or a function that derives one.

    With `nearest`, each request shows only that many of the examples: those most like its input.
    With `rates_itself`, it asks the model for token probabilities.
    """

    nearest = 0
    rates_itself = False
    adapter: dspy.Adapter = ADAPTER

    def __init__(self, spec: TaskSpec, signature: Signature | Callable[[TaskSpec], Signature], model: Models) -> None:
        super().__init__(spec, model)
        self.predict = StepPredict(derive(signature, spec) if isinstance(signature, type) else signature(spec))
        self.predict.demos = self.given_examples()

    @property
    def lm(self) -> MeteredLM:
        return as_metered(self.predict.lm or self.model)

    @property
    def demos(self) -> list[Row]:
        return [dict(demo) for demo in self.predict.demos]

    @property
    def reply_tokens(self) -> int | None:
        """The limit on a reply that is not the task's output. The task's own limit may be too small for feedback."""
        return self.spec.reply_tokens and max(self.spec.reply_tokens, FEWEST_REPLY_TOKENS)

    def given_examples(self) -> list[Row]:
        """Return the task's own examples for this step."""
        return []

    def input_values(self, inputs: Row) -> Row:
        return input_values(self.spec, inputs)

    def has_example_of(self, inputs: Row) -> bool:
        given = self.demo(inputs)
        return any(all(demo.get(name) == value for name, value in given.items()) for demo in self.demos)

    def ask(
        self,
        sample: int,
        inputs: Row | None = None,
        *,
        lm: MeteredLM | None = None,
        options: Row | None = None,
        **fields: Any,
    ) -> dspy.Prediction:
        """Make one model call. Sample 0 uses the model's own temperature, and each other number is a new sample."""
        lm, adapter = lm or self.lm, self.active_adapter
        config = lm.options(sample, self.reply_tokens) | (options or {})
        try:
            with calling_as(self.name, examples_vary=bool(self.nearest)), dspy.context(adapter=adapter):
                return self.predict(lm=lm, config=config, **self.arguments(inputs, **fields))
        except ContextOverflowError as error:
            raise ContextOverflowError(f"the {self.name} step does not fit the model's context: {error}") from None
        except (BadReplyError, dspy.AdapterParseError) as error:
            named = BadReplyError(f"{self.name}: {error if isinstance(error, BadReplyError) else 'unreadable reply'}")
            named.cut_off_text = getattr(error, "cut_off_text", "")
            named.unread_text = getattr(error, "lm_response", "") if str(named).endswith("unreadable reply") else ""
            raise named from None

    def arguments(self, inputs: Row | None = None, **fields: Any) -> Row:
        """Return the keywords for `predict`: the fields' values, the examples, and the signature."""
        signature, demos = self.predict.signature, self.demos
        given = {} if inputs is None else input_values(self.spec, inputs)
        for name, value in given.items():
            if isinstance(value, dspy.History) and signature.input_fields[name].annotation == list[Row]:
                given[name] = value.messages
        if self.nearest:
            demos = nearest_demos(demos, given, self.nearest)
        if not isinstance(self.active_adapter, LeanAdapter):
            signature, demos = self._for_dspys_adapters(demos)
        return {"signature": signature, "demos": demos, **given, **fields}

    def messages(self, inputs: Row | None = None, **fields: Any) -> list[Row]:
        """Return the chat messages that `ask` would send."""
        values = self.arguments(inputs, **fields)
        signature, demos = values.pop("signature"), values.pop("demos")
        defaults = {name: field.default for name, field in signature.input_fields.items() if not field.is_required()}
        messages: list[Row] = prompt_to_openai_messages(self.active_adapter.format(signature, demos, defaults | values))
        return messages

    def template(self, inputs: Row, blank: Callable[[str], str], **fields: Any) -> list[Row]:
        """Return the messages with a `blank` for each field that every request fills in."""
        own = {
            name: field
            for name, field in self.predict.signature.input_fields.items()
            if "label" not in field.json_schema_extra
        }
        blanks = {name: blank(name) for name, field in own.items() if field.is_required() or name == "feedback"}
        return self.messages(inputs if own != self.predict.signature.input_fields else None, **blanks, **fields)

    @property
    def active_adapter(self) -> dspy.Adapter:
        """DSPy's configured adapter, else the one that the step was tuned under."""
        return dspy.settings.adapter or self.adapter

    def _for_dspys_adapters(self, demos: list[Any]) -> tuple[Signature, list[Row]]:
        """Return the signature without its schema line, and the examples with their optional fields filled in.

        DSPy's adapters describe the output fields themselves, and mark an example as partial if it lacks a field.
        """
        signature = self.predict.signature
        if self.spec.has_output_fields and (line := schema_line(self.spec)) in signature.instructions:
            signature = signature.with_instructions(signature.instructions.replace(f"\n{line}", ""))
        defaults = {name: field.default for name, field in signature.fields.items() if not field.is_required()}
        return signature, [defaults | demo for demo in usable_demos(signature, demos)]
