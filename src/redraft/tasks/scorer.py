"""Checks and metrics behind one call, with their faults turned into messages."""

import inspect
import math
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsFloat

from pydantic import TypeAdapter, ValidationError

from redraft.core.errors import InputError, RedraftError, unknown_name
from redraft.core.files import digest, file_digest
from redraft.core.score import Score, combine
from redraft.core.value import Row
from redraft.metrics import CHECKS, LABEL_METRICS
from redraft.tasks.schema import Use

ScoreFunction = Callable[..., bool | float | Score]


@dataclass(frozen=True)
class Scorer:
    """Calls `function(row, output, **options)` and always returns a valid `Score`."""

    name: str
    function: ScoreFunction
    options: dict[str, Any] = field(default_factory=dict)
    weight: float = 1.0

    def __deepcopy__(self, memo: dict[int, Any]) -> "Scorer":
        return self

    def __call__(self, row: Row, output: str) -> Score:
        try:
            result: Any = self.function(dict(row), output, **self.options)
        except RedraftError:
            raise
        except (Exception, SystemExit) as error:
            fix = "Mend it so that it scores any text."
            if isinstance(error, KeyError):
                fix = f"It is given the fields {', '.join(row)}; a check never sees the label."
            raise InputError(
                f"{self._place(error)}{self.name} raised {_describe(error)} on the output {output[:60]!r}. {fix}"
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
        return f"{code.co_filename}:{_line_in(code.co_filename, error) or code.co_firstlineno}: "


def run_checks(checks: Sequence[Scorer], inputs: Row, output: str) -> Score:
    """The checks' weighted mean. A check that fails without a message is named, to give the refiner something."""
    scores = []
    for check in checks:
        score = check(inputs, output)
        if not score.passed and not score.feedback:
            score = score.but(feedback=f"The check '{check.name.replace('_', ' ')}' failed.")
        scores.append((check.name, check.weight, score))
    return combine(scores)


def scorer_for(use: Use, code: Path | None, *, label: str | None, is_check: bool) -> Scorer:
    """What a task file's `use` names. `code` is its Python file, if it has one."""
    options = dict(use.model_extra or {})
    name = use.use.rpartition(":")[2]
    if code is not None:
        function = getattr(_import(code), name, None)
        if not callable(function):
            defined = [key for key, value in vars(_import(code)).items() if inspect.isfunction(value)]
            raise InputError(f"{code}: {unknown_name('function', name, defined)}")
    elif use.use in LABEL_METRICS:
        if is_check:
            raise InputError(f"{name} reads the label, so it can't steer a program. Make it the [metric].")
        if label is None:
            raise InputError(f'{name} needs a label. Add label = "<column>" at the top of the task.')
        function, options = LABEL_METRICS[name], {**options, "label": label}
    elif use.use in CHECKS:
        function = CHECKS[name]
    else:
        known = CHECKS if is_check else CHECKS | LABEL_METRICS
        kind = "check" if is_check else "metric"
        raise InputError(f"{unknown_name(kind, use.use, known)} Your own is written file.py:function.")
    return Scorer(name, function, _checked_options(name, function, options, typed=code is None), use.weight)


def _checked_options(name: str, function: ScoreFunction, options: dict[str, Any], *, typed: bool) -> dict[str, Any]:
    signature = inspect.signature(function)
    try:
        signature.bind_partial({}, "", **options)
        signature.bind({}, "", **options)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[2:]) or "none"
        raise InputError(f"{name}: {error}. It is called with (row, output); its options are: {takes}.") from None
    checked = dict(options)
    for option, value in options.items() if typed else ():
        try:
            checked[option] = TypeAdapter(signature.parameters[option].annotation).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{name}: {option} = {value!r}: {error.errors()[0]['msg']}.") from None
    return checked


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the task file.")
    name = f"redraft_task_code_{digest([path.resolve(), file_digest(path)])[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        # Last on the path: the file may import its neighbours, and they must not shadow a package.
        sys.path.append(str(path.parent))
        try:
            # From the source, so that what runs is what was hashed and never a stale .pyc.
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            line = error.lineno if isinstance(error, SyntaxError) else _line_in(str(path), error)
            raise InputError(f"{path}:{line or 1}: {_describe(error)}. Mend the file.") from error
    return sys.modules[name]


def _line_in(file: str, error: BaseException | None) -> int | None:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)


def _describe(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"an invalid {error.title} ({error.errors()[0]['msg']})"
    return f"{type(error).__name__}: {error}"
