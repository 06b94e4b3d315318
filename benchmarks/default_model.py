"""Compare two embedded models' untuned drafts on dev rows, to choose the default.

python benchmarks/default_model.py --datasets DIR [--rows 16]
"""

import argparse
import time
from pathlib import Path

from public_tasks import disfl_qa, hard8, snips

import redraft
from redraft.evaluation.runner import run_rows
from redraft.evaluation.stats import paired

MODELS = ("local:HuggingFaceTB/SmolLM2-1.7B-Instruct", "local:HuggingFaceTB/SmolLM3-3B")


def drafts(model: str, tasks: list[redraft.Task], rows: int) -> dict[str, tuple[list[float], float]]:
    """For each task, the rows' scores and the CPU seconds that a row took."""
    lm, found = redraft.connect(model, cache=False), {}
    lm("Hi", max_tokens=1)  # Loading is not timed.
    for task in tasks:
        started = time.process_time()
        program = redraft.SelfRefine(task, lm, rounds=0)
        report = run_rows(program, task.splits.dev[:rows], task.metric, threads=8)
        found[task.name] = report.scores, (time.process_time() - started) / report.n
    lm.inner.engine.close()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--models", nargs=2, default=MODELS)
    args = parser.parse_args()
    tasks = [load(args.datasets) for load in (hard8, snips, disfl_qa)]
    first, second = (drafts(model, tasks, args.rows) for model in args.models)
    print(f"| Task | {' | '.join(args.models)} | Gain | CPU seconds a row |\n|---|--:|--:|---|--:|")
    for name in first:
        (before, slow), (after, slower) = first[name], second[name]
        difference = paired(after, before)
        gain = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * x for x in (difference.mean, *difference.interval)))
        means = " | ".join(f"{100 * sum(scores) / len(scores):.1f}" for scores in (before, after))
        print(f"| {name} | {means} | {gain} | {slow:.1f}, {slower:.1f} |")


if __name__ == "__main__":
    main()
