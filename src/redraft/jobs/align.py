"""Tune a task's judge to people's ratings, test it once on held-out ones, and store it."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from redraft.alignment.agreement import Readings, agreements, calibrate, constant_guess
from redraft.alignment.cautions import chance_warning
from redraft.alignment.ratings import Kind, Ratings, Verdict, read_ratings
from redraft.alignment.search import JudgeSearch, most_candidates
from redraft.core.errors import InputError, ModelError
from redraft.core.files import require_writable, write_output
from redraft.core.progress import OnProgress, Progress
from redraft.core.text import counted
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Amount, Budget, Usage
from redraft.evaluation.stats import Difference, mean_interval, paired
from redraft.evaluation.verdicts import outcome
from redraft.jobs.evaluate import job, require_limits
from redraft.metrics.aligned import DEFAULT_RUBRIC, Agreement, AlignedJudge, JudgePrompt, Rating
from redraft.models.connect import Model
from redraft.models.meter import Meter, metering
from redraft.models.metered import MeteredLM
from redraft.tasks.task import Task
from redraft.variants.model_options import ModelOptions

GUESS, UNTUNED, ALIGNED = "constant guess", "untuned judge", "aligned judge"
MOST_COMMENTS = 100
# The most ratings of each split that are judged under a cap which may not pay for all of them.
SAMPLE = {"train": 100, "dev": 100, "test": 400}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Aligned:
    """The result of `align`. `task` has the aligned judge as its metric.

    `dev` has the share of pairs that each candidate put in people's order, and `test` each judge's agreement on each
    held-out input.
    """

    task: Task
    judge: AlignedJudge
    kind: Kind
    chosen: str
    dev: dict[str, float]
    test: dict[str, list[float]]
    notes: tuple[str, ...]
    usage: Usage

    def over(self, other: str) -> Difference:
        """The aligned judge's lead over the "untuned judge" or the "constant guess"."""
        return paired(self.test[ALIGNED], self.test[other])

    def to_json(self) -> dict[str, Any]:
        test = {name: {"agreement": fmean(each), "interval": mean_interval(each)} for name, each in self.test.items()}
        for name in (GUESS, UNTUNED):
            test[name]["aligned_over_this"] = self.over(name).model_dump()
        return {
            "model": self.judge.model,
            "kind": self.kind,
            "ratings": self.judge.agreement.ratings,
            "chosen": self.chosen,
            "dev": self.dev,
            "test": test,
            "notes": self.notes,
            "usage": self.usage.model_dump(),
        }

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {100 * fmean(each):.1f}" for name, each in self.test.items())
        return f"<Aligned on {self.kind}: {scores}>"


def align(
    task: Task | str | os.PathLike[str],
    ratings: Any,
    model: Model | ModelOptions | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    budget: Budget | None = None,
    threads: int = DEFAULT_THREADS,
    on_progress: OnProgress | None = None,
) -> Aligned:
    """`redraft align`. `ratings` is a file, rows, or a folder or mapping of train, dev and test.

    The judge is written to `out`. Compile the result's `task` to use it as the metric.
    """
    task = task if isinstance(task, Task) else Task.load(task, aligned=False)
    require_limits(budget, threads)
    if out:
        require_writable(Path(out), task.source, ratings)
    every, lm = read_ratings(task.definition, ratings, columns), _judge_model(task, ModelOptions.of(model))
    budget, untuned = budget or Budget(), _untuned(task)
    rated = _affordable(every, budget)
    search_budget = _search_budget(budget, rated)
    expected = min(_most_calls(rated), budget.max_calls or _most_calls(rated))
    logger.info("Aligning on %s takes at most %s.", counted(len(rated.verdicts), "rating"), counted(expected, "call"))
    with job([lm], budget, threads) as meter:
        lm.source()  # A local model's download draws its bar before ours.
        search = JudgeSearch(rated, lm, threads, _reporter(meter, expected, on_progress))
        with metering(search_budget):
            search.run(untuned)
        if all(reading is None for one in search.candidates for read in one.readings for reading in read):
            causes = " ".join(_lost_calls(search)[-1:])
            raise ModelError(f"{lm.name} gave no verdict that could be read, on any dev rating. {causes}")
        scores = {UNTUNED: search.read(f"Testing the {UNTUNED}", untuned, rated.test), ALIGNED: _test_best(search)}
    result = _result(task, search, every, scores, meter.usage)
    if out:
        write_output(Path(out), result.judge.model_dump_json(indent=2) + "\n")
    return result


