"""The part of a task that a program may see. It holds no rows."""

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic_core import to_jsonable_python

from redraft.core.errors import InputError
from redraft.core.score import Score
from redraft.core.text import as_text, describe
from redraft.core.value import Row
from redraft.metrics import RESULT_OF
from redraft.tasks.output import InvalidOutputError, OutputType
from redraft.tasks.schema import Feedback, StepName, StepPrompt
from redraft.tasks.scorer import Scorer, run_checks


@dataclass(frozen=True)
class TaskSpec:
    """What every step of a program is built from.

    `answer` gives an output's answer in a form that can be compared, where the task has such answers.
    `signature` is the user's DSPy signature, where the task came from one.
    `origin` is the task's `TaskParts`, which have no data. A job makes a task from them and from rows that it is given.
    """

    brief: str
    inputs: tuple[str, ...]
    rubric: dict[str, str]
    prompts: dict[StepName, StepPrompt]
    examples: dict[StepName, list[Row]]
    checks: tuple[Scorer, ...]
    reply_tokens: int | None
    reviewers: tuple[Scorer, ...] = ()
    start: str | None = None
    is_code: bool = False
    output_type: OutputType | None = None
    answer: Callable[[str], Hashable | None] | None = None
    outputs: tuple[str, ...] = ("output",)
    defaults: Row = field(default_factory=dict)
    signature: Any = None
    origin: Any = field(default=None, compare=False, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def with_feedback(self, feedback: Feedback) -> Self:
        """Return this spec with the task's checks if they are the feedback, and without them if they are not."""
        if (feedback == "checks") == bool(self.checks):
            return self
        return replace(self, checks=self.origin.spec(with_checks=feedback == "checks").checks)

    @property
    def running_checks(self) -> tuple[Scorer, ...]:
        """The checks that run on every attempt: all if they are the feedback, and otherwise the required ones."""
        return self.checks or (self.origin.required_checks if self.origin else ())

    def inputs_of(self, row: Mapping[str, Any]) -> Row:
        """The task's inputs and nothing else of the row."""
        if missing := [name for name in self.inputs if name not in row and name not in self.defaults]:
            raise InputError(f"the input {missing[0]!r} is missing. The task takes: {', '.join(self.inputs)}.")
        return {name: row[name] if name in row else self.defaults[name] for name in self.inputs}

    def describe(self, inputs: Mapping[str, Any]) -> str:
        """The inputs as labelled lines of text."""
        return describe(self.inputs_of(inputs), self.inputs)

    def check(self, inputs: Row, output: str) -> Score:
        return run_checks(self.checks, self.inputs_of(inputs), output)

    def result(self, inputs: Row, output: str) -> Hashable | None:
        """Return what running the output gives, in a form that can be compared, if a check runs it."""
        check = next((check for check in self.running_checks if check.reads_text and check.name in RESULT_OF), None)
        return RESULT_OF[check.name](inputs, output, **check.options) if check and not self.output_type else None

    def parse(self, output: str) -> tuple[Any, str]:
        """The output as the task's type, or else `None` and what is wrong with it."""
        try:
            return self.output_type.parse(output) if self.output_type else output, ""
        except InvalidOutputError as error:
            return None, str(error)

    def fields(self, output: str) -> Row:
        """The output as the fields of a prediction. Each is `None` where the output is not of the task's type."""
        value = self.parse(output)[0]
        if self.has_output_fields:
            return {name: getattr(value, name, None) for name in self.outputs}
        return {self.outputs[0]: value}

    def text_of(self, fields: Mapping[str, Any]) -> str:
        """The reverse of `fields`. A typed output is JSON."""
        value = {name: fields[name] for name in self.outputs if name in fields}
        whole = value if self.has_output_fields else value.get(self.outputs[0])
        if self.output_type and not isinstance(whole, str):
            return json.dumps(to_jsonable_python(whole, fallback=str), ensure_ascii=False)
        return "" if whole is None else as_text(whole)

    @property
    def has_output_fields(self) -> bool:
        """Whether the output type was made to hold a signature's output fields, and is not itself one of them."""
        return bool(self.output_type and self.output_type.holds_outputs)
