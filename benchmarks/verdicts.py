"""How often a verdict is wrong, on seeded scores with a known true gain. No model is called."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import dspy
import numpy as np
from dspy.utils import DummyLM
from scipy.stats import binomtest

import redraft
from redraft.core.errors import ModelError
from redraft.core.score import Score
from redraft.core.usage import Usage
from redraft.evaluation.report import Report, RowResult
from redraft.evaluation.runner import run_rows
from redraft.evaluation.stats import ASSUMED_FLIPS, Difference, expected_sensitivity
from redraft.evaluation.verdicts import gate, gate_difference, outcome

Random = np.random.Generator
SIZES = (20, 50, 100, 500)
# Tries at a row before the simulated provider answers it.
NEVER = 100


class Scores(NamedTuple):
    """Two programs whose scores differ on a share `flips` of rows by chance, and on more rows by a true `gain`.

    A change is from 0 to 1 or back, or if `graded`, of a size drawn evenly from 0 to 0.5.
    """

    gain: float = 0.0
    flips: float = 0.2
    graded: bool = False

    def draw(self, rng: Random, rows: int) -> tuple[np.ndarray, np.ndarray]:
        share = abs(self.gain) / (0.25 if self.graded else 1)
        chance = min(self.flips, max(0.0, 1 - share)) / 2
        where = rng.random(rows)
        direction = np.select(
            [where < chance, where < 2 * chance, where < 2 * chance + share], [1, -1, np.sign(self.gain)]
        )
        if self.graded:
            before = rng.uniform(0, 0.5, rows) + 0.5 * (direction < 0)
            return before + direction * rng.uniform(0, 0.5, rows), before
        before = np.where(direction == 0, rng.random(rows) < 0.7, direction < 0).astype(float)
        return before + direction, before

    def difference(self, rng: Random, rows: int, copies: int = 1) -> Difference:
        after, before = (
            report(np.repeat(scores, copies), np.repeat(range(rows), copies)) for scores in self.draw(rng, rows)
        )
        return after.against(before)


class Case(NamedTuple):
    """`trial` says whether the event happened. Its rate should be at most `target`, or with `at_least`, no less."""

    event: str
    setting: str
    trial: Callable[[Random], bool]
    target: float
    at_least: bool = False


def report(scores: np.ndarray, inputs: np.ndarray, groups: np.ndarray | None = None) -> Report:
    names = [None] * len(scores) if groups is None else map(str, groups)
    usage = Usage()  # Left to its default, it is copied for each row, which takes most of a trial's time.
    rows = [
        RowResult(key=str(n), inputs={"q": int(q)}, score=score, group=group, usage=usage)
        for n, (score, q, group) in enumerate(zip(scores, inputs, names, strict=True))
    ]
    return Report(name="", rows=tuple(rows))


class Flaky(dspy.Module):
    """A drafter that answers with its row's score, after failing as often as `failures` says."""

    def __init__(self, scores: np.ndarray, failures: dict[int, int]) -> None:
        self.scores, self.failures = scores, failures

    def forward(self, q: str) -> str:
        if self.failures.get(int(q)):
            self.failures[int(q)] -= 1
            raise ModelError("HTTP 503")
        return str(self.scores[int(q)])


def clear(scores: Scores, rows: int, rng: Random, copies: int = 1) -> bool:
    return scores.difference(rng, rows, copies).clear


def clear_with_outages(model: dspy.BaseLM, rng: Random) -> bool:
    """Through the real runner. Nine of one side's 100 rows fail, each either once or for good."""
    task, rows = redraft.Task("outage", "Answer.", ["q"]), [{"q": str(n)} for n in range(100)]
    first = int(rng.integers(91))
    outage = {n: int(rng.choice([1, NEVER])) for n in range(first, first + 9)}
    programs = [
        redraft.SelfRefine(task, model, drafter=Flaky(scores, failures), rounds=0)
        for scores, failures in zip(Scores().draw(rng, 100), ({}, outage), strict=True)
    ]
    after, before = (run_rows(p, rows, lambda row, output: Score(float(output)), threads=1) for p in programs)
    return after.against(before).clear


def clear_in_groups(rng: Random) -> bool:
    """Thirty groups of 1 to 12 different inputs, which all score as their group does."""
    sizes = rng.integers(1, 13, 30)
    groups, inputs = np.repeat(range(30), sizes), np.arange(sizes.sum())
    after, before = (report(np.repeat(scores, sizes), inputs, groups) for scores in Scores(flips=0.5).draw(rng, 30))
    return after.against(before).clear


