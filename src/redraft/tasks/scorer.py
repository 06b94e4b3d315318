"""A check or metric behind one call, with its faults turned into messages."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from redraft.core.errors import InputError, RedraftError, unknown_name
from redraft.core.finding import TYPE, Finding, checks_score
from redraft.core.plugins import Registry
from redraft.core.score import Score, combine
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.metrics import BUILT_IN, MODEL_CALLS
from redraft.metrics.judged import Subject
from redraft.tasks.calling import as_score, call, dspy_extras, is_dspy_metric
from redraft.tasks.code import code_digest, describe_error, imported_files, line_in
from redraft.tasks.credentials import masked, with_variables
from redraft.tasks.fingerprint import fingerprint, fingerprint_outside
from redraft.tasks.from_mlflow import MlflowScorer, is_scorer
from redraft.tasks.imports import defined_in
from redraft.tasks.output import InvalidOutputError, OutputType
from redraft.tasks.schema import TaskFile, Use, misplaced
from redraft.tasks.typed_scoring import typed_arguments

ScoreFunction = Callable[..., Any]
SCORERS: Registry[ScoreFunction] = Registry("redraft.checks", BUILT_IN)
REVIEWERS: Registry[ScoreFunction] = Registry("redraft.reviewers", {})


class CodeFiles(NamedTuple):
    """A task's Python file and its helpers, as they were when imported."""

    digest: str
    paths: frozenset[str]


