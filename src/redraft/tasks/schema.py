"""The task file's keys. A variant stores its task in the same shape."""

from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from redraft.core.value import Value
from redraft.metrics import RUN_CODE

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# The path to a value in a task file, such as ("checks", 1, "use").
Key = tuple[int | str, ...]
Feedback = Literal["checks", "self"]
Pick = Literal["last", "best", "pairwise"]
StepName = Literal["draft", "critique", "refine"]
STEPS: tuple[StepName, ...] = ("draft", "critique", "refine")
# The columns of a step's `examples` file, beside the task's inputs.
EXAMPLE_FIELDS = {"draft": ("output",), "critique": ("draft", "critique"), "refine": ("draft", "feedback", "output")}
SPLITS = ("train", "dev", "test")
# Stands in for a function or rows that were given in Python, and so are in no file.
IN_PYTHON = "python:"


def misplaced(key: str) -> str:
    """In TOML, a key that is added at the end of a file joins the last table."""
    return f"`{key}` is a key of the task itself; move it above the first [table]"


class Use(Value):
    """A check or metric: a built-in's name or `file.py:function`. Other keys are its options."""

    model_config = ConfigDict(extra="allow")

    use: Text
    weight: float = Field(default=1.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"use": value} if isinstance(value, str) else value

    @property
    def is_required(self) -> bool:
        """Whether it has `required = true`. That is kept among the options, since a function may have one so named."""
        return (self.model_extra or {}).get("required") is True

    def without_required(self) -> "Use":
        """Return a copy without `required = true` or `false`."""
        kept = {key: value for key, value in self if not (key == "required" and isinstance(value, bool))}
        return Use(**kept)

    @property
    def code_file(self) -> str | None:
        file = self.use.rpartition(":")[0]
        return file if file.endswith(".py") else None


class StepPrompt(Value):
    """A `[draft]`, `[critique]` or `[refine]` table."""

    role: str = ""
    instructions: str = ""
    model: str | None = None
    examples: Text | None = None


class DraftPrompt(StepPrompt):
    """`start` names an input that is the first draft; `module` a DSPy module of the user's that writes it."""

    start: Text | None = None
    module: Text | None = None

    @model_validator(mode="after")
    def _one_source(self) -> "DraftPrompt":
        if self.start and self.module:
            raise ValueError("give `start` or `module`, not both")
        if self.examples and self.module:
            raise ValueError("a `module` keeps its own prompts, so put the `examples` in its demos")
        return self


class DataFiles(Value):
    train: Text
    dev: Text
    test: Text


class TaskFile(Value):
    format: Literal[1] = 1
    name: Annotated[str, StringConstraints(pattern=r"^\w[\w .-]*$", max_length=100)]
    brief: Text
    inputs: tuple[Text, ...] = Field(min_length=1)
    program: Text | None = None
    label: Text | None = None
    lists: tuple[Text, ...] = ()
    defaults: dict[Text, Any] = {}
    output: Text | dict[str, Any] | None = None
    outputs: tuple[Text, ...] = ()
    data: DataFiles | Text | None = None
    needs: tuple[Text, ...] = ()
    columns: dict[Text, Text] = {}
    where: dict[Text, bool | int | str] = {}
    split_seed: int = 0
    group: Text | None = None
    feedback: Feedback | None = None
    pick: Pick = "last"
    reply_tokens: int | None = Field(default=None, gt=0)
    rubric: dict[Text, Text] = {}
    checks: tuple[Use, ...] = ()
    reviewers: tuple[Use, ...] = ()
    metric: Use | tuple[Use, ...] | None = None
    draft: DraftPrompt = DraftPrompt()
    critique: StepPrompt = StepPrompt()
    refine: StepPrompt = StepPrompt()

    @field_validator("inputs")
    @classmethod
    def _usable_inputs(cls, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if "self" in inputs:
            raise ValueError('"self" can\'t be a keyword argument; give that input another name')
        if len(set(inputs)) < len(inputs):
            raise ValueError("an input is named twice")
        return inputs

    @field_validator("label")
    @classmethod
    def _label_is_no_input(cls, label: str | None, known: Any) -> str | None:
        if label and label.casefold() in map(str.casefold, known.data.get("inputs", ())):
            raise ValueError(f"{label!r} is also an input, so the model would see the answer; take it out of inputs")
        return label

    @field_validator("rubric")
    @classmethod
    def _holds_no_setting(cls, rubric: dict[str, str]) -> dict[str, str]:
        for key, values in (("pick", Pick), ("feedback", Feedback)):
            if rubric.get(key) in get_args(values):
                raise ValueError(misplaced(key))
        return rubric

    @field_validator("draft")
    @classmethod
    def _starts_from_an_input(cls, draft: DraftPrompt, known: Any) -> DraftPrompt:
        if draft.start and draft.start not in known.data.get("inputs", [draft.start]):
            raise ValueError(f"start = {draft.start!r} is not one of the inputs")
        if known.data.get("program") and (draft.start or draft.module or draft.examples):
            raise ValueError("a `program` writes its own drafts, so leave out `start`, `module` and `examples`")
        return draft

    @property
    def module_name(self) -> str | None:
        """The name of the user's own DSPy module: a whole program, or a drafter."""
        return self.program or self.draft.module

    @property
    def metrics(self) -> tuple[Use, ...]:
        """What scores the task: its metric, else its checks, else a judge of its rubric."""
        if self.metric:
            return (self.metric,) if isinstance(self.metric, Use) else self.metric
        return self.checks or ((Use(use="judge"),) if self.rubric else ())

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that may hold a row's expected output."""
        return (self.label,) if self.label else self.outputs

    @property
    def runs_outputs(self) -> bool:
        """Whether a built-in check or metric runs what the model writes."""
        return any(use.use in RUN_CODE for use in (*self.checks, *self.reviewers, *self.metrics))

    @property
    def data_files(self) -> list[str]:
        if isinstance(self.data, DataFiles):
            return [self.data.train, self.data.dev, self.data.test]
        return [self.data] if self.data else []

    @property
    def files(self) -> list[str]:
        names = [*self.data_files, *self.needs, *(str(use.code_file) for use in self.code_uses)]
        return [name for name in dict.fromkeys(names) if not name.startswith(IN_PYTHON)]

    @property
    def code_uses(self) -> list[Use]:
        named = [Use(use=name) for name in (self.output, self.module_name) if isinstance(name, str)]
        return [use for use in (*self.checks, *self.reviewers, *self.metrics, *named) if use.code_file]