def _result(task: Task, search: JudgeSearch, every: Ratings, scores: dict[str, Readings], usage: Usage) -> Aligned:
    rated, best = search.ratings, search.best
    guess = constant_guess([*rated.train, *rated.dev])
    scores = {GUESS: [[guess] * len(verdict) for verdict in rated.test], **scores}
    test = {name: agreements(rated.kind, rated.test, scored, guess) for name, scored in scores.items()}
    lead = paired(test[ALIGNED], test[GUESS])
    agreement = Agreement(
        ratings=len(rated.test),
        aligned=fmean(test[ALIGNED]),
        untuned=fmean(test[UNTUNED]),
        guess=fmean(test[GUESS]),
        over_guess=lead.interval,
        beats_guess=outcome(lead) == "better",
    )
    judge = AlignedJudge(
        model=search.lm.name,
        inputs=task.definition.inputs,
        prompt=best.prompt,
        calibration=calibrate(rated.dev, best.readings),
        agreement=agreement,
        comments=_comments(every),
    )
    notes = [chance_warning(agreement), *_lost_calls(search)]
    if (used := len(rated.verdicts)) < (given := len(every.verdicts)):
        notes.append(f"To fit the cap, {used:,} of the {given:,} ratings were judged. With no cap, all of them are.")
    if not search.finished:
        notes.append("The cap ended the search early.")
    dev = {candidate.name: candidate.concordance for candidate in search.candidates}
    return Aligned(task.with_judge(judge), judge, rated.kind, best.name, dev, test, tuple(filter(None, notes)), usage)


def _lost_calls(search: JudgeSearch) -> list[str]:
    """Return a note for each stage that lost calls, with their commonest cause."""
    return [
        f"{stage}: {counted(len(causes), 'call')} gave nothing usable ({Counter(causes).most_common(1)[0][0]})."
        for stage, causes in search.lost.items()
        if causes
    ]


def _test_best(search: JudgeSearch) -> Readings:
    """Return the best candidate's calibrated scores for the test ratings."""
    scale = calibrate(search.ratings.dev, search.best.readings)
    readings = search.read(f"Testing the {ALIGNED}", search.best.prompt, search.ratings.test)
    return [[None if reading is None else scale(reading) for reading in read] for read in readings]


def _comments(rated: Ratings) -> tuple[Rating, ...]:
    """The comments that find fault, lowest rating first. A compile tries them as critiques."""
    faults = [rating for verdict in rated.verdicts for rating in verdict if rating.comment and rating.value < 1]
    return tuple(sorted(faults, key=lambda rating: rating.value)[:MOST_COMMENTS])


def _untuned(task: Task) -> JudgePrompt:
    """The task's `judge` metric, as it would be asked."""
    definition = task.definition
    angles = next((getattr(use, "angles", None) for use in definition.metrics if use.use == "judge"), None)
    rubric = {name: meaning for name, meaning in definition.rubric.items() if not angles or name in angles}
    return JudgePrompt(brief=definition.brief, rubric=rubric or DEFAULT_RUBRIC)


def _judge_model(task: Task, model_options: ModelOptions) -> MeteredLM:
    """The model that was asked for, or else the one that the task names for its judge, or else the default."""
    named = next((getattr(use, "model", None) for use in task.definition.metrics if use.use == "judge"), None)
    if model_options.model is None and named:
        return model_options.other(named)
    return model_options.main()


def _texts(verdicts: list[Verdict]) -> int:
    return sum(map(len, verdicts))


def _most_calls(rated: Ratings) -> int:
    """One pass over train, each candidate on dev, two judges on test, and a call to write guidelines."""
    return _texts(rated.train) + most_candidates(rated.kind) * _texts(rated.dev) + 2 * _texts(rated.test) + 1


def _affordable(rated: Ratings, budget: Budget) -> Ratings:
    """Return all the ratings, or a sample of them if the budget may not pay for all."""
    if not budget.but(max_calls=None).capped and not budget.passed_by(Amount(calls=_most_calls(rated))):
        return rated
    return Ratings(rated.kind, *(getattr(rated, name)[:most] for name, most in SAMPLE.items())).checked()


def _search_budget(budget: Budget, rated: Ratings) -> Budget:
    """Return the budget less the test's share. Test calls may be the longest, so their tokens and cost count double."""
    dev_calls, test_calls, expected = _texts(rated.dev), 2 * _texts(rated.test), _most_calls(rated)
    if budget.max_calls is not None and budget.max_calls < 2 * dev_calls + test_calls:
        raise InputError(
            f"trying one judge beside the untuned one and testing both takes {2 * dev_calls + test_calls} calls, and "
            f"the whole search about {expected}. Raise the cap."
        )
    calls = None if budget.max_calls is None else budget.max_calls - test_calls
    return budget.share(1 - 2 * test_calls / (expected + test_calls)).but(max_calls=calls)


def _reporter(meter: Meter, expected: int, on_progress: OnProgress | None) -> Callable[[str], None]:
    """Reports every call, under the stage that was last announced."""

    def announce(stage: str) -> None:
        if on_progress:
            meter.on_spend = lambda spent: on_progress(
                Progress(stage=stage, done=spent.calls, total=expected, replayed=meter.replayed)
            )

    return announce
