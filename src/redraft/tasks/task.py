"""A task, from a TOML file, a built-in's name or Python."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any, Self

from redraft.core.errors import InputError, unknown_name
from redraft.core.value import Row
from redraft.metrics import READ_LABEL
from redraft.metrics.aligned import AlignedJudge
from redraft.tasks.credentials import require_no_secret
from redraft.tasks.judge_file import with_judge, with_judge_files
from redraft.tasks.output import OutputType
from redraft.tasks.parts import Scoring as Scoring
from redraft.tasks.parts import TaskParts, define, name_code
from redraft.tasks.records import by_split, records_of
from redraft.tasks.rows import Shape, has_columns, read_rows
from redraft.tasks.schema import (
    EXAMPLE_FIELDS,
    IN_PYTHON,
    SPLITS,
    STEPS,
    DataFiles,
    Feedback,
    Pick,
    StepName,
    TaskFile,
)
from redraft.tasks.scorer import Scorer
from redraft.tasks.spec import TaskSpec
from redraft.tasks.splits import Splits, require_disjoint, split
from redraft.tasks.toml import read_task_file

# A path, or rows in Python: dicts, `dspy.Example`s, a DataFrame or a Hugging Face dataset.
Rows = str | PathLike[str] | Iterable[Any]


class Task:
    """The arguments are the task file's keys. Checks and the metric may also be functions, and data may be rows.

    `output` may be a pydantic model, and `drafter` a `dspy.Module` that takes the inputs as keywords.

    `data` is one file or list, which is split by `split_seed`, or a mapping of train, dev and test.
    `group` names a column: rows with one value in it stay in one split, and count as one observation.
    """

    def __init__(
        self,
        name: str,
        brief: str,
        inputs: Sequence[str],
        *,
        data: Rows | Mapping[str, Rows] | None = None,
        program: str | None = None,
        label: str | None = None,
        lists: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        where: Mapping[str, bool | int | str] | None = None,
        needs: Sequence[str | PathLike[str]] = (),
        output: type | str | Mapping[str, Any] | None = None,
        checks: Sequence[Scoring] = (),
        reviewers: Sequence[Scoring] = (),
        metric: Scoring | list[Scoring] | None = None,
        feedback: Feedback | None = None,
        pick: Pick = "last",
        drafter: Callable[..., Any] | None = None,
        rubric: Mapping[str, str] | None = None,
        draft: Mapping[str, str] | None = None,
        critique: Mapping[str, str] | None = None,
        refine: Mapping[str, str] | None = None,
        reply_tokens: int | None = None,
        split_seed: int = 0,
        group: str | None = None,
    ) -> None:
        functions: dict[str, Any] = {}
        self._rows: dict[str, Sequence[Mapping[str, Any]]] = {}
        self.definition = define(
            functions,
            name=name,
            brief=brief,
            inputs=inputs,
            program=program,
            label=label,
            data=self._name_data(data),
            lists=lists,
            columns=columns or {},
            where=where or {},
            needs=[str(file) for file in needs],
            output=output,
            checks=checks,
            reviewers=reviewers,
            metric=metric,
            pick=pick,
            feedback=feedback,
            rubric=rubric or {},
            draft=draft or {},
            drafter=drafter,
            critique=critique or {},
            refine=refine or {},
            reply_tokens=reply_tokens,
            split_seed=split_seed,
            group=group,
        )
        self._find: Callable[[str], Path] = Path.cwd().joinpath
        self.parts = TaskParts(self.definition.but(data=None), self._find, functions, folders=(*self._data_folders(),))
        vars(self).update(vars(self._with_default_metric()))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @classmethod
    def from_signature(cls, source: Any, *, name: str | None = None, **options: Any) -> Self:
        """From a DSPy signature, or from a module, which then drafts. `options` are those of `Task`."""
        from redraft.tasks.from_dspy import (  # DSPy is slow to import.
            drafter_in,
            signature_of,
            task_arguments,
        )

        signature = signature_of(source)
        arguments: Row = task_arguments(signature) | {"drafter": drafter_in(source)}
        given: Row = {**arguments, "name": name or arguments["name"], **options}
        task = cls(**given)
        task.parts = task.parts.with_signature(signature, has_own_output="output" in options)
        task.definition = task.parts.definition.but(data=task.definition.data)
        return task._with_default_metric()

    @classmethod
    def from_spec(cls, spec: TaskSpec) -> Self:
        """Return the task that a program was built for. It has no data."""
        task = cls.from_definition(spec.origin.definition, spec.origin.find)
        task.parts = spec.origin
        return task

    @classmethod
    def load(cls, name_or_path: str | PathLike[str], *, aligned: bool = True) -> Self:
        """A task file, a folder that holds `task.toml`, or a built-in task. `aligned` reads in its aligned judge."""
        name = str(name_or_path)
        path = Path(name) / "task.toml" if Path(name).is_dir() else Path(name)
        if path.suffix == ".json":
            raise InputError(f"{path} is no task file. Open a variant with redraft.load.")
        if not path.is_file():
            if name not in built_in_tasks():
                if path.suffix or ("/" in name and name.partition("/")[0] not in built_in_tasks()):
                    raise InputError(f"{path} does not exist. Check the path, or start a task with `redraft init`.")
                raise InputError(f"{unknown_name('task', name, built_in_tasks())} Or name a task file.")
            path = built_in_tasks()[name]
        definition = with_judge_files(read_task_file(path), path) if aligned else read_task_file(path)
        task = cls.from_definition(definition, path.resolve().parent.joinpath, path)
        return task._with_default_metric() if aligned else task

    @classmethod
    def from_definition(
        cls, definition: TaskFile, find: Callable[[str], Path], source: Path | None = None, folders: Sequence[Path] = ()
    ) -> Self:
        """`find` gives the path of a file that the definition names. Its databases may be in the `folders`."""
        task = cls.__new__(cls)
        task.definition, task._find, task._rows = definition, find, {}
        folders = (*task._data_folders(), *([source.resolve().parent] if source else []), *folders)
        task.parts = TaskParts(definition.but(data=None), find, source=source, folders=folders)
        return task

    def spec(self, *, with_checks: bool) -> TaskSpec:
        """Return what a program may see of this task."""
        return replace(self.parts.spec(with_checks=with_checks), examples=self._examples)

    @property
    def source(self) -> Path | None:
        """The task file, if the task was loaded from one."""
        return self.parts.source

    @property
    def checks(self) -> tuple[Scorer, ...]:
        return self.parts.checks

    @property
    def metric(self) -> Scorer:
        return self.parts.metric

    @property
    def scoring_code(self) -> list[str]:
        return self.parts.scoring_code

    @property
    def output_type(self) -> OutputType | None:
        return self.parts.output_type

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

    def with_judge(self, judge: AlignedJudge) -> Self:
        """The same task, scored by an aligned judge."""
        return self._with(with_judge(self.definition, judge, "the judge"))

    def with_reply_tokens(self, tokens: int | None) -> Self:
        """The same task with this limit on each reply. `None` leaves it as it is."""
        if tokens in (None, self.definition.reply_tokens):
            return self
        return self._with(self.definition.but(reply_tokens=tokens))

    def with_data(self, data: Rows | Mapping[str, Rows], columns: Mapping[str, str] | None = None) -> Self:
        """The same task on other rows: a file, a list, three of them, or a folder of train, dev and test files.

        `columns` maps a field to its column in them, where the names differ.
        """
        task = copy.copy(self)
        task._rows = {}
        vars(task).pop("splits", None)
        if isinstance(data, str | PathLike) and Path(data).is_dir():
            data = split_files(Path(data))
        named = task._name_data(data)
        first = next(iter(named.values()), "") if isinstance(named, Mapping) else named
        columns = self.shape(task._rows.get(first, first), columns).columns
        task.definition = self.definition.but(data=named, columns=columns)
        given = {name: Path(name).resolve() for name in task.definition.data_files}
        task._find = lambda name: given.get(name) or self.parts.find(name)
        task = task._with(task.definition, folders=(*task._data_folders(), *self.parts.folders))
        return task._with_default_metric() if task.parts.signature else task

    def with_metric(self, metric: Scoring | list[Scoring]) -> Self:
        """Return the task with another metric. If that needs a label and none is named, it is the output's column."""
        functions = dict(self.parts.functions)
        definition = self.definition.but(metric=name_code(functions, metric))
        require_no_secret(definition)
        # `field_match` reads a column for each of several outputs.
        readers = READ_LABEL - {"field_match"} if len(definition.outputs) > 1 else READ_LABEL
        if not definition.label and any(use.use in readers for use in definition.metrics):
            definition = definition.but(label=next(iter(definition.outputs), None))
        task = self._with(with_judge_files(definition, None), functions=functions)
        vars(task).pop("splits", None)
        return task

    def _with_default_metric(self) -> Self:
        """Name `field_match` as the metric of a typed output that has labels and no metric.

        The name is written into the definition, so a stored variant that names no metric is still scored by its checks.
        """
        definition, is_labelled = self.definition, bool(self.definition.label)
        if definition.metric or not definition.output:
            return self
        if str(definition.output).startswith(IN_PYTHON) and self.output_type and self.output_type.is_text:
            return self
        if not is_labelled and definition.outputs and definition.data:
            with suppress(InputError):  # Bad rows are reported when they are used.
                rows = self._named_rows(definition.data_files[0])
                is_labelled = any(name in row for row in rows for name in definition.outputs)
        return self._with(definition.but(metric="field_match")) if is_labelled else self

    def _with(self, definition: TaskFile, **changes: Any) -> Self:
        """Return a copy with this definition, and with these changes to its parts."""
        task = copy.copy(self)
        task.definition, task.parts = definition, replace(self.parts, definition=definition.but(data=None), **changes)
        return task

    def _data_folders(self) -> Iterator[Path]:
        for file in self.definition.data_files:
            with suppress(InputError):  # A variant runs without its rows.
                if not file.startswith(IN_PYTHON):
                    yield self._find(file).parent

    @cached_property
    def _examples(self) -> dict[StepName, list[Row]]:
        examples: dict[StepName, list[Row]] = {step: [] for step in STEPS}
        for step in STEPS:
            if file := getattr(self.definition, step).examples:
                if clash := set(self.definition.inputs) & set(EXAMPLE_FIELDS[step]):
                    place = self.parts.place((step, "examples"))
                    raise InputError(f"{place}examples need the column {clash.pop()!r}; give that input another name.")
                shape = Shape([*self.definition.inputs, *EXAMPLE_FIELDS[step]], self.definition.lists)
                examples[step] = read_rows(self._find(file), shape)
        return examples

    @cached_property
    def splits(self) -> Splits:
        splits = self._read_splits()
        shown = [row for rows in self._examples.values() for row in rows]
        require_disjoint({"the steps' examples": shown, "dev": splits.dev, "test": splits.test}, self.definition.inputs)
        return splits

    def _read_splits(self) -> Splits:
        data, inputs = self.definition.data, self.definition.inputs
        if data is None:
            raise InputError(f'{self.parts.place(())}the task has no rows. Add data = "rows.csv", or pass --data.')
        if not isinstance(data, DataFiles):
            return split(self._named_rows(data), inputs, self.definition.split_seed, self.definition.group)
        rows = [self._named_rows(getattr(data, name)) for name in SPLITS]
        named = {f"{n} ({getattr(data, n)})": part for n, part in zip(SPLITS, rows, strict=True)}
        require_disjoint(named, inputs, self.definition.group)
        return Splits(*rows)

    def read(self, rows: Rows, columns: Mapping[str, str] | None = None, *, labelled: bool = True) -> list[Row]:
        """Rows from a file or a list, checked for this task's fields."""
        rows = rows if isinstance(rows, str | PathLike) else records_of(rows)
        return read_rows(rows, self.shape(rows, columns, labelled=labelled))

    def shape(self, rows: Rows, columns: Mapping[str, str] | None = None, *, labelled: bool = True) -> Shape:
        """With no `columns`, those of the task's own data apply if these rows have them."""
        definition = self.definition
        every = [*definition.inputs, *filter(None, [definition.label])]
        fields = every if labelled else definition.inputs
        if strange := [field for field in columns or () if field not in every]:
            raise InputError(f"--map: {unknown_name('field', strange[0], every)}")
        chosen = {field: column for field, column in (columns or definition.columns).items() if field in fields}
        defaults = definition.defaults | self.parts.defaults
        shape = Shape(fields, definition.lists, chosen, definition.label if labelled else None, defaults)
        shape = shape._replace(where=definition.where if labelled else {})
        return shape if columns or not chosen or has_columns(rows, shape) else shape._replace(columns={})

    def _named_rows(self, name: str) -> list[Row]:
        rows = self.parts.from_python(self._rows, name) if name.startswith(IN_PYTHON) else self._find(name)
        return self.read(rows, self.definition.columns)

    def _name_data(self, data: Rows | Mapping[str, Rows] | None, name: str = "data") -> Any:
        if isinstance(data, Mapping):
            parts = {part: self._name_data(rows, part) for part, rows in by_split(data).items()}
            return parts["train"] if list(parts) == ["train"] else parts
        if data is None or isinstance(data, str | PathLike):
            return data and str(data)
        self._rows[IN_PYTHON + name] = records_of(data)
        return IN_PYTHON + name


def split_files(folder: Path) -> dict[str, Path]:
    """A folder's `train.*`, `dev.*` and `test.*`."""
    found = {name: sorted(folder.glob(f"{name}.*")) for name in SPLITS}
    for name, files in found.items():
        if len(files) != 1:
            raise InputError(
                f"{folder} has {len(files)} files named {name}.*. A folder of rows has one for each split."
            )
    return {name: files[0] for name, files in found.items()}


def built_in_tasks() -> dict[str, Path]:
    """A folder's other task files are other forms of it, such as `math/program`."""
    paths = built_in_folder().glob("*/*.toml")
    return dict(sorted((f"{path.parent.name}/{path.stem}".removesuffix("/task"), path) for path in paths))


def built_in_folder() -> Path:
    return Path(str(resources.files("redraft.data"))).resolve()
