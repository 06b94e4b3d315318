"""DSPy's own optimizers, run on redraft's programs under the same budget.

They get the same help as the critique optimizer: fixed drafts, a search in one round, repeated requests at no cost,
and the same choice of rounds afterwards. Only the way that they find a prompt differs.
"""

import contextlib
import io
import logging
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from redraft.core.errors import BudgetSpentError, InputError, ModelError, RedraftError
from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.evaluation.runner import run_row
from redraft.models.adapter import ADAPTER, usable_demos
from redraft.models.connect import as_metered
from redraft.models.meter import metering
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.cases import draft_cases
from redraft.optimizers.compare import best_depth, decide
from redraft.optimizers.drafter import draft_dev_rows
from redraft.optimizers.loop import loop_of, with_prompts
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.report import Example, Tried
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program

# Each dev row takes a critique, and about half of the rows also take a new rewrite.
CALLS_PER_ROW = 1.5
CALLS_PER_TRAIN_ROW = 25
DEMOS = 4
NO_ERROR_LIMIT = 10**6


class Peer(Optimizer):
    @property
    def most_demos(self) -> int:
        return DEMOS if self.demos is None else self.demos

    def stages(self, student: Program) -> list[str]:
        return ["optimizer", "depth"]

    def search_for(self, student: Program, trials: Trials) -> Candidate:
        drafts = self.keep(Candidate("the untuned draft", {"rounds": 0}))
        draft_dev_rows(trials, drafts)
        trials.programs[self.name] = with_prompts(student, self._run_peer(student, trials))
        tuned = self.keep(Candidate(self.name, base=self.name))
        trials.begin("depth", "Choosing the number of rounds on dev rows")
        alone = tuned.but("the tuned drafter alone", rounds=0) if "draft" in self.tune else drafts
        trials.evaluate(alone)
        loop = best_depth(trials, tuned, student.rounds)
        return decide(trials, "final", alone, [loop] if loop else [])

    def _run_peer(self, student: Program, trials: Trials) -> Program:
        """Return one round of the student's loop, with the prompts that DSPy's optimizer chose."""
        trials.begin("optimizer", "Drafting train rows")
        train_rows = max(4, int(trials.calls_left // CALLS_PER_TRAIN_ROW), min(12, int(trials.calls_left // 12)))
        cases = draft_cases(trials, trials.program(Candidate("", {"rounds": 0})), trials.train[:train_rows])
        if not cases:
            raise ModelError("the model wrote no usable draft of a train row.")
        self._trials, self._dev, trials.drafted_train_rows = trials, trials.dev[: trials.plan.dev_rows], len(cases)
        self._fault: InputError | None = None
        # Without a threshold, bootstrapping takes any score above 0 for a success.
        self._threshold = max(median(case.score.value for case in cases), 1e-6)
        self._writer = as_metered(self.teacher) if self.teacher else student.models[0]
        refines = student.critic is not None and student.settings.rounds > 0
        program = loop_of(student) if refines else student.with_settings(rounds=0)
        unfrozen = program.with_settings()
        for name, step in program.steps.items():
            step._compiled = name not in self.tune  # DSPy leaves a compiled module alone.
        examples = [self._example(student, row) for row in (*(case.row for case in cases), *self._dev)]
        calls = int(trials.calls_left)
        share = self.budget.but(max_calls=calls * trials.typical_call.calls)
        trials.announce(f"Searching with {self.name}")
        with metering(share), dspy.context(lm=self._writer, adapter=dspy.settings.adapter or ADAPTER), _quiet():
            try:
                found = self._compile(program, examples[: len(cases)], examples[len(cases) :], calls)
            except Exception as error:
                if isinstance(error, RedraftError) and not isinstance(error, BudgetSpentError | dspy.AdapterParseError):
                    raise
                trials.notes.append(f"{self.name} ended early, with no result: {error}")
                found = program
        if self._fault:
            raise self._fault
        return self._adopt(unfrozen, found)

    def _wanted(self, student: Program) -> Sequence[str] | None:
        """Tune only the critic by default, because a budget that is spread over three prompts is too small for each."""
        loops = student.critic is not None and student.settings.rounds > 0
        return self.wanted or (["critique"] if loops else None)

    def _compile(self, program: Program, train: list[Any], dev: list[Any], calls: int) -> Program:
        raise NotImplementedError

    def _example(self, student: Program, row: Row) -> dspy.Example:
        return dspy.Example(row).with_inputs(*student.spec.inputs)

    def _judge(self, example: dspy.Example, result: Any, *_: Any) -> dspy.Prediction:
        if not isinstance(result, Trajectory) or result.stop_reason == "budget":
            # A candidate that the cap cut short must not win on the rows that it never finished.
            return dspy.Prediction(score=0.0, feedback="No answer was produced.")
        try:
            score = self._trials.grade(example.toDict(), result.output)
        except InputError as error:
            # DSPy would score the row 0 and go on. Keep the error to raise later, and refuse all further calls.
            self._fault, self._trials.meter.closed = error, True
            raise
        return dspy.Prediction(score=score.value, feedback=score.feedback or f"The answer scored {score.value:.2f}.")

    def _score(self, example: dspy.Example, result: Any, *_: Any) -> float:
        return float(self._judge(example, result).score)

    def _adopt(self, program: Program, found: Program) -> Program:
        """Copy only the prompts, because DSPy's optimizers leave their own state on the program that they return."""
        for name in self.tune:
            ours, theirs = program.steps[name].predict, found.steps[name].predict
            ours.signature = ours.signature.with_instructions(theirs.signature.instructions)
            whole = usable_demos(ours.signature, theirs.demos)[: self.most_demos]
            plain = [
                {key: to_jsonable_python(demo[key]) for key in ours.signature.fields if key in demo} for demo in whole
            ]
            ours.demos = [Example(fields=fields, origin=self.name).as_demo() for fields in plain]
        return program

    def _record_tried(self, tried: list[tuple[Program, float]]) -> None:
        """Record the candidates. One that the cap cut short is left out, as its score says nothing about its prompt."""
        best = max(range(len(tried)), key=lambda index: tried[index][1], default=None)
        kept = [index for index, (program, _) in enumerate(tried) if index == best or self._ran_all_of_dev(program)]
        if len(kept) < 2:
            self._trials.notes.append(
                f"{self.name} found no candidate to run on dev beside the untuned prompt. Either its budget was "
                "too small, or its proposals were unreadable or no better, which a stronger --teacher may fix."
            )
        for index in kept:
            name, rows, score = f"{self.name} {index + 1}", len(self._dev), tried[index][1]
            tied = score == max(other for _, other in tried)
            outcome = "chosen" if index == best else "no better" if tied else "scored lower"
            self._trials.tried.append(Tried.checked(name=name, stage="peer", outcome=outcome, rows=rows, score=score))

    def _ran_all_of_dev(self, program: Program) -> bool:
        with metering() as meter:
            meter.closed = True  # Only a request that was made already gets an answer.
            return all(run_row(program, row, None).status != "skipped" for row in self._dev)


class Bootstrap(Peer):
    name = "bootstrap"

    def _compile(self, program: Program, train: list[Any], dev: list[Any], calls: int) -> Any:
        return dspy.BootstrapFewShot(
            self._score,
            metric_threshold=self._threshold,
            max_bootstrapped_demos=self.most_demos,
            max_labeled_demos=0,
            max_errors=NO_ERROR_LIMIT,
        ).compile(program, trainset=train)


class RandomSearch(Peer):
    name = "random-search"

    def _compile(self, program: Program, train: list[Any], dev: list[Any], calls: int) -> Any:
        found = dspy.BootstrapFewShotWithRandomSearch(
            self._score,
            metric_threshold=self._threshold,
            max_bootstrapped_demos=max(1, self.most_demos),
            max_labeled_demos=0,
            # Ask for more candidates than the budget allows, so that all of it is used.
            num_candidate_programs=max(1, calls // len(dev)),
            num_threads=self.threads,
            max_errors=NO_ERROR_LIMIT,
        ).compile(program, trainset=train, valset=dev)
        self._record_tried([(tried["program"], tried["score"] / 100) for tried in found.candidate_programs])
        return found


class Mipro(Peer):
    name = "mipro"

    def _compile(self, program: Program, train: list[Any], dev: list[Any], calls: int) -> Any:
        candidates = min(6, max(2, calls // 100))
        batch = max(2, len(dev) // 3)
        # Every fourth trial is a run on all of dev.
        trials = (calls - 10 * candidates - CALLS_PER_ROW * len(dev)) / (CALLS_PER_ROW * (batch + len(dev) / 4))
        found = dspy.MIPROv2(
            self._score,
            prompt_model=self._writer,
            task_model=self._writer,
            auto=None,
            num_candidates=candidates,
            max_bootstrapped_demos=self.most_demos,
            max_labeled_demos=0,
            metric_threshold=self._threshold,
            num_threads=self.threads,
            max_errors=NO_ERROR_LIMIT,
            seed=self.seed,
        ).compile(
            program,
            trainset=train,
            valset=dev,
            num_trials=max(2, int(trials)),
            minibatch_size=batch,
            minibatch_full_eval_steps=4,
            # This option would show the model redraft's source code, which says nothing about the task.
            program_aware_proposer=False,
        )
        self._record_tried([(tried["program"], tried["score"] / 100) for tried in found.candidate_programs])
        return found


class Simba(Peer):
    name = "simba"

    def _compile(self, program: Program, train: list[Any], dev: list[Any], calls: int) -> Any:
        # SIMBA takes no validation set, and its examples must come from train rows only.
        batch, candidates = min(len(train), 8), 3
        # SIMBA samples whole runs, drafts included, then tries each candidate on the batch and on all of train.
        step_calls = 3 * batch * candidates + CALLS_PER_ROW * (batch * (candidates + 1) + len(train))
        return dspy.SIMBA(
            metric=self._judge,
            bsize=batch,
            num_candidates=candidates,
            max_steps=max(1, int(calls // step_calls)),
            max_demos=self.most_demos,
            prompt_model=self._writer,
            num_threads=self.threads,
        ).compile(program, trainset=train, seed=self.seed)


class Gepa(Peer):
    name = "gepa"

    def _compile(self, program: Program, train: list[Any], dev: list[Any], calls: int) -> Any:
        end = self._trials.calls_left - calls
        found = dspy.GEPA(
            self._judge,
            # GEPA's budget counts rows, and many need no new call. So a callback stops it when the calls run out.
            max_metric_calls=3 * calls,
            gepa_kwargs={"stop_callbacks": lambda state: self._trials.calls_left - end < len(dev)},
            reflection_lm=self._writer if self._writer.is_reasoning_model else self._writer.copy(temperature=1.0),
            reflection_minibatch_size=min(len(train), 4),
            num_threads=self.threads,
            track_stats=True,
            seed=self.seed,
        ).compile(program, trainset=train, valset=dev)
        results = found.detailed_results
        self._record_tried(list(zip(results.candidates, results.val_aggregate_scores, strict=True)))
        return found


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence DSPy's optimizers, which print, draw bars, and log a traceback for each call that the cap refuses."""
    loggers = [logging.getLogger(name) for name in ("dspy", "optuna")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
