"""The base class of all kinds of training: collect a stage's rows once, train on them, and score the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from redraft.core.errors import BadReplyError, BudgetSpentError, InputError, ModelError, RedraftError
from redraft.core.files import digest, write_output
from redraft.core.progress import OnProgress, Progress
from redraft.core.text import counted
from redraft.core.threads import in_order
from redraft.core.usage import Budget
from redraft.core.value import Row, Value
from redraft.evaluation.report import Report
from redraft.evaluation.runner import Grader, run_rows
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.optimizers.optimizer import can_tune_drafter
from redraft.optimizers.training.hyperparameters import Lora
from redraft.optimizers.training.rows import SUFFIX, Collected, TrainingRow
from redraft.optimizers.training.student import Learned, Student
from redraft.programs.methods.draft import Draft
from redraft.programs.program import Program
from redraft.programs.steps.step import Step
from redraft.tasks.task import Task

Item = TypeVar("Item")
Found = TypeVar("Found")
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]


class NoRowsError(RedraftError):
    """Collecting finished, and found no rows worth training on."""


class Options(Value):
    epochs: Count = 3
    learning_rate: Share = 3e-4
    drafts: Count = 2
    train_rows: Count | None = None
    seed: int = Field(default=0, ge=0, lt=2**31)


@dataclass(frozen=True)
class Stage:
    """One stage of a training: its rows, the model that was trained on them, and that model's dev report."""

    collected: Collected
    learned: Learned
    dev: Report | None


@dataclass
class Training:
    """One training. `program` is the target with the model to train, and `teacher` is the target with a stronger one.

    `recipe` identifies those two and the metric. `budget` caps the calls for collecting each stage's rows.
    """

    name: ClassVar[str]
    options_type: ClassVar[type[Options]]
    task: Task
    program: Program
    teacher: Program | None
    options: Any
    folder: Path
    recipe: str
    budget: Budget | None
    threads: int
    on_progress: OnProgress
    stages: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raise an error before any call if this training can't work."""
        if not can_tune_drafter(self.program) or not isinstance(self.program.drafter, Step):
            raise InputError("this task's drafts come from its input or from a module of your own, so none is trained.")
        self.prepare_rows()

    def prepare_rows(self) -> None:
        self.grade = Grader(self.task.metric)
        # A row that is an example in the prompt would teach copying.
        rows = [row for row in self.task.splits.train if not self.program.steps[self.step].has_example_of(row)]
        self.rows = rows[: self.options.train_rows]

    @property
    def step(self) -> str:
        """The step whose model is trained."""
        return "draft"

    @property
    def base(self) -> MeteredLM:
        lm: MeteredLM = self.program.steps[self.step].lm
        return lm

    def collect_first(self) -> Collected:
        """Collect the first stage's rows, which need no trained model."""
        raise NotImplementedError

    def train(self, student: Student) -> Stage:
        """Train, add each stage to `stages`, and return the one to keep."""
        raise NotImplementedError

    def using(self, model: MeteredLM) -> Program:
        """Return the program to score and save, with `model` in the step that is trained."""
        program = Draft(self.task, drafter=self.program.drafter.deepcopy())
        program.drafter.model = model
        return program

    def test(self, trained: MeteredLM, limit: int | None, calls: float) -> list[Report]:
        """Score the base model, the trained one and any other baseline, on as many test rows as `calls` allow."""
        each = 2 * self.using(trained).most_calls * (1 + self.task.metric.model_calls)
        rows = self.task.splits.test[:limit]
        rows = rows[: int(min(len(rows), calls / each))]
        return [self.score("base", self.base, rows, "test"), self.score("trained", trained, rows, "test")]

    def score(self, name: str, model: MeteredLM, rows: Sequence[Row], split: str) -> Report:
        def on_row(done: int) -> None:
            self.on_progress(Progress(stage=f"Scoring {name} on {split} rows", done=done, total=len(rows)))

        return run_rows(self.using(model), rows, self.grade, threads=self.threads, name=name, on_row=on_row)

    def dev_score(self, name: str, model: MeteredLM) -> Report:
        with metering(self.budget and self.budget.share(1 / 3)):
            return self.score(name, model, self.task.splits.dev, "dev")

    def collect(
        self, stage: str, writer: MeteredLM, items: Sequence[Item], make: Callable[[Item], list[TrainingRow]]
    ) -> Collected:
        """Return the stage's stored rows if they are complete and have the same recipe, or else collect them anew."""
        options = self.options.model_dump(exclude={"epochs", "learning_rate", "iterations"})
        recipe, path = digest([self.recipe, stage, writer.name, options, items]), self.file_of(stage)
        known = Collected.load(path) if path.exists() else None
        if known and known.recipe == recipe and not known.unfinished:
            return known
        with metering(self.budget):
            found = self.each(f"Collecting {stage}", items, make)
        rows = tuple(row for rows in found for row in rows or ())
        collected = Collected(stage=stage, recipe=recipe, tried=len(items), unfinished=found.count(None), rows=rows)
        if not rows:
            if collected.unfinished:
                raise InputError("the cap left no room to collect a training row. Raise it; finished calls are reused.")
            raise NoRowsError(f"nothing to train on from {counted(len(items), 'train row')}: {self.why_none(stage)}")
        self.folder.mkdir(exist_ok=True)
        write_output(path, collected.model_dump_json(indent=2))
        return collected

    def why_none(self, stage: str) -> str:
        raise NotImplementedError

    def each(self, doing: str, items: Sequence[Item], work: Callable[[Item], list[Found]]) -> list[list[Found] | None]:
        """Run `work` on each item. The result is `None` for an item that hit a cap or an outage."""
        outages: list[ModelError] = []

        def guarded(item: Item) -> list[Found] | None:
            try:
                return work(item)
            except BadReplyError:
                return []
            except ModelError as error:
                outages.append(error)
            except BudgetSpentError:
                pass
            return None

        found: list[list[Found] | None] = []
        for result in in_order(guarded, items, self.threads):
            found.append(result)
            self.on_progress(Progress(stage=doing, done=len(found), total=len(items)))
        if outages and not any(found):
            raise outages[0]
        return found

    def learn(
        self, student: Student, collected: Collected, start: Learned | None = None, lora: Lora | None = None
    ) -> Learned:
        def on_step(done: int, total: int) -> None:
            self.on_progress(Progress(stage=f"Training on {collected.stage}", done=done, total=total))

        lora = lora or Lora(self.options.epochs, self.options.learning_rate, self.options.seed)
        return student.learn(collected.rows, lora, start, on_step)

    def add_stage(self, collected: Collected, learned: Learned) -> Stage:
        self.stages.append(Stage(collected, learned, self.dev_score(collected.stage, learned.model)))
        return self.stages[-1]

    def file_of(self, stage: str) -> Path:
        return self.folder / f"{stage}{SUFFIX}"


def rose(dev: Report | None, before: Report | None) -> bool:
    return dev is not None and before is not None and dev.against(before).mean > 0
