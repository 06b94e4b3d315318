"""Checks and metrics behind one call, with their faults turned into messages."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat

from pydantic import TypeAdapter, ValidationError

from redraft.core.errors import InputError, RedraftError, unknown_name
from redraft.core.score import Score, combine
from redraft.core.value import Row
from redraft.metrics import BUILT_IN, MODEL_CALLS
from redraft.metrics.judged import Subject
from redraft.tasks.code import defined_in, describe_error, line_in
from redraft.tasks.output import InvalidOutputError, OutputType
from redraft.tasks.schema import TaskFile, Use, misplaced

ScoreFunction = Callable[..., bool | float | Score]


@dataclass(frozen=True)
class Scorer:
    """Calls `function(row, output, **options)` and always returns a valid `Score`.

    With an `output_type`, an invalid output scores 0, and the user's own function is given the parsed value.
    """

    name: str
    function: ScoreFunction
    options: dict[str, Any] = field(default_factory=dict)
    weight: float = 1.0
    model_calls: int = 0
    reads_text: bool = False
    output_type: OutputType | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Scorer":
        return self

    def __call__(self, row: Row, output: str) -> Score:
        try:
            parsed = self.output_type.parse(output) if self.output_type else output
        except InvalidOutputError as error:
            return Score(0, str(error))
        try:
            result: Any = self.function(dict(row), output if self.reads_text else parsed, **self.options)
        except RedraftError:
            raise
        except (Exception, SystemExit) as error:
            fix = "Mend it so that it scores any text."
            if isinstance(error, KeyError):
                fix = f"It is given the fields {', '.join(row)}; a check never sees the label."
            raise InputError(
                f"{self._place(error)}{self.name} raised {describe_error(error)} on the output {output[:60]!r}. {fix}"
            ) from error
        if isinstance(result, Score):
            return result
        if isinstance(result, SupportsFloat) and math.isfinite(value := float(result)) and 0 <= value <= 1:
            return Score(value)
        raise InputError(
            f"{self._place(None)}{self.name} returned {result!r}. Return a bool, a number from 0 to 1, or a Score."
        )

    def _place(self, error: BaseException | None) -> str:
        code = getattr(self.function, "__code__", None)
        if code is None or self.function.__module__.startswith("redraft."):
            return ""
        return f"{code.co_filename}:{line_in(code.co_filename, error) or code.co_firstlineno}: "


def run_checks(checks: Sequence[Scorer], inputs: Row, output: str) -> Score:
    """The checks' weighted mean. A check that fails without a message is named, to give the refiner something."""
    scores = []
    for check in checks:
        score = check(inputs, output)
        if not score.passed and not score.feedback:
            score = score.but(feedback=f"The check '{check.name.replace('_', ' ')}' failed.")
        scores.append((check.name, check.weight, score))
    return combine(scores)


def weighted(name: str, scorers: Sequence[Scorer]) -> Scorer:
    """Several as one: their weighted mean, with every failure's message."""

    def mean(row: Row, output: str) -> Score:
        return combine([(scorer.name, scorer.weight, scorer(row, output)) for scorer in scorers])

    return Scorer(name, mean, model_calls=sum(scorer.model_calls for scorer in scorers))


def scorer_for(use: Use, code: Path | None, task: TaskFile, *, is_check: bool) -> Scorer:
    """What a task file's `use` names. `code` is its Python file, if it has one."""
    options = dict(use.model_extra or {})
    if code is not None:
        name = use.use.rpartition(":")[2]
        function = defined_in(code, name, "function")
        return Scorer(name, function, _checked_options(name, function, options, typed=False), use.weight)
    name = use.use
    if name not in BUILT_IN:
        kind = "check" if is_check else "metric"
        raise InputError(f"{unknown_name(kind, name, BUILT_IN)} Your own is written file.py:function.")
    takes = inspect.signature(BUILT_IN[name]).parameters
    if "label" in takes:
        if is_check:
            raise InputError(f"{name} reads the label, so it can't steer a program. Make it the [metric].")
        if task.label is None:
            raise InputError(f'{name} needs a label. Add label = "<column>" at the top of the task.')
        options["label"] = task.label
    if "subject" in takes:
        options["subject"] = Subject(task.brief, task.inputs, task.rubric)
    options = _checked_options(name, BUILT_IN[name], options, typed=True)
    if name == "judge" and not task.rubric:
        raise InputError('judge needs a [rubric]: a line for each angle, such as clarity = "Anyone understands it."')
    if strange := [angle for angle in options.get("angles") or () if angle not in task.rubric]:
        raise InputError(unknown_name("angle", strange[0], task.rubric))
    return Scorer(name, BUILT_IN[name], options, use.weight, MODEL_CALLS.get(name, 0), reads_text=True)


def _checked_options(name: str, function: ScoreFunction, options: dict[str, Any], *, typed: bool) -> dict[str, Any]:
    signature = inspect.signature(function)
    try:
        signature.bind_partial({}, "", **options)
        signature.bind({}, "", **options)
    except TypeError as error:
        if keys := [key for key in options if key in TaskFile.model_fields and key not in signature.parameters]:
            raise InputError(f"{misplaced(keys[0])}.") from None
        given = ("label", "subject") if typed else ()
        takes = ", ".join(name for name in list(signature.parameters)[2:] if name not in given) or "none"
        raise InputError(f"{name}: {error}. It is called with (row, output); its options are: {takes}.") from None
    checked = dict(options)
    for option, value in options.items() if typed else ():
        try:
            checked[option] = TypeAdapter(signature.parameters[option].annotation).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"{name}: {option} = {value!r}: {reason}.") from None
    return checked
