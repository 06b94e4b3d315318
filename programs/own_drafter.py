"""A user's existing DSPy module as the drafter."""

import json
from typing import Any

import dspy
import pydantic_core

from redraft.core.errors import BadReplyError, InputError, RedraftError
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.models.connect import connect
from redraft.models.metered import MeteredLM
from redraft.programs.steps import SAMPLING_TEMPERATURE, Models, Role
from redraft.tasks.assignment import Assignment


class OwnDrafter(Role):
    """Works on a copy, with the module's own prompts and adapter. Its calls are metered and journaled."""

    name = kin = "draft"

    def __init__(self, assignment: Assignment, module: Any, model: Models = None) -> None:
        super().__init__(assignment, model)
        module = module() if isinstance(module, type) else module
        if not isinstance(module, dspy.Module):
            raise InputError(f"the drafter must be a dspy.Module, and is {module!r}.")
        if isinstance(module, dspy.Predict | dspy.ChainOfThought):
            _require_inputs(module.predictors()[0].signature, assignment)
        self.module = module.deepcopy()
        for predictor in self.module.predictors():
            predictor.lm = predictor.lm and connect(predictor.lm)
        self.calls = max(1, len(self.module.predictors()))

    def forward(self, inputs: Row, sample: int = 0, hint: str = "", model: MeteredLM | None = None) -> str:
        """The module has no place for a `hint`."""
        lm, module = model or self.lm, self.module
        if sample:
            module = module.deepcopy()
            for predictor in module.predictors():
                predictor.lm = _sampling(predictor.lm or lm, sample)
        try:
            with dspy.context(lm=lm, redraft_step=self.name):
                result = module(**inputs)
        except dspy.AdapterParseError as error:
            fields = ", ".join(error.signature.output_fields)
            raise BadReplyError(f"draft: unreadable reply, which your module needs to hold {fields}") from None
        except RedraftError:
            raise
        except Exception as error:
            raise InputError(
                f"the drafter raised {type(error).__name__}: {error}. It is called with {', '.join(inputs)}."
            ) from error
        if not (text := self._text(result).strip()):
            raise BadReplyError("draft: empty reply")
        return text

    def _text(self, result: Any) -> str:
        """A prediction's last field is its answer, unless the output type is made of its fields."""
        typed = self.assignment.output_type
        if isinstance(result, dspy.Prediction):
            fields = dict(result.items())
            wanted = typed.schema.get("properties", {}) if typed else {}
            result = {name: fields[name] for name in wanted if name in fields} or [None, *fields.values()][-1]
        if typed and not isinstance(result, str):
            return json.dumps(pydantic_core.to_jsonable_python(result, fallback=str), ensure_ascii=False)
        return "" if result is None else as_text(result)


def _require_inputs(signature: Any, assignment: Assignment) -> None:
    """DSPy would only log a warning, and draft without the input."""
    for name, field in signature.input_fields.items():
        if field.is_required() and name not in assignment.inputs:
            raise InputError(f"the drafter takes {name!r}, and the task's inputs are {', '.join(assignment.inputs)}.")


def _sampling(lm: MeteredLM, sample: int) -> dspy.BaseLM:
    return lm.copy(rollout_id=sample, **({} if lm.reasons else {"temperature": SAMPLING_TEMPERATURE}))