def covers(scores: Scores, rows: int, rng: Random) -> bool:
    low, high = scores.difference(rng, rows).interval
    return low <= scores.gain <= high


def promoted(scores: Scores, rows: int, margin: float, rng: Random) -> bool:
    new, current = (report(drawn, np.arange(rows)) for drawn in scores.draw(rng, rows))
    return gate(gate_difference(new, current), margin, proof=True).passed


def found_as_planned(rows: int, rng: Random) -> bool:
    gain = expected_sensitivity(range(rows)).detectable or 1.0
    return outcome(Scores(gain, ASSUMED_FLIPS).difference(rng, rows)) == "better"


def found_as_reported(scores: Scores, rows: int, rng: Random) -> bool:
    """One run with no gain says what it could have detected. A second, on new rows, has that gain."""
    sensitivity = scores.difference(rng, rows).sensitivity
    assert sensitivity is not None
    gain = min(sensitivity.detectable or 1.0, 0.25 if scores.graded else 1.0)
    return outcome(scores._replace(gain=gain).difference(rng, rows)) == "better"


def cases() -> Iterator[Case]:
    false = 'A false "clear"'
    yield Case(false, "100 graded rows", partial(clear, Scores(flips=0.6, graded=True), 100), 0.05)
    yield Case(false, "100 pass-or-fail rows", partial(clear, Scores(), 100), 0.05)
    yield Case(false, "20 pass-or-fail rows", partial(clear, Scores(flips=0.4), 20), 0.05)
    unused = redraft.connect(DummyLM([]), cache=False)
    yield Case(false, "an outage on 9 of one side's 100 rows", partial(clear_with_outages, unused), 0.05)
    yield Case(false, "50 inputs, each four times", partial(clear, Scores(flips=0.4), 50, copies=4), 0.05)
    yield Case(false, "30 groups of 1 to 12 rows", clear_in_groups, 0.05)
    kinds = {
        "pass-or-fail rows": Scores(0.1),
        "rows that change only when fixed": Scores(0.05, flips=0),
        "graded rows": Scores(0.05, flips=0.4, graded=True),
    }
    for kind, scores in kinds.items():
        for rows in SIZES:
            yield Case("The interval holds the true gain", f"{rows} {kind}", partial(covers, scores, rows), 0.93, True)
    passes = "`--require-proof` passes a variant 5 points worse"
    for rows, margin in ((20, 0), (100, 0), (20, 0.05), (500, 0.05)):
        setting = f"{rows} rows, `--margin {100 * margin:g}`"
        yield Case(passes, setting, partial(promoted, Scores(-0.05), rows, margin), 0.05)
    for rows in (20, 100):
        trial = partial(promoted, Scores(-0.05, flips=0, graded=True), rows, 0.05)
        yield Case(passes, f"{rows} graded rows, `--margin 5`", trial, 0.05)
    found = "A gain called detectable is found"
    for rows in (20, 100, 500):
        yield Case(found, f"{rows} rows, before a compile", partial(found_as_planned, rows), 0.8, True)
    for rows in (20, 100):
        yield Case(
            found, f"{rows} pass-or-fail rows, in the report", partial(found_as_reported, Scores(), rows), 0.8, True
        )
    graded = Scores(flips=0.4, graded=True)
    yield Case(found, "100 graded rows, in the report", partial(found_as_reported, graded, 100), 0.8, True)


def measure(case: Case, trials: int, seed: int) -> tuple[float, tuple[float, float]]:
    """The rate of the case's event, and the 95% interval that so many trials leave."""
    rng = np.random.default_rng([seed, *case.setting.encode()])
    events = sum(case.trial(rng) for _ in range(trials))
    return events / trials, tuple(binomtest(events, trials).proportion_ci(method="wilson"))


def table(trials: int, seed: int) -> Iterator[str]:
    yield "| Event | Setting | In 100 trials | Target |\n|---|---|---|---|"
    previous = None
    for case in cases():
        rate, (low, high) = measure(case, trials, seed)
        target = f"{'at least' if case.at_least else 'at most'} {100 * case.target:g}"
        event, target = (case.event, target) if case.event != previous else ("", "")
        previous = case.event
        yield f"| {event} | {case.setting} | {100 * rate:.1f} [{100 * low:.1f}, {100 * high:.1f}] | {target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="for each row of the table")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for line in table(options.trials, options.seed):
        print(line, flush=True)


if __name__ == "__main__":
    main()
