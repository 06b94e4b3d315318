"""How far the vote, the step scorer and the judge can be trusted, on cases whose answer is known.

    python benchmarks/scorers.py {votes,steps,judge} --datasets DIR

`votes` calls no model.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import redraft
from redraft.core.errors import BadReplyError
from redraft.core.threads import DEFAULT_THREADS, in_order
from redraft.evaluation.stats import mean_interval
from redraft.metrics.answers import numeric_match
from redraft.metrics.numbers import last_number
from redraft.models.judge import judging, wins
from redraft.models.metered import MeteredLM
from redraft.programs.steps.step_scores import MOST_STEPS, StepScorer, StepScores
from redraft.programs.steps.votes import plurality

STEP_ROWS = 100


def show(name: str, scores: Sequence[float]) -> None:
    low, high = mean_interval(scores)
    print(f"| {name} | {len(scores)} | {100 * fmean(scores):.1f} [{100 * low:.1f}, {100 * high:.1f}] |")


def votes(folder: Path, _: MeteredLM) -> None:
    """Four real models' solutions to each GSM8K test question, which the data set marks right or wrong."""
    rows = list(map(json.loads, (folder / "gsm8k_model_solutions.jsonl").read_text("utf-8").splitlines()))
    agrees, single, voted, reranked, ceiling = [], [], [], [], []
    for row in rows:
        solutions = [value for value in row.values() if isinstance(value, dict)]
        answers = [last_number(solution["solution"]) for solution in solutions]
        right = [float(solution["is_correct"]) for solution in solutions]
        agrees += [float(_matches(row, solution["solution"]) == solution["is_correct"]) for solution in solutions]
        single.append(fmean(right))
        voted.append(right[plurality(answers)])
        reranked.append(right[plurality(answers, right)])
        ceiling.append(max(right))
    show("numeric_match agrees with the data set's mark", agrees)
    show("A solution at random", single)
    show("The vote", voted)
    show("The weighted vote, with the oracle's weights", reranked)
    show("The oracle's ceiling", ceiling)


def _matches(row: dict, solution: str) -> bool:
    return numeric_match(row, solution, label="ground_truth").passed


def steps(folder: Path, model: MeteredLM) -> None:
    """MR-GSM8K, where people marked each solution's first wrong step."""
    every = json.loads((folder / "mr_gsm8k.json").read_text("utf-8"))
    rows = random.Random(0).sample([row for row in every if len(row["steps"]) <= MOST_STEPS], STEP_ROWS)
    scorer = StepScorer(redraft.Task.load("math").spec(with_checks=False), model)

    def scored(row: dict) -> StepScores | None:
        try:
            return scorer.score_steps({"question": row["problem"]}, row["steps"])
        except BadReplyError:
            return None

    found = list(in_order(scored, rows, DEFAULT_THREADS))
    named = [scores and (-1 if scores.first_bad is None else scores.first_bad) for scores in found]
    right = [float(step == row["label"]) for step, row in zip(named, rows, strict=True)]
    show("The scorer names the first wrong step, or none", right)
    show("It finds no wrong step", [float(step == -1) for step in named])
    commonest = Counter(row["label"] for row in every).most_common(1)[0][0]
    show(f"Always {commonest}", [float(row["label"] == commonest) for row in rows])
    # Reranking needs only the order. Each solution is in one pair, so that the pairs are independent.
    sound, flawed = (
        [scores.rating for scores, row in zip(found, rows, strict=True) if scores and (row["label"] == -1) == is_sound]
        for is_sound in (True, False)
    )
    show("It rates a sound solution over a flawed one", [float(a > b) for a, b in zip(sound, flawed, strict=False)])


def judge(folder: Path, model: MeteredLM) -> None:
    """A dialogue's own model-written reply, against another dialogue's. A tie counts a half."""
    task = redraft.Task.load("dialogue")
    rows, describe = task.splits.test, task.spec(with_checks=False).describe
    pairs = [(row, rows[n - 1]["response"]) for n, row in enumerate(rows)]

    def by_rubric(pair: tuple[dict, str]) -> float:
        own, other = (task.metric(pair[0], text).value for text in (pair[0]["response"], pair[1]))
        return 0.5 if own == other else float(own > other)

    def by_preference(pair: tuple[dict, str]) -> float:
        return wins(model, task.definition.brief, describe(pair[0]), pair[0]["response"], pair[1]) / 2

    with judging(lambda: model):
        show("The rubric judge prefers the fitting reply", list(in_order(by_rubric, pairs, DEFAULT_THREADS)))
        show("The pairwise judge does", list(in_order(by_preference, pairs, DEFAULT_THREADS)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (votes, steps, judge)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data files")
    parser.add_argument("--model")
    parser.add_argument("--api-base")
    options = parser.parse_args()
    parts[options.part](options.datasets, redraft.connect(options.model, api_base=options.api_base))
