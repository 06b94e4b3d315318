"""The variant format: enough to run without the training data, and no pickle, key or endpoint."""

import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, SerializeAsAny, ValidationError, ValidationInfo, field_validator

from redraft.core.errors import InputError
from redraft.core.files import digest, write_output
from redraft.core.usage import Price
from redraft.core.value import Value, explain
from redraft.optimizers.report import Example
from redraft.programs.migrations import FORMAT
from redraft.programs.pipeline import Pipeline
from redraft.programs.registry import METHODS, method_named
from redraft.programs.settings import Settings
from redraft.tasks.decode import read_text
from redraft.tasks.limits import MAX_VARIANT_BYTES, parse_json
from redraft.tasks.schema import TaskFile
from redraft.tasks.task import built_in_folder

BUILT_IN = "built-in:"


class ModelState(Value):
    """A step's model.

    Attributes:
        served: Whether it was reached at an address of the user's, which must be given again.
        other_server: Whether that address differed from the drafter's.
        decoding: The decoding settings of a `dspy.LM`, or `None` for a model that was given by name.
    """

    model: str
    served: bool = False
    other_server: bool = False
    decoding: dict[str, Any] | None = None


class PredictorState(Value):
    """The prompt of a predictor in a user's module. `config` has its own decoding settings, and `lm` its own model."""

    instructions: str
    descriptions: dict[str, str] = {}
    demos: tuple[dict[str, Any], ...] = ()
    criteria: dict[str, Any] = {}
    config: dict[str, Any] = {}
    lm: ModelState | None = None


class StepState(ModelState):
    """A step's model and prompt. With `nearest`, a request shows only that many of the examples.

    If the step is a user's module, `predictors` has the prompts of its predictors, by their paths.
    """

    instructions: str
    examples: tuple[Example, ...] = ()
    nearest: NonNegativeInt = 0
    predictors: dict[str, PredictorState] = {}


class FileRef(Value):
    """A file that the task names. On disk, `path` is relative to the variant."""

    path: str
    sha256: str


class Variant(Value):
    format: Literal[1, 2] = 1
    task: TaskFile
    method: str = "self-refine"
    adapter: str = "lean"
    settings: SerializeAsAny[Settings]
    steps: dict[str, StepState]
    files: dict[str, FileRef] = {}
    # Of a pipeline: the refiners inside it, by their paths in the module.
    refiners: dict[str, "Variant"] = {}
    # Short hashes of the inputs of its train and dev rows, between spaces. They are no part of the id.
    tuned_on: str = ""
    # The prices that the compile was given, by model name. They are not part of the id.
    prices: dict[str, Price] = {}

    @field_validator("settings", mode="before")
    @classmethod
    def _of_the_method(cls, settings: Any, known: ValidationInfo) -> Any:
        if (method := known.data.get("method")) not in (*METHODS, Pipeline.name):
            raise ValueError(f"the method {method!r} is unknown. Install the plugin that has it, or a newer redraft")
        return method_named(method).settings_type.model_validate(settings)

    @property
    def id(self) -> str:
        """A hash of the content, wherever the variant and its task's files are kept."""
        content = self.model_dump(mode="json", exclude={"files", "prices", "tuned_on"}, exclude_defaults=True)
        return digest([content, {name: file.sha256 for name, file in self.files.items()}])[:12]

    @property
    def all_steps(self) -> dict[str, StepState]:
        """Its steps, and those of a pipeline's refiners under names such as `answer/critique`."""
        inner = {f"{path}/{name}": state for path, own in self.refiners.items() for name, state in own.steps.items()}
        return self.steps | inner

    @property
    def name(self) -> str:
        return f"{self.task.name}-{self.id}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the variant to a file. A variant that was there is kept beside it as `NAME.ID.json`."""
        try:
            earlier = self.load(path).id
        except InputError:
            earlier = None
        write_output(Path(path), self.to_text(Path(path).resolve().parent), earlier)

    def to_text(self, folder: Path | None) -> str:
        """The JSON for a file in `folder`. With no folder, it gives away none of this machine's paths."""
        stored: dict[str, Any] = {"format": self.format, "id": self.id, **self.model_dump(mode="json")}
        for file in stored["files"].values():
            path = Path(file["path"])
            if path.is_relative_to(built_in_folder()):
                file["path"] = BUILT_IN + path.relative_to(built_in_folder()).as_posix()
            elif folder is not None and path.drive == folder.drive:
                file["path"] = Path(os.path.relpath(path, folder)).as_posix()
            else:
                file["path"] = path.name
        return json.dumps(stored, indent=2, ensure_ascii=False) + "\n"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_text(read_text(Path(path), MAX_VARIANT_BYTES), str(path), Path(path).resolve().parent)

    @classmethod
    def from_text(cls, text: str, place: str, folder: Path) -> Self:
        try:
            stored = parse_json(text, place)
        except json.JSONDecodeError as error:
            raise InputError(f"{place}:{error.lineno}: not valid JSON ({error.msg}). Compile it again.") from None
        if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
            raise InputError(f"{place} is not a variant. `redraft compile` writes one.")
        if stored["format"] > FORMAT:
            raise InputError(f"{place} is in format {stored['format']}, from a newer redraft. Upgrade to open it.")
        stored.pop("id", None)
        try:
            variant = cls.model_validate(stored)
        except ValidationError as error:
            raise InputError(explain(error, lambda _: f"{place}: ")) from None
        lacking = [name for name in ("draft", *variant.task.files) if name not in (*variant.steps, *variant.files)]
        if lacking:
            raise InputError(f"{place}: the entry for {lacking[0]!r} is missing. Compile it again.")
        return variant.but(files={n: file.but(path=_absolute(file.path, folder)) for n, file in variant.files.items()})


def _absolute(path: str, folder: Path) -> str:
    base = built_in_folder() if path.startswith(BUILT_IN) else folder
    return os.path.normpath(base / path.removeprefix(BUILT_IN))
