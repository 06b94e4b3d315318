"""What a task's definition names, made into objects at first use: its type, drafter, examples, checks and metric."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.core.value import Row
from redraft.metrics import DATABASE_OPTIONS
from redraft.metrics.answers import SAME_ANSWER
from redraft.tasks.from_mlflow import is_scorer
from redraft.tasks.imports import defined_in
from redraft.tasks.output import OutputType
from redraft.tasks.rows import Shape, read_rows
from redraft.tasks.schema import (
    EXAMPLE_FIELDS,
    IN_PYTHON,
    STEPS,
    StepName,
    TaskFile,
    Use,
)
from redraft.tasks.scorer import Scorer, from_mlflow, scorer_for, weighted
from redraft.tasks.spec import TaskSpec
from redraft.tasks.toml import Key, place_of

# A path, or rows in Python: dicts, `dspy.Example`s, a DataFrame or a Hugging Face dataset.


class TaskParts:
    """`_find` gives the path of a file that the definition names, and `_functions` has what was given in Python."""

    definition: TaskFile
    source: Path | None
    # The DSPy signature that the task was made from, if any.
    signature: Any = None
    _defaults: Row = {}
    _functions: dict[str, Any]
    _folders: tuple[Path, ...]
    _find: Callable[[str], Path]

    @property
    def scoring_code(self) -> list[str]:
        """Hashes of the user's code behind the metric, helpers included. It imports that code, and hashes what runs."""
        return [code for scorer in self._metric_parts for code in scorer.identity]

    def spec(self, *, with_checks: bool) -> TaskSpec:
        definition = self.definition
        if with_checks and not definition.checks:
            raise InputError(
                f'{self._place(("feedback",))}there are no [[checks]] to use. Add one, or use feedback "self".'
            )
        return TaskSpec(
            brief=definition.brief,
            inputs=definition.inputs,
            rubric=definition.rubric,
            prompts={step: getattr(definition, step) for step in STEPS},
            examples=self._examples,
            checks=self.checks if with_checks else (),
            reply_tokens=definition.reply_tokens,
            start=definition.draft.start,
            is_code=definition.runs_outputs,
            output_type=self.output_type,
            outputs=definition.outputs or ("output",),
            defaults=definition.defaults | self._defaults,
            signature=self.signature,
            answer=next((SAME_ANSWER[use.use] for use in definition.metrics if use.use in SAME_ANSWER), None),
        )

    @cached_property
    def output_type(self) -> OutputType | None:
        given = self.definition.output
        with self._at(("output",)):
            return OutputType.of(self._code(given, "model") if isinstance(given, str) else given) if given else None

    @cached_property
    def module(self) -> Any:
        """The user's own drafter."""
        with self._at(("draft", "module")):
            return self._code(self.definition.draft.module, "module") if self.definition.draft.module else None

    @cached_property
    def _examples(self) -> dict[StepName, list[Row]]:
        examples: dict[StepName, list[Row]] = {step: [] for step in STEPS}
        for step in STEPS:
            if file := getattr(self.definition, step).examples:
                if clash := set(self.definition.inputs) & set(EXAMPLE_FIELDS[step]):
                    place = self._place((step, "examples"))
                    raise InputError(f"{place}examples need the column {clash.pop()!r}; give that input another name.")
                shape = Shape([*self.definition.inputs, *EXAMPLE_FIELDS[step]], self.definition.lists)
                examples[step] = read_rows(self._find(file), shape)
        return examples

    @cached_property
    def checks(self) -> tuple[Scorer, ...]:
        return tuple(self._scorer(use, ("checks", n, "use")) for n, use in enumerate(self.definition.checks))

    @cached_property
    def metric(self) -> Scorer:
        definition = self.definition
        if not definition.metrics:
            raise InputError(f"{self._place(())}nothing scores this task. Add [[checks]], a [metric] or a [rubric].")
        if not definition.metric and definition.checks:
            calls = sum(check.model_calls for check in self.checks)
            return Scorer("checks", self.spec(with_checks=True).check, model_calls=calls)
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
            function = self._from_python(self._functions, use.use)
            scorer = Scorer(use.use.rpartition(":")[2], function, dict(use.model_extra or {}), use.weight)
            if is_scorer(function):
                scorer = from_mlflow(function, use, self.definition, is_check=key[0] == "checks")
        else:
            with self._at(key):
                option = DATABASE_OPTIONS.get(use.use, "")
                if isinstance(name := getattr(use, option, None), str):
                    use = use.model_copy(update={option: self._database(name)})
                code = self._find(use.code_file) if use.code_file else None
                scorer = scorer_for(use, code, self.definition, is_check=key[0] == "checks")
        inputs, label = self.definition.inputs, self.definition.label
        fields = self.spec(with_checks=False).fields if self.definition.outputs else None
        return dataclasses.replace(scorer, output_type=self.output_type, inputs=inputs, label=label, fields=fields)

    def _database(self, name: str) -> Path:
        """Beside the rows, or else beside the task file, or else under the working folder."""
        places = (folder / name for folder in (*self._data_folders(), *self._folders))
        return next(filter(Path.exists, places), Path(name)).resolve()

    def _data_folders(self) -> Iterator[Path]:
        for file in self.definition.data_files:
            with suppress(InputError):  # A variant runs without its rows.
                if not file.startswith(IN_PYTHON):
                    yield self._find(file).parent

    def _code(self, name: str, kind: str) -> Any:
        if name.startswith(IN_PYTHON):
            return self._from_python(self._functions, name)
        if (file := Use(use=name).code_file) is None:
            raise InputError(f"{name!r} names no {kind}. Write it as file.py:name.")
        return defined_in(self._find(file), name.rpartition(":")[2], kind)

    @contextmanager
    def _at(self, key: Key) -> Iterator[None]:
        """Leads an error's message with the key's place in the task file."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._place(key)}{error}") from error.__cause__

    def _from_python(self, held: Mapping[str, Any], name: str) -> Any:
        if name not in held:
            raise InputError(
                f"`{name.rpartition(':')[2]}` of the task {self.definition.name!r} was given in Python, not in a file. "
                "Pass the task again: redraft.load(variant, task=task). To tune it further, compile what that returns."
            )
        return held[name]

    def _place(self, key: Key) -> str:
        return f"{place_of(self.source, key)}: " if self.source else ""