@dataclass(frozen=True)
class Scorer:
    """Calls `function(row, output, **options)`, or a DSPy metric, and always returns a valid `Score`.

    With an `output_type`, an invalid output scores 0, and the user's own function is given the parsed value.
    A DSPy metric is given an example with the `inputs` marked, and a prediction of `output` and of `fields(output)`.
    """

    name: str
    function: ScoreFunction
    options: dict[str, Any] = field(default_factory=dict)
    weight: float = 1.0
    model_calls: int = 0
    reads_text: bool = False
    output_type: OutputType | None = None
    inputs: tuple[str, ...] = ()
    label: str | None = None
    fields: Callable[[str], Row] | None = None
    dspy_style: bool = False
    files: CodeFiles | None = None
    # A hash of the files in the task's `needs`, as they were when the scorer was made.
    needs_digest: str = ""
    # Of a check: its name among the task's checks, where that differs from `name`, and whether it must hold.
    source: str = ""
    required: bool = False
    # Whether it is known to read no column but the inputs, as the checks and a judge of the rubric do.
    reads_only_inputs: bool = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Scorer":
        return self

    def __call__(self, row: Row, output: str) -> Score:
        return self._as_score(self._result(row, output), row, output)

    def as_check(self, inputs: Row, output: str) -> Finding:
        """Run it as a check. One that fails without a message is named, to give the refiner something."""
        finding = self._as_finding(self._result(inputs, output), inputs, output)
        unexplained = "" if finding.passed else f"The check '{self.name.replace('_', ' ')}' failed."
        source = self.source or self.name
        # A failed finding with this source would mark the text as not being of the output type.
        own = {
            "source": f"{TYPE}_check" if source == TYPE else source,
            "weight": self.weight,
            "required": self.required,
        }
        return finding.model_copy(update={**own, "message": finding.message or unexplained})

    def findings(self, inputs: Row, output: str) -> list[Finding]:
        """Run it as a reviewer, which may also return several findings, or `None` if it has no opinion."""
        result = self._result(inputs, output)
        if result is False:
            result = Score(0, f"The reviewer '{self.name.replace('_', ' ')}' found a fault.")
        results = result if isinstance(result, list | tuple) else [] if result is None else [result]
        return [self._as_finding(each, inputs, output) for each in results]

    def _result(self, row: Row, output: str) -> Any:
        try:
            parsed = self.output_type.parse(output) if self.output_type else str(output)
        except InvalidOutputError as error:
            return Score(0, str(error))
        try:
            return self._call_built_in(row, output) if self.reads_text else self._call(row, output, parsed)
        except RedraftError:
            raise
        except (Exception, SystemExit) as error:
            fix = "Fix it so that it scores any text."
            if isinstance(error, KeyError):
                fix = f"It is given the fields {', '.join(row)}; a check never sees the label."
            if isinstance(error, ValidationError) and error.title == Finding.__name__:
                fix = "A Finding needs a value from 0 to 1. Its fix is text, so write a typed output as JSON."
            raise InputError(
                f"{self._place(error)}{self.name} raised {masked(describe_error(error), self.options)} "
                f"on the output {output[:60]!r}{self._which(row)}. {fix}"
            ) from error

    def _as_score(self, result: Any, row: Row, output: str) -> Score:
        if (score := as_score(result)) is None:
            shown = " ".join(reprlib.repr(result).split())
            raise InputError(
                f"{self._place(None)}{self.name} returned {shown} for the output {output[:60]!r}"
                f"{self._which(row)}. Return a bool, a number from 0 to 1, a Score or a Finding."
            )
        # Feedback is sent to the model and stored with the row.
        if score.feedback and not self.reads_text:
            return score.but(feedback=masked(score.feedback, self.options))
        return score

    def _as_finding(self, result: Any, inputs: Row, output: str) -> Finding:
        score = self._as_score(result, inputs, output)
        own: Row = {}
        if isinstance(result, Finding):
            # A blank text is no output, whether the model or a fix gives it.
            fix = result.fix if result.fix and result.fix.strip() else None
            own = {"fix": fix, "evidence": masked(result.evidence, self.options)}
        return Finding(source=self.name, value=score.value, message=score.feedback, parts=score.parts, **own)

    @property
    def identity(self) -> list[str]:
        """Hashes of the user's code behind it, helpers included. A built-in has none."""
        if self.reads_text:
            return []
        code = self.function.definition if isinstance(self.function, MlflowScorer) else self.function
        if self.files is None:
            return [fingerprint([code, self.options])]
        return [self.files.digest, *filter(None, [fingerprint_outside(code, self.files.paths)])]

    def _call_built_in(self, row: Row, output: str) -> Any:
        if self.output_type:
            row, output = typed_arguments(self.name, self.output_type, row, self.options, output)
        return self.function(dict(row), output, **self.options)

    def _call(self, row: Row, output: str, parsed: Any) -> Any:
        """Two bare parameters don't say what a function expects. An attribute that it misses on them does."""
        options, errors = dspy_extras(self.function) | with_variables(self.options), []
        for arguments in self._arguments(row, output, parsed):
            try:
                return call(functools.partial(self.function, *arguments, **options))
            except AttributeError as error:
                errors.append(error)
                if not any(error.obj is argument for argument in arguments):
                    break
        # `example.answer` on a dict only shows that DSPy's form was meant, so that form's error says more.
        raise errors[-1] if isinstance(errors[0].obj, dict) else errors[0]

    def _arguments(self, row: Row, output: str, parsed: Any) -> Iterator[tuple[Any, Any]]:
        """Each form in which a function may want the row and the output, the likeliest first."""
        if isinstance(self.function, Scorer):  # Another task's metric or check, which parses the text itself.
            yield dict(row), output
            return
        value = self.output_type.value_of(parsed) if self.output_type else parsed
        if self.dspy_style or is_dspy_metric(self.function):
            yield self._for_dspy(row, output, parsed, value)
        yield dict(row), value
        if value is not parsed:
            yield dict(row), parsed
        yield self._for_dspy(row, output, parsed, value)

    def _for_dspy(self, row: Row, output: str, parsed: Any, value: Any) -> tuple[Any, Any]:
        import dspy  # It takes a while to import.

        # A task file names no output field, and DSPy's metrics expect that of the label.
        fields = {"output": output} | ({self.label: value} if self.label else {})
        if self.fields:
            fields |= self.fields(output)
        elif self.output_type:
            fields |= self.output_type.fields_of(parsed)
        # A program's own text brings its prediction's fields along, as the objects that they were.
        fields |= getattr(output, "fields", {})
        return dspy.Example(dict(row)).with_inputs(*self.inputs), dspy.Prediction(fields)

    def _which(self, row: Row) -> str:
        names = [name for name in self.inputs if name in row] or list(row)
        known_by = " and ".join(f"{name} is {as_text(row[name])[:60]!r}" for name in names[:3])
        return f", in the row where {known_by}" if known_by else ""

    def _place(self, error: BaseException | None) -> str:
        code = getattr(self.function, "__code__", None)
        if code is None or str(self.function.__module__).startswith("redraft."):
            return ""
        return f"{code.co_filename}:{line_in(code.co_filename, error) or code.co_firstlineno}: "


