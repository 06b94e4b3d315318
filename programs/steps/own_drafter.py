"""A user's existing DSPy module as the drafter."""

from typing import Any

import dspy

from redraft.core.errors import BadReplyError, InputError, RedraftError
from redraft.core.value import Row
from redraft.models.connect import as_metered
from redraft.models.metered import MeteredLM, calling_as
from redraft.programs.steps.step import Models, Role
from redraft.programs.steps.writers import Written
from redraft.tasks.from_dspy import GUESSED
from redraft.tasks.spec import TaskSpec


class OwnDrafter(Role):
    """Works on a copy, with the module's own prompts and adapter. Its calls are metered and journaled."""

    name = kin = "draft"

    def __init__(self, spec: TaskSpec, module: Any, model: Models = None) -> None:
        super().__init__(spec, model)
        module = module() if isinstance(module, type) else module
        if not isinstance(module, dspy.Module):
            raise InputError(f"the drafter must be a dspy.Module, and is {module!r}.")
        self.module = module.deepcopy()
        self.calls = max(1, len(self.module.predictors()))
        # DSPy would only log a warning, and draft without the input.
        for name, field in self.predict.signature.input_fields.items() if self.predict else ():
            if field.is_required() and name not in spec.inputs:
                raise InputError(f"the drafter takes {name!r}, and the task's inputs are {', '.join(spec.inputs)}.")

    @property
    def predict(self) -> Any:
        """Its predictor, if it is a plain one or a chain of thought. Only that can be given examples."""
        return self.module.predictors()[0] if type(self.module) in (dspy.Predict, dspy.ChainOfThought) else None

    @property
    def lm(self) -> MeteredLM:
        return as_metered(next((own.lm for own in self.module.predictors() if own.lm), self.model))

    def forward(self, inputs: Row, sample: int = 0, hint: str = "", model: MeteredLM | None = None) -> str:
        module, given = self.module, dict(inputs)
        as_input = self.predict and "hint" not in self.predict.signature.fields
        if (
            sample
            or (hint and not as_input)
            or any(own.lm and not isinstance(own.lm, MeteredLM) for own in module.predictors())
        ):
            module = module.deepcopy()
            for own in module.predictors():
                lm = as_metered(own.lm or model or self.model)
                own.lm = lm.copy(**lm.options(sample, None)) if sample else lm
        if hint and as_input:
            given |= {"hint": hint, "signature": self.predict.signature.append("hint", dspy.InputField(), str)}
        elif hint:
            for own in self._writers(module):
                own.signature = own.signature.with_instructions(f"{own.signature.instructions}\n{hint}")
        try:
            with calling_as(self.name), dspy.context(lm=model or as_metered(self.model or self.lm)):
                result = module(**given)
        except dspy.AdapterParseError as error:
            if self.spec.output_type and set(self.spec.outputs) & set(error.signature.output_fields):
                # A draft of the wrong type is an attempt like any other, and its faults are the feedback.
                read = error.parsed_result if isinstance(error.parsed_result, dict) else {}
                has_output = any(name in read for name in self.spec.outputs)
                if text := (self.spec.text_of(read) if has_output else error.lm_response).strip():
                    return Written(self.spec.output_type.tidy(text))
            fields = ", ".join(error.signature.output_fields)
            raise BadReplyError(f"draft: unreadable reply, which your module needs to hold {fields}") from None
        except RedraftError:
            raise
        except Exception as error:
            raise InputError(
                f"the drafter raised {type(error).__name__}: {error}. It is called with {', '.join(inputs)}."
            ) from error
        return self.written(result)

    def _writers(self, module: dspy.Module) -> list[Any]:
        """The predictors that write an output of the task. Where none names one, as in an agent, any of them may."""
        every: list[Any] = module.predictors()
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
            result = {name: fields[name] for name in wanted if name in fields} or [None, *fields.values()][-1]
        return spec.text_of(
            result if spec.has_output_fields and isinstance(result, dict) else {spec.outputs[0]: result}
        )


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
