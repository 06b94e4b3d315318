"""Training a step scorer, or process reward model (Math-Shepherd, arXiv 2312.08935).

The model learns to give the prompted scorer's yes-or-no reply, so it needs no extra head and runs on the local engine.
"""

import json
import logging
import random
from collections import Counter
from pathlib import Path

from redraft.core.errors import BadReplyError, InputError
from redraft.core.files import digest
from redraft.core.value import Row
from redraft.evaluation.report import Report, RowResult
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.optimizers.training.attempts import CUT_OFF, Writer
from redraft.optimizers.training.labelled_steps import NONE_WRONG, Solution, label_by_completions, read_solutions
from redraft.optimizers.training.rows import Collected, TrainingRow
from redraft.optimizers.training.student import Student
from redraft.optimizers.training.training import Count, Options, Stage, Training
from redraft.programs.methods.best_of_n import BestOfN
from redraft.programs.program import Program
from redraft.programs.steps.step_scores import StepScorer, numbered, verdict_keys
from redraft.tasks.splits import input_key, split

CONSTANT = "constant guess"
logger = logging.getLogger(__name__)


class PrmOptions(Options):
    epochs: Count = 1
    completions: Count = 8
    steps: Path | None = None
    columns: dict[str, str] = {}


class Prm(Training):
    name = "prm"
    options_type = PrmOptions

    @property
    def base(self) -> MeteredLM:
        return self.program.lm

    def check(self) -> None:
        self._solver = self.teacher or self.program
        if self.options.steps:
            self._train, self._test = self._split_file()
        else:
            super().check()

    def collect_first(self) -> Collected:
        if self.options.steps:
            collected = self.collect("steps", self.base, self._train, lambda solution: [self._row(solution, "file")])
        else:
            collected = self.collect(
                "steps", self.base, self.rows, lambda row: [self._row(one, "completions") for one in self._label(row)]
            )
        if len({_first_wrong(row) for row in collected.rows}) == 1:
            logger.warning("Every solution has the same label, so the scorer can learn only a constant.")
        return collected

    def train(self, student: Student) -> Stage:
        collected = self.collect_first()
        self.stages.append(Stage(collected, self.learn(student, collected), dev=None))
        return self.stages[-1]

    def using(self, model: MeteredLM) -> Program:
        """Return best-of-N with this model as its scorer. Any other method can name the model as its `scorer` too."""
        program = BestOfN(self.task, self._solver.lm, drafter=self._solver.drafter.deepcopy(), feedback="self")
        program.settings = program.settings.but(scorer=model.name)
        program.scorer = StepScorer(program.spec, model)
        return program

    def test(self, trained: MeteredLM, limit: int | None, calls: float) -> list[Report]:
        """Score each model by how often it finds a held-out solution's first wrong step, or rightly finds none."""
        if self.options.steps:
            solutions = self._test[:limit]
            solutions = solutions[: int(min(len(solutions), calls / 2))]
        else:
            with metering(self.budget and self.budget.share(1 / 2)):
                labelled = self.each("Labelling test rows", self.task.splits.test[:limit], self._label)
            solutions = [solution for found in labelled for solution in found or ()]
        commonest = Counter(map(_first_wrong, self.stages[0].collected.rows)).most_common(1)[0][0]
        constant = Report(name=CONSTANT, rows=tuple(_result(solution, commonest) for solution in solutions))
        return [self._accuracy("base", self.base, solutions), self._accuracy("trained", trained, solutions), constant]

    def why_none(self, stage: str) -> str:
        return "the model wrote no usable solution. Raise --reply-tokens, or name a stronger --teacher."

    def _label(self, row: Row) -> list[Solution]:
        writer = Writer(self._solver, self.grade, None, self.options.drafts, self.options.seed)
        texts = dict.fromkeys(draft.text for draft in writer.sampled(row, greedy_too=True) if draft.origin != CUT_OFF)
        return [label_by_completions(self._solver, row, text, self.grade, self.options.completions) for text in texts]

    def _split_file(self) -> tuple[list[Solution], list[Solution]]:
        """Split the file's solutions. A third of the problems is held out, as are the task's dev and test rows."""
        definition = self.task.definition
        solutions = read_solutions(self.options.steps, definition, self.options.columns)
        random.Random(definition.split_seed).shuffle(solutions)
        held_out = split([solution.inputs for solution in solutions], definition.inputs, definition.split_seed).test
        held_out += [*self.task.splits.dev, *self.task.splits.test] if definition.data else []
        keys = {input_key(row, definition.inputs) for row in held_out}
        train = [solution for solution in solutions if input_key(solution.inputs, definition.inputs) not in keys]
        test = [solution for solution in solutions if input_key(solution.inputs, definition.inputs) in keys]
        if not train or not test:
            raise InputError(f"{self.options.steps} has too few problems to train on some and hold out others.")
        wrong = sum(solution.first_wrong != NONE_WRONG for solution in solutions)
        logger.info("Of %d solutions, %d have a wrong step, and %d are held out.", len(solutions), wrong, len(test))
        return train[: self.options.train_rows], test

    def _row(self, solution: Solution, origin: str) -> TrainingRow:
        scorer = StepScorer(self.program.spec, self.base)
        prompt = scorer.messages(solution.inputs, solution=numbered(solution.steps))
        verdicts = {
            key: "yes" if solution.first_wrong == NONE_WRONG or index < solution.first_wrong else "no"
            for index, key in enumerate(verdict_keys(len(solution.steps)))
        }
        return TrainingRow(prompt=prompt, chosen=json.dumps(verdicts), origin=origin)

    def _accuracy(self, name: str, model: MeteredLM, solutions: list[Solution]) -> Report:
        scorer = StepScorer(self.program.spec, model)

        def judge(solution: Solution) -> list[RowResult]:
            try:
                with metering() as meter:
                    first_bad = scorer.score_steps(solution.inputs, solution.steps).first_bad
            except BadReplyError as error:
                return [_result(solution, None).but(status="error", error=str(error), error_kind="bad_reply")]
            return [_result(solution, NONE_WRONG if first_bad is None else first_bad).but(usage=meter.usage)]

        found = self.each(f"Scoring {name} on held-out solutions", solutions, judge)
        return Report(name=name, rows=tuple(result for results in found for result in results or ()))


def _first_wrong(row: TrainingRow) -> int:
    try:
        verdicts = list(json.loads(row.chosen).values())
    except (ValueError, AttributeError):
        raise InputError(
            f'a step scorer\'s `chosen` is a JSON object of "yes" and "no", but a row has {row.chosen[:40]!r}.'
        ) from None
    return verdicts.index("no") if "no" in verdicts else NONE_WRONG


def _result(solution: Solution, guess: int | None) -> RowResult:
    return RowResult(
        key=digest(solution)[:16], inputs=solution.inputs, output=str(guess), score=float(guess == solution.first_wrong)
    )