def run_checks(checks: Sequence[Scorer], inputs: Row, output: str) -> Score:
    """Return the checks' weighted mean, with every failure's message."""
    return checks_score([check.as_check(inputs, output) for check in checks])


def weighted(name: str, scorers: Sequence[Scorer]) -> Scorer:
    """Several as one: their weighted mean, with every failure's message."""

    def mean(row: Row, output: str) -> Score:
        return combine([(scorer.name, scorer.weight, scorer(row, output)) for scorer in scorers])

    calls = sum(scorer.model_calls for scorer in scorers)
    return Scorer(name, mean, model_calls=calls, reads_only_inputs=all(one.reads_only_inputs for one in scorers))


def from_mlflow(scorer: Any, use: Use, task: TaskFile, *, is_check: bool, files: CodeFiles | None = None) -> Scorer:
    """One of MLflow's scorers or judges as a check or metric."""
    function = MlflowScorer.of(scorer, use.model_extra or {}, task, is_check=is_check)
    return Scorer(scorer.name, function, weight=use.weight, model_calls=function.model_calls, files=files)


def scorer_for(use: Use, code: Path | None, needs: Sequence[Path], task: TaskFile, *, is_check: bool) -> Scorer:
    """What a task file's `use` names: a function in its Python file `code`, a built-in, or a plugin's."""
    options = dict(use.model_extra or {})
    if code is not None:
        name = use.use.rpartition(":")[2]
        function = defined_in(code, name, "function", needs)
        files = CodeFiles(code_digest(code), frozenset(map(str, [code, *imported_files(code)])))
        if is_scorer(function):
            return from_mlflow(function, use, task, is_check=is_check, files=files)
        return Scorer(name, function, _checked_options(name, function, options, typed=False), use.weight, files=files)
    name = use.use
    if name not in SCORERS and not (is_check and name in REVIEWERS):
        kind = "check" if is_check else "metric"
        known = [*SCORERS, *REVIEWERS] if is_check else SCORERS
        raise InputError(f"{unknown_name(kind, name, known)} Your own is written file.py:function.")
    if name not in BUILT_IN:
        plugin = SCORERS[name] if name in SCORERS else REVIEWERS[name]
        return Scorer(name, plugin, _checked_options(name, plugin, options, typed=False), use.weight)
    takes = inspect.signature(BUILT_IN[name]).parameters
    if "label" in takes:
        if is_check:
            raise InputError(f"{name} reads the label, so it can't steer a program. Make it the [metric].")
        # Each output of a signature may have its label in a column of its own name.
        label = task.label or (task.outputs[0] if name == "field_match" and task.output and task.outputs else None)
        if label is None:
            raise InputError(f'{name} needs a label. Add label = "<column>" at the top of the task.')
        options["label"] = label
    if "subject" in takes:
        options["subject"] = Subject(task.brief, task.inputs, task.rubric)
    options = _checked_options(name, BUILT_IN[name], options, typed=True)
    if name == "judge" and not task.rubric:
        raise InputError('judge needs a [rubric]: a line per criterion, such as clarity = "Anyone understands it."')
    if strange := [angle for angle in options.get("angles") or () if angle not in task.rubric]:
        raise InputError(unknown_name("angle", strange[0], task.rubric))
    calls, only_inputs = MODEL_CALLS.get(name, 0), not takes.keys() & {"label", "column"}
    return Scorer(name, BUILT_IN[name], options, use.weight, calls, reads_text=True, reads_only_inputs=only_inputs)


def _checked_options(name: str, function: ScoreFunction, options: dict[str, Any], *, typed: bool) -> dict[str, Any]:
    signature = inspect.signature(function)
    try:
        signature.bind_partial({}, "", **options)
        signature.bind({}, "", **(dspy_extras(function) | options))
    except TypeError as error:
        if keys := [key for key in options if key in TaskFile.model_fields and key not in signature.parameters]:
            raise InputError(f"{misplaced(keys[0])}.") from None
        if "required" in options and "required" not in signature.parameters:
            raise InputError(f"{name}: `required` is true or false, and only a check takes it.") from None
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
