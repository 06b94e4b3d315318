"""A user's existing DSPy module as the drafter."""

import copy
from typing import Any, Self

import dspy

from redraft.core.errors import BadReplyError, InputError, RedraftError
from redraft.core.value import Row
from redraft.core.viewable import clipped
from redraft.models.connect import as_metered
from redraft.models.metered import MeteredLM, calling_as
from redraft.programs.agent_tools import logging_tools
from redraft.programs.own_modules import call, copy_of, find
from redraft.programs.steps.step import Models, Role
from redraft.programs.steps.writers import Written
from redraft.tasks.from_dspy import GUESSED
from redraft.tasks.spec import TaskSpec

# What DSPy's modules add to a prediction beside its outputs.
BY_PRODUCTS = ("reasoning", "history", "termination_reason")
# How each of DSPy's adapters expects a field of the reply to be written.
FIELD_FORMS = {"XMLAdapter": "<{0}>...</{0}>", "ChatAdapter": "[[ ## {0} ## ]] ...", "JSONAdapter": '"{0}": ...'}


class OwnDrafter(Role):
    """Drafts with a copy of the module, under its own prompts and adapter. Its calls are metered and journaled."""

    name = kin = "draft"
    # The adapter that a variant was tuned under, for use where none is configured.
    adapter: dspy.Adapter | None = None

    def __init__(self, spec: TaskSpec, module: Any, model: Models = None) -> None:
        super().__init__(spec, model)
        module = module() if isinstance(module, type) else module
        if not isinstance(module, dspy.Module):
            raise InputError(f"the drafter must be a dspy.Module, and is {module!r}.")
        self.module = copy_of(module)
        self.calls = max(1, len(find(self.module, dspy.Predict)))
        # DSPy would only log a warning, and draft without the input.
        for name, field in self.predict.signature.input_fields.items() if self.predict else ():
            if field.is_required() and name not in spec.inputs:
                raise InputError(f"the drafter takes {name!r}, and the task's inputs are {', '.join(spec.inputs)}.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.module = copy_of(self.module, memo)
        return twin

    @property
    def predict(self) -> Any:
        """Its predictor, if it is a plain one or a chain of thought. Only that can be given examples."""
        return self.module.predictors()[0] if type(self.module) in (dspy.Predict, dspy.ChainOfThought) else None

    @property
    def own_predictors(self) -> dict[str, dspy.Predict]:
        """The module's predictors by their paths, other than those of the refiners inside it."""
        return find(self.module, dspy.Predict, skip=Role)

    @property
    def lm(self) -> MeteredLM:
        """The model of the predictors that have none of their own. If all have one, it is the first one's."""
        own = [predictor.lm for predictor in self.own_predictors.values()]
        default = None if own and all(own) else self.model or dspy.settings.lm
        return as_metered(default or next(filter(None, own), None))

    def forward(self, inputs: Row, sample: int = 0, hint: str = "", model: MeteredLM | None = None) -> str:
        module, given, lm = self.module, dict(inputs), model or self.model or as_metered(dspy.settings.lm or self.lm)
        as_input = self.predict and "hint" not in self.predict.signature.fields
        is_metered = all(isinstance(own.lm, MeteredLM | None) for own in find(module, dspy.Predict).values())
        if sample or (hint and not as_input) or not is_metered:
            module = copy_of(module)
            for own in find(module, dspy.Predict).values():
                own.lm = own.lm and as_metered(own.lm)
                if sample:
                    own.lm = (own.lm or lm).copy(**(own.lm or lm).options(sample, None))
        if hint and as_input:
            given |= {"hint": hint, "signature": self.predict.signature.append("hint", dspy.InputField(), str)}
        elif hint:
            for own in self._writers(module):
                own.signature = own.signature.with_instructions(f"{own.signature.instructions}\n{hint}")
        settings = dspy.context(lm=lm, adapter=dspy.settings.adapter or self.adapter)
        try:
            with calling_as(self.name), settings, logging_tools() as tools:
                result = call(module, given)
        except dspy.AdapterParseError as error:
            if self.spec.output_type and set(self.spec.outputs) & set(error.signature.output_fields):
                # A draft of the wrong type is an attempt like any other, and its faults are the feedback.
                read = error.parsed_result if isinstance(error.parsed_result, dict) else {}
                has_output = any(name in read for name in self.spec.outputs)
                if text := (self.spec.text_of(read) if has_output else error.lm_response).strip():
                    return Written(self.spec.output_type.tidy(text))
            raise BadReplyError(f"draft: {unreadable(error)}") from None
        except RedraftError:
            raise
        except Exception as error:
            if isinstance(error, ValueError) and str(error).startswith("ReAct failed to produce final outputs"):
                raise BadReplyError(f"draft: {error}") from None
            raise InputError(
                f"the drafter raised {type(error).__name__}: {error}. It is called with {', '.join(inputs)}."
            ) from error
        return self.written(result).having(tool_results="\n".join(tools.results))

    def _writers(self, module: dspy.Module) -> list[Any]:
        """The predictors that write an output of the task. Where none names one, as in an agent, any of them may."""
        every = list(find(module, dspy.Predict).values())
        return [own for own in every if set(own.signature.output_fields) & set(self.spec.outputs)] or every

    def written(self, result: Any) -> Written:
        fields = dict(result.items()) if isinstance(result, dspy.Prediction) else {}
        if not (text := self.text_of(result, fields).strip()):
            raise BadReplyError("draft: empty reply")
        return Written(text).having(fields=fields)

    def example(self, inputs: Row, output: str) -> Row:
        return self.demo(inputs, **self.spec.fields(output))

    def text_of(self, result: Any, fields: Row) -> str:
        """The task's output fields, else those of its output type, else the prediction's last field."""
        spec = self.spec
        if any(name in fields for name in spec.outputs):
            return spec.text_of(fields)
        wanted = spec.output_type.schema.get("properties", {}) if spec.output_type else {}
        if isinstance(result, dspy.Prediction):
            outputs = [value for name, value in fields.items() if name not in BY_PRODUCTS] or [None, *fields.values()]
            result = {name: fields[name] for name in wanted if name in fields} or outputs[-1]
        return spec.text_of(
            result if spec.has_output_fields and isinstance(result, dict) else {spec.outputs[0]: result}
        )


def unreadable(error: dspy.AdapterParseError) -> str:
    """Return the words for a reply that a user's predictor could not read: its start, and the expected form."""
    # After a failure DSPy asks again for JSON, but the first request has the form that the module normally uses.
    cause = error.__context__
    while cause:
        error, cause = cause if isinstance(cause, dspy.AdapterParseError) else error, cause.__context__
    form = FIELD_FORMS.get(error.adapter_name, "{0}")
    fields = ", ".join(form.format(name) for name in error.signature.output_fields)
    expected = f"{{{fields}}}" if error.adapter_name == "JSONAdapter" else fields
    return f"unreadable reply {clipped(error.lm_response, 100)!r}, where your module expects {expected}"


def require_outputs(spec: TaskSpec, draft: str) -> None:
    """Where the task's outputs were guessed from a module, the guess must not lead to refining another field."""
    fields: Row = getattr(draft, "fields", {})
    if len(fields) < 2 or not spec.signature or any(name in fields for name in spec.outputs):
        return
    if any(GUESSED in field.json_schema_extra for field in spec.signature.output_fields.values()):
        raise InputError(
            f"the module returns {', '.join(fields)}, and not {spec.outputs[0]!r}, which its last predictor gives. "
            f'Name what to refine, as in SelfRefine("{", ".join(spec.inputs)} -> FIELD", drafter=module).'
        )
