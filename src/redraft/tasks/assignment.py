"""The part of a task that a program may see. It holds no data split, label or metric."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from redraft.core.errors import InputError
from redraft.core.score import Score
from redraft.core.text import as_text, label
from redraft.core.value import Row
from redraft.tasks.schema import StepName, StepPrompt
from redraft.tasks.scorer import Scorer, run_checks


@dataclass(frozen=True)
class Assignment:
    brief: str
    inputs: tuple[str, ...]
    rubric: dict[str, str]
    prompts: dict[StepName, StepPrompt]
    examples: dict[StepName, list[Row]]
    checks: tuple[Scorer, ...]
    reply_tokens: int | None

    def inputs_of(self, row: Mapping[str, Any]) -> Row:
        """The task's inputs and nothing else of the row."""
        if missing := [name for name in self.inputs if name not in row]:
            raise InputError(f"the input {missing[0]!r} is missing. The task takes: {', '.join(self.inputs)}.")
        return {name: row[name] for name in self.inputs}

    def describe(self, inputs: Mapping[str, Any]) -> str:
        """The inputs as every step reads them. As one text, a column may have any name at all."""
        return "\n".join(f"{label(name)}: {as_text(inputs[name])}" for name in self.inputs)

    def check(self, inputs: Row, output: str) -> Score:
        return run_checks(self.checks, self.inputs_of(inputs), output)
