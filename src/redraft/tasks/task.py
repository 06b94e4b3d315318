"""A task, from a TOML file, a built-in's name or Python."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any, Self

from redraft.core.errors import InputError, unknown_name
from redraft.core.value import Row
from redraft.tasks.assignment import Assignment
from redraft.tasks.rows import checked_rows, read_rows
from redraft.tasks.schema import EXAMPLE_FIELDS, IN_PYTHON, SPLITS, STEPS, DataFiles, Feedback, StepName, TaskFile, Use
from redraft.tasks.scorer import ScoreFunction, Scorer, scorer_for
from redraft.tasks.splits import Splits, require_disjoint, split
from redraft.tasks.toml import Key, place_of, read_task_file

Rows = str | PathLike[str] | Sequence[Mapping[str, Any]]
Scoring = ScoreFunction | str | Mapping[str, Any]


class Task:
    """The arguments are the task file's keys. Checks and the metric may also be functions, and data may be rows.

    `data` is one file or list, which is split by `split_seed`, or a mapping of train, dev and test.
    """

    def __init__(
        self,
        name: str,
        brief: str,
        inputs: Sequence[str],
        *,
        data: Rows | Mapping[str, Rows] | None = None,
        label: str | None = None,
        checks: Sequence[Scoring] = (),
        metric: Scoring | None = None,
        feedback: Feedback | None = None,
        rubric: Mapping[str, str] | None = None,
        draft: Mapping[str, str] | None = None,
        critique: Mapping[str, str] | None = None,
        refine: Mapping[str, str] | None = None,
        reply_tokens: int | None = None,
        split_seed: int = 0,
    ) -> None:
        self._functions: dict[str, ScoreFunction] = {}
        self._rows: dict[str, Sequence[Mapping[str, Any]]] = {}
        self.source: Path | None = None
        self.definition = TaskFile.checked(
            name=name,
            brief=brief,
            inputs=inputs,
            label=label,
            data=self._name_data(data),
            checks=[self._name_scorer(check) for check in checks],
            metric=None if metric is None else self._name_scorer(metric),
            feedback=feedback,
            rubric=rubric or {},
            draft=draft or {},
            critique=critique or {},
            refine=refine or {},
            reply_tokens=reply_tokens,
            split_seed=split_seed,
        )
        self._find: Callable[[str], Path] = Path.cwd().joinpath

    @classmethod
    def load(cls, name_or_path: str | PathLike[str]) -> Self:
        """A task file, a folder that holds `task.toml`, or a built-in task."""
        name = str(name_or_path)
        path = Path(name) / "task.toml" if Path(name).is_dir() else Path(name)
        if path.suffix == ".json":
            raise InputError(
                f"{path} is no task file. A compile starts from the task's .toml file, not from a variant."
            )
        if not path.is_file():
            if name not in built_in_tasks():
                if path.suffix or "/" in name:
                    raise InputError(f"{path} does not exist. Check the path, or start a task with `redraft init`.")
                raise InputError(f"{unknown_name('task', name, built_in_tasks())} Or name a task file.")
            path = built_in_tasks()[name]
        return cls.from_definition(read_task_file(path), path.resolve().parent.joinpath, path)

    @classmethod
    def from_definition(cls, definition: TaskFile, find: Callable[[str], Path], source: Path | None = None) -> Self:
        """`find` gives the path of a file that the definition names."""
        task = cls.__new__(cls)
        task.definition, task._find, task.source = definition, find, source
        task._functions, task._rows = {}, {}
        return task

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def feedback(self) -> Feedback:
        return self.definition.feedback or ("checks" if self.definition.checks else "self")

    @property
    def files(self) -> dict[str, Path]:
        return {name: self._find(name) for name in self.definition.files}

    @property
    def paths(self) -> list[Path]:
        """Every file that the task is made of."""
        examples = [getattr(self.definition, step).examples for step in STEPS]
        return [*filter(None, [self.source]), *self.files.values(), *map(self._find, filter(None, examples))]

    def with_data(self, data: Rows | Mapping[str, Rows]) -> Self:
        """The same task on other rows."""
        task = copy.copy(self)
        vars(task).pop("splits", None)
        task._rows = {}
        task.definition = self.definition.but(data=task._name_data(data))
        given = {name: Path(name).resolve() for name in task.definition.data_files}
        task._find = lambda name: given.get(name) or self._find(name)
        return task

    def assignment(self, *, with_checks: bool) -> Assignment:
        definition = self.definition
        if with_checks and not definition.checks:
            raise InputError(
                f'{self._place(("feedback",))}there are no [[checks]] to use. Add one, or use feedback "self".'
            )
        return Assignment(
            brief=definition.brief,
            inputs=definition.inputs,
            rubric=definition.rubric,
            prompts={step: getattr(definition, step) for step in STEPS},
            examples=self._examples,
            checks=self.checks if with_checks else (),
            reply_tokens=definition.reply_tokens,
        )

    @cached_property
    def _examples(self) -> dict[StepName, list[Row]]:
        examples: dict[StepName, list[Row]] = {step: [] for step in STEPS}
        for step in STEPS:
            if file := getattr(self.definition, step).examples:
                if clash := set(self.definition.inputs) & set(EXAMPLE_FIELDS[step]):
                    place = self._place((step, "examples"))
                    raise InputError(f"{place}examples need the column {clash.pop()!r}; give that input another name.")
                examples[step] = read_rows(self._find(file), [*self.definition.inputs, *EXAMPLE_FIELDS[step]])
        return examples

    @cached_property
    def checks(self) -> tuple[Scorer, ...]:
        return tuple(self._scorer(use, ("checks", n, "use")) for n, use in enumerate(self.definition.checks))

    @cached_property
    def metric(self) -> Scorer:
        if self.definition.metric:
            return self._scorer(self.definition.metric, ("metric", "use"))
        if not self.definition.checks:
            raise InputError(f"{self._place(())}nothing scores this task. Add [[checks]] or a [metric].")
        return Scorer("checks", self.assignment(with_checks=True).check)

    @cached_property
    def splits(self) -> Splits:
        splits = self._read_splits()
        shown = [row for rows in self._examples.values() for row in rows]
        require_disjoint({"the steps' examples": shown, "dev": splits.dev, "test": splits.test}, self.definition.inputs)
        return splits

    def _read_splits(self) -> Splits:
        data, inputs = self.definition.data, self.definition.inputs
        if data is None:
            raise InputError(f'{self._place(())}the task has no rows. Add data = "rows.csv", or pass --data.')
        if not isinstance(data, DataFiles):
            return split(self._named_rows(data), inputs, self.definition.split_seed)
        rows = [self._named_rows(getattr(data, name)) for name in SPLITS]
        require_disjoint({f"{n} ({getattr(data, n)})": part for n, part in zip(SPLITS, rows, strict=True)}, inputs)
        return Splits(*rows)

    def read(self, rows: Rows, *, labelled: bool = True) -> list[Row]:
        """Rows from a file or a list, checked for this task's fields."""
        label = self.definition.label
        fields = [*self.definition.inputs, *([label] if label and labelled else [])]
        if isinstance(rows, str | PathLike):
            return read_rows(Path(rows), fields)
        return checked_rows(((f"row {number}", row) for number, row in enumerate(rows, 1)), fields)

    def _named_rows(self, name: str) -> list[Row]:
        return self.read(self._from_python(self._rows, name) if name.startswith(IN_PYTHON) else self._find(name))

    def _scorer(self, use: Use, key: Key) -> Scorer:
        if use.use.startswith(IN_PYTHON):
            return Scorer(use.use.rpartition(":")[2], self._from_python(self._functions, use.use))
        try:
            code = self._find(use.code_file) if use.code_file else None
            return scorer_for(use, code, label=self.definition.label, is_check=key[0] == "checks")
        except InputError as error:
            raise InputError(f"{self._place(key)}{error}") from error.__cause__

    def _from_python(self, held: Mapping[str, Any], name: str) -> Any:
        if name not in held:
            raise InputError(
                f"{name.rpartition(':')[2]} of the task {self.name!r} was given in Python and is in no file. "
                "Pass the task again: redraft.load(variant, task=task)."
            )
        return held[name]

    def _place(self, key: Key) -> str:
        return f"{place_of(self.source, key)}: " if self.source else ""

    def _name_scorer(self, scoring: Scoring) -> Any:
        if not callable(scoring):
            return scoring
        name = f"{IN_PYTHON}{len(self._functions)}:{getattr(scoring, '__name__', type(scoring).__name__)}"
        self._functions[name] = scoring
        return name

    def _name_data(self, data: Rows | Mapping[str, Rows] | None, name: str = "data") -> Any:
        if isinstance(data, Mapping):
            return {part: self._name_data(rows, part) for part, rows in data.items()}
        if data is None or isinstance(data, str | PathLike):
            return data and str(data)
        self._rows[IN_PYTHON + name] = data
        return IN_PYTHON + name


def built_in_tasks() -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(built_in_folder().glob("*/task.toml"))}


def built_in_folder() -> Path:
    return Path(str(resources.files("redraft.data"))).resolve()
