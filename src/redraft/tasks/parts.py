"""What a task's definition names, made into objects at first use: its type, drafter, examples, checks and metric."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from redraft.core.errors import InputError
from redraft.core.files import digest, file_digest
from redraft.core.finding import RESERVED_SOURCES, TYPE
from redraft.core.text import plain
from redraft.core.value import Row
from redraft.metrics import DATABASE_OPTIONS
from redraft.metrics.answers import SAME_ANSWER
from redraft.tasks.credentials import require_no_secret, with_variables
from redraft.tasks.from_mlflow import is_scorer
from redraft.tasks.imports import defined_in
from redraft.tasks.judge_file import with_judge_files
from redraft.tasks.output import OutputType
from redraft.tasks.schema import (
    IN_PYTHON,
    STEPS,
    Key,
    TaskFile,
    Use,
)
from redraft.tasks.scorer import REVIEWERS, SCORERS, ScoreFunction, Scorer, from_mlflow, scorer_for, weighted
from redraft.tasks.spec import TaskSpec
from redraft.tasks.toml import place_of

Scoring = ScoreFunction | str | Mapping[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class TaskParts:
    """A task without its data. It imports and builds what the definition names, each part when it is first needed.

    `find` gives the path of a file that the definition names, and `functions` has what was given in Python.
    Databases are looked for in `folders`. `signature` is the DSPy signature that the task was made from, if any.
    """

    definition: TaskFile
    find: Callable[[str], Path]
    functions: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    source: Path | None = None
    folders: tuple[Path, ...] = ()
    signature: Any = None
    defaults: Row = dataclasses.field(default_factory=dict)

    def with_signature(self, signature: Any, *, has_own_output: bool = False) -> Self:
        """Return these parts with the signature's fields and defaults, unless the task takes other inputs."""
        from redraft.tasks.from_dspy import defaults_of  # DSPy is slow to import.

        if self.definition.inputs != tuple(signature.input_fields):
            return self
        outputs, defaults = () if has_own_output else tuple(signature.output_fields), defaults_of(signature)
        definition = self.definition.but(outputs=outputs, defaults=plain(defaults))
        return dataclasses.replace(self, definition=definition, signature=signature, defaults=defaults)

    @property
    def scoring_code(self) -> list[str]:
        """Hashes that identify the metric: of the user's code behind it, and of the files in `needs`."""
        parts = self._metric_parts
        code = [code for scorer in parts for code in scorer.identity]
        if not self.definition.needs or not (code or any(scorer.name in DATABASE_OPTIONS for scorer in parts)):
            return code
        # The code may read a file when it is imported or on each call, so an edit in between adds a second hash.
        return [*code, *dict.fromkeys([parts[0].needs_digest, self._needs_digest()])]

    @property
    def _needs(self) -> list[Path]:
        return [self.find(name) for name in self.definition.needs]

    def _needs_digest(self) -> str:
        return digest(sorted(file_digest(path) for path in self._needs if path.is_file()))

    def spec(self, *, with_checks: bool) -> TaskSpec:
        definition = self.definition
        if with_checks and not definition.checks:
            raise InputError(
                f'{self.place(("feedback",))}there are no [[checks]] to use. Add one, or use feedback "self".'
            )
        return TaskSpec(
            brief=definition.brief,
            inputs=definition.inputs,
            rubric=definition.rubric,
            prompts={step: getattr(definition, step) for step in STEPS},
            examples={step: [] for step in STEPS},
            checks=self.checks if with_checks else (),
            reply_tokens=definition.reply_tokens,
            reviewers=self.reviewers,
            start=definition.draft.start,
            is_code=definition.runs_outputs,
            output_type=self.output_type,
            outputs=definition.outputs or ("output",),
            defaults=definition.defaults | self.defaults,
            signature=self.signature,
            origin=self,
            answer=next((SAME_ANSWER[use.use] for use in definition.metrics if use.use in SAME_ANSWER), None),
        )

    @cached_property
    def output_type(self) -> OutputType | None:
        given = self.definition.output
        with self._at(("output",)):
            return OutputType.of(self._code(given, "model") if isinstance(given, str) else given) if given else None

    @cached_property
    def module(self) -> Any:
        """The user's own drafter, or the module that the task's `program` function returns."""
        if not (name := self.definition.program):
            with self._at(("draft", "module")):
                return self._code(self.definition.draft.module, "module") if self.definition.draft.module else None
        from redraft.tasks.from_dspy import built_by  # DSPy is slow to import.

        with self._at(("program",)):
            return built_by(self._code(name, "function"), name)

    @cached_property
    def checks(self) -> tuple[Scorer, ...]:
        """The task's checks. Each has a name of its own, because reports list them by name."""
        named: dict[str, Scorer] = {}
        for n, use in enumerate(self.definition.checks):
            key = ("checks", n, "use")
            takes_it, names_it = self._takes_required(use, key)
            check = self._scorer(use if takes_it else use.without_required(), key)
            name = f"{check.name}_{n + 1}" if check.name in (*named, TYPE) else check.name
            named[name] = dataclasses.replace(check, source=name, required=use.is_required and not names_it)
        return tuple(named.values())

    def _takes_required(self, use: Use, key: Key) -> tuple[bool, bool]:
        """Return whether the check's function takes the option `required`, and whether it has such a parameter."""
        if "required" not in (use.model_extra or {}):
            return False, False
        with self._at(key):
            if use.code_file or use.use.startswith(IN_PYTHON):
                function = self._code(use.use, "function")
            else:
                function = SCORERS.get(use.use) or REVIEWERS.get(use.use)
        parameters = inspect.signature(function).parameters if callable(function) and not is_scorer(function) else {}
        kinds = {parameter.kind for parameter in parameters.values()}
        # A wrapper with `*args, **kwargs` would pass the option on to a function that may not take it.
        takes_any = inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds
        return takes_any or "required" in parameters, "required" in parameters

    @property
    def scoring_uses(self) -> list[Use]:
        """The task's metrics, less any `required` that no function is given and that so changes no score."""
        pairs = zip(self.definition.metrics, self._metric_parts, strict=True)
        return [use if "required" in part.options else use.without_required() for use, part in pairs]

    @cached_property
    def required_checks(self) -> tuple[Scorer, ...]:
        """The checks that must hold. If there are none, no check's code is imported."""
        has_any = any(use.is_required for use in self.definition.checks)
        return tuple(check for check in self.checks if check.required) if has_any else ()

    @cached_property
    def reviewers(self) -> tuple[Scorer, ...]:
        """The user's reviewers. Each has a name of its own, because `p_correct` weighs findings by their source."""
        named: dict[str, Scorer] = {}
        for n, use in enumerate(self.definition.reviewers):
            reviewer = self._scorer(use, ("reviewers", n, "use"))
            name = f"{reviewer.name}_{n + 1}" if reviewer.name in (*named, *RESERVED_SOURCES) else reviewer.name
            named[name] = dataclasses.replace(reviewer, name=name)
        return tuple(named.values())

    @cached_property
    def metric(self) -> Scorer:
        definition = self.definition
        if not definition.metrics:
            raise InputError(f"{self.place(())}nothing scores this task. Add [[checks]], a [metric] or a [rubric].")
        if not definition.metric and definition.checks:
            calls = sum(check.model_calls for check in self.checks)
            return Scorer("checks", self.spec(with_checks=True).check, model_calls=calls, reads_only_inputs=True)
        if isinstance(definition.metric, tuple):
            return weighted("metrics", self._metric_parts)
        return self._metric_parts[0]

    @cached_property
    def _metric_parts(self) -> tuple[Scorer, ...]:
        definition = self.definition
        if not definition.metric and definition.checks:
            return self.checks
        if isinstance(definition.metric, tuple):
            return tuple(self._scorer(use, ("metric", n, "use")) for n, use in enumerate(definition.metrics))
        return tuple(self._scorer(use, ("metric", "use")) for use in definition.metrics)

    def _scorer(self, use: Use, key: Key) -> Scorer:
        if use.use.startswith(IN_PYTHON):
            function = self.from_python(self.functions, use.use)
            scorer = Scorer(use.use.rpartition(":")[2], function, dict(use.model_extra or {}), use.weight)
            if is_scorer(function):
                scorer = from_mlflow(function, use, self.definition, is_check=key[0] != "metric")
        else:
            with self._at(key):
                option = DATABASE_OPTIONS.get(use.use, "")
                if isinstance(name := getattr(use, option, None), str):
                    use = use.model_copy(update={option: self._database(name)})
                code = self.find(use.code_file) if use.code_file else None
                scorer = scorer_for(use, code, self._needs, self.definition, is_check=key[0] != "metric")
        with self._at(key):
            with_variables(use.model_extra)  # Reports a variable that is not set, before any model call.
        inputs, label = self.definition.inputs, self.definition.label
        return dataclasses.replace(
            scorer,
            output_type=self.output_type,
            inputs=inputs,
            label=label,
            fields=self._fields if self.definition.outputs else None,
            needs_digest=self._needs_digest(),
        )

    def _fields(self, output: str) -> Row:
        return self._spec.fields(output)

    @cached_property
    def _spec(self) -> TaskSpec:
        return self.spec(with_checks=False)

    def _database(self, name: str) -> Path:
        """Beside the rows, or else beside the task file, or else under the working folder."""
        places = (folder / name for folder in self.folders)
        return next(filter(Path.exists, places), Path(name)).resolve()

    def _code(self, name: str, kind: str) -> Any:
        if name.startswith(IN_PYTHON):
            return self.from_python(self.functions, name)
        if (file := Use(use=name).code_file) is None:
            raise InputError(f"{name!r} names no {kind}. Write it as file.py:name.")
        return defined_in(self.find(file), name.rpartition(":")[2], kind, self._needs)

    @contextmanager
    def _at(self, key: Key) -> Iterator[None]:
        """Leads an error's message with the key's place in the task file."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.place(key)}{error}") from error.__cause__

    def from_python(self, held: Mapping[str, Any], name: str) -> Any:
        if name not in held:
            raise InputError(
                f"`{name.rpartition(':')[2]}` of the task {self.definition.name!r} was given in Python, not in a file. "
                "Pass the task again: redraft.load(variant, task=task). To tune it further, compile what that returns. "
                'To run it anywhere else, compile a task file that names its code, as in program = "app.py:build".'
            )
        return held[name]

    def place(self, key: Key) -> str:
        return f"{place_of(self.source, key)}: " if self.source else ""


@runtime_checkable
class HasSpec(Protocol):
    """A `Task`, as far as a program is concerned."""

    parts: TaskParts

    def spec(self, *, with_checks: bool) -> TaskSpec: ...


def spec_of(source: Any, **given: Any) -> TaskSpec:
    """Return the spec of a task, or of a DSPy signature or module with the `given` checks, reviewers and rubric."""
    from redraft.tasks.from_dspy import drafter_in, signature_of, task_arguments  # DSPy is slow to import.

    if isinstance(source, HasSpec | TaskSpec):
        if any(given.values()):
            raise InputError("a Task has its own checks, reviewers and rubric: give them to it.")
        return source if isinstance(source, TaskSpec) else source.spec(with_checks=False)
    signature, functions = signature_of(source), dict[str, Any]()
    keys = task_arguments(signature) | {key: value for key, value in given.items() if value}
    definition = define(functions, drafter=drafter_in(source), **keys)
    return TaskParts(definition, Path.cwd().joinpath, functions).with_signature(signature).spec(with_checks=False)


def define(functions: dict[str, Any], *, drafter: Any = None, **keys: Any) -> TaskFile:
    """Return the definition with these keys. Types and functions among them are given names in `functions`."""
    keys |= {key: name_code(functions, keys[key]) for key in ("output", "checks", "metric", "reviewers") if key in keys}
    if drafter:
        keys["draft"] = {**keys.get("draft", {}), "module": name_code(functions, drafter)}
    definition = TaskFile.checked(**keys)
    require_no_secret(definition)
    return with_judge_files(definition, None)


def name_code(functions: dict[str, Any], given: Any) -> Any:
    """Replace each function or type in `given` with a name, and add it to `functions` under that name."""
    if isinstance(given, list | tuple):
        return [name_code(functions, part) for part in given]
    if isinstance(given, Mapping) and callable(given.get("use")):
        return {**given, "use": name_code(functions, given["use"])}
    if not callable(given):
        return given
    name = f"{IN_PYTHON}{len(functions)}:{getattr(given, '__name__', type(given).__name__)}"
    functions[name] = given
    return name
