"""The part of a task that a program may see. It holds no data split, label or metric."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from redraft.core.errors import InputError
from redraft.core.score import Score
from redraft.core.text import describe
from redraft.core.value import Row
from redraft.tasks.output import InvalidOutputError, OutputType
from redraft.tasks.schema import StepName, StepPrompt
from redraft.tasks.scorer import Scorer, run_checks


@dataclass(frozen=True)
class Assignment:
    """`answer` gives an output's answer in a form that can be compared, where the task has such answers."""

    brief: str
    inputs: tuple[str, ...]
    rubric: dict[str, str]
    prompts: dict[StepName, StepPrompt]
    examples: dict[StepName, list[Row]]
    checks: tuple[Scorer, ...]
    reply_tokens: int | None
    start: str | None = None
    is_code: bool = False
    output_type: OutputType | None = None
    answer: Callable[[str], Hashable | None] | None = None

    def inputs_of(self, row: Mapping[str, Any]) -> Row:
        """The task's inputs and nothing else of the row."""
        if missing := [name for name in self.inputs if name not in row]:
            raise InputError(f"the input {missing[0]!r} is missing. The task takes: {', '.join(self.inputs)}.")
        return {name: row[name] for name in self.inputs}

    def describe(self, inputs: Mapping[str, Any]) -> str:
        """The inputs as every step reads them."""
        return describe(inputs, self.inputs)

    def check(self, inputs: Row, output: str) -> Score:
        return run_checks(self.checks, self.inputs_of(inputs), output)

    def parse(self, output: str) -> tuple[Any, str]:
        """The output as the task's type, or else `None` and what is wrong with it."""
        try:
            return self.output_type.parse(output) if self.output_type else output, ""
        except InvalidOutputError as error:
            return None, str(error)
