"""The file of an aligned judge, and how it becomes a task's metric.

Its content is copied into the task's definition. So a variant carries its judge, and scores under two different
alignments are never paired.
"""

import json
from importlib import resources
from pathlib import Path

from pydantic import ValidationError

from redraft.core.errors import InputError
from redraft.core.value import explain
from redraft.metrics.aligned import FORMAT, AlignedJudge
from redraft.tasks.decode import read_text
from redraft.tasks.schema import TaskFile, Use

SUFFIX = ".judge.json"
ALIGNED = "aligned_judge"
JUDGES = ("judge", ALIGNED)


def read_judge(path: Path) -> AlignedJudge:
    try:
        stored = json.loads(read_text(path))
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise InputError(f"{path} is not an aligned judge. `redraft align` writes one.")
    if stored["format"] > FORMAT:
        raise InputError(f"{path} is in format {stored['format']}, from a newer redraft. Upgrade to open it.")
    try:
        return AlignedJudge.model_validate(stored)
    except ValidationError as error:
        raise InputError(explain(error, lambda _: f"{path}: ")) from None


def judge_path(task: TaskFile, source: Path) -> Path:
    """Where the task of this file looks for its judge: the file that its metric names, or else one beside it.

    A built-in task's is in the working folder.
    """
    if named := [name for use in task.metrics if (name := _file_of(use))]:
        return source.parent / named[0]
    if source.resolve().is_relative_to(Path(str(resources.files("redraft.data"))).resolve()):
        return Path(task.name + SUFFIX)
    return source.with_suffix(SUFFIX)


def with_judge_files(task: TaskFile, source: Path | None) -> TaskFile:
    """The task with the judges that its metrics name read in, or else with the one at `judge_path`, if it is there."""
    if any(map(_file_of, task.metrics)):
        return _with_metrics(task, [_read_in(use, task, source.parent if source else Path()) for use in task.metrics])
    if source and takes_a_judge(task) and (path := judge_path(task, source)).is_file():
        return with_judge(task, read_judge(path), str(path))
    return task


def takes_a_judge(task: TaskFile) -> bool:
    """Whether an aligned judge becomes the metric unasked: the task names no metric, or a judge is among them."""
    return task.metric is None or any(use.use in JUDGES for use in task.metrics)


def with_judge(task: TaskFile, judge: AlignedJudge, place: str) -> TaskFile:
    """The task with the aligned judge in the place of the untuned one, or else as the whole metric."""
    uses = task.metrics if task.metric and takes_a_judge(task) else (Use(use=ALIGNED),)
    return _with_metrics(task, [_use(judge, use, task, place) if use.use in JUDGES else use for use in uses])


def judge_of(task: TaskFile) -> AlignedJudge | None:
    """The aligned judge among the task's metrics."""
    stored = next((getattr(use, "judge", None) for use in task.metrics if use.use == ALIGNED), None)
    return AlignedJudge.model_validate(stored) if isinstance(stored, dict) else None


def _file_of(use: Use) -> str | None:
    name = getattr(use, "judge", None)
    return name if use.use == ALIGNED and isinstance(name, str) else None


def _read_in(use: Use, task: TaskFile, folder: Path) -> Use:
    if (name := _file_of(use)) is None:
        return use
    if strange := [option for option in use.model_extra or () if option != "judge"]:
        raise InputError(f"{ALIGNED} has no option {strange[0]!r}. It runs as it was aligned, on the same model.")
    if not (folder / name).is_file():
        raise InputError(f"{folder / name} does not exist. `redraft align` writes it.")
    return _use(read_judge(folder / name), use, task, name)


def _use(judge: AlignedJudge, old: Use, task: TaskFile, place: str) -> Use:
    if set(judge.inputs) != set(task.inputs):
        raise InputError(
            f"{place} was aligned on the inputs {', '.join(judge.inputs)}, and the task has {', '.join(task.inputs)}. "
            "Remove the file, and align again."
        )
    # The content is hashed into variant ids, so a field that the file lacks must stay out of it.
    content = judge.model_dump(mode="json", exclude_none=True)
    return Use.checked(use=ALIGNED, weight=old.weight, judge=content, model=judge.model)


def _with_metrics(task: TaskFile, uses: list[Use]) -> TaskFile:
    return task.but(metric=tuple(uses) if len(uses) > 1 else uses[0])
