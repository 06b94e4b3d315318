"""A small model that escalates to a large one, against each of the two alone with the same prompt.

    python benchmarks/escalation.py --datasets DIR [--sets banking77 ...]

Each set is compiled with one round on its first 30 dev rows, and scored on its other dev rows. No model reads a test
row. The large model sees one prompt, once for each dev row. The numbers go to results/escalation/SET.json. Stop it
whenever you like: the same command resumes from the journal, which also keeps each call's first latency.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from public_tasks import SIX_SETS

import redraft
from redraft.core.files import write_text
from redraft.evaluation.stats import mean_interval
from redraft.evaluation.verdicts import points

DEV_ROWS = 30
RESAMPLES = 10_000
# The target: at most this many points below the large model alone, in at most this share of its time.
MOST_POINTS_LOST, MOST_TIME = 1, 0.5


def with_interval(seconds: np.ndarray, per: np.ndarray | None = None) -> list[float]:
    """Return the mean, or its ratio to the mean of `per` on the same rows, with a 95% bootstrap interval."""
    per = np.ones(len(seconds)) if per is None else per
    rows = np.random.default_rng(0).integers(len(seconds), size=(RESAMPLES, len(seconds)))
    ratios = seconds[rows].sum(axis=1) / per[rows].sum(axis=1)
    return [float(seconds.sum() / per.sum()), *np.quantile(ratios, [0.025, 0.975]).tolist()]


def measure(task: redraft.Task, small: Any, large: Any) -> dict[str, Any]:
    train, dev = task.splits.train, task.splits.dev
    data = {"train": train, "dev": dev[:DEV_ROWS], "test": dev[DEV_ROWS:]}
    # With one thread, a call's latency is the model's time on that call alone.
    result = redraft.compile(task, small, escalate=large, data=data, rounds=1, baselines=False, threads=1, track=False)
    held_out = result.held_out
    variant, strong = held_out.tuned, held_out.strong_alone
    if not held_out.sound or strong is None:
        raise SystemExit(f"{task.name}: {held_out.verdict}")
    reports = {"variant": variant, "small alone": held_out.drafts, "large alone": strong}
    seconds = {name: np.array([row.seconds for row in report.scored], dtype=float) for name, report in reports.items()}
    asked = [float("escalate" in row.usage.steps) for row in variant.scored]
    gain, time_share = variant.against(strong), with_interval(seconds["variant"], seconds["large alone"])
    return {
        "models": {"small": small.name, "large": large.name},
        "settings": result.variant.settings.summary(),
        "rows": variant.n,
        "arms": {
            name: {
                "score": [report.score, *report.interval],
                "seconds": with_interval(seconds[name]),
                "row_scores": report.scores,
                "row_seconds": seconds[name].round(3).tolist(),
            }
            for name, report in reports.items()
        },
        "escalated": [fmean(asked), *mean_interval(asked)],
        "points_over_large": points(gain),
        "share_of_large_time": time_share,
        "meets_target": round(100 * gain.mean, 9) >= -MOST_POINTS_LOST and time_share[0] <= MOST_TIME,
        "without_least_sure": variant.routing()["without_least_sure"],
        "notes": result.search.notes,
    }


def shown(values: list[float], scale: float = 100, digits: int = 1) -> str:
    middle, low, high = (f"{scale * value:.{digits}f}" for value in values)
    return f"{middle} [{low}, {high}]"


def report(name: str, found: dict[str, Any]) -> None:
    print(
        f"\n{name}, {found['rows']} held-out dev rows, with 95% intervals\n\n| | Score | Seconds a row |\n|---|---|---|"
    )
    for arm, values in found["arms"].items():
        print(f"| {arm} | {shown(values['score'])} | {shown(values['seconds'], 1, 2)} |")
    print(
        f"\nEscalated: {shown(found['escalated'])}% of rows. Against the large model alone: "
        f"{found['points_over_large']} points, in {shown(found['share_of_large_time'])}% of its time. "
        f"The target is {'met' if found['meets_target'] else 'missed'}.",
        *found["notes"],
        flush=True,
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--sets", nargs="+", choices=SIX_SETS, default=["banking77", "disfl_qa"])
    parser.add_argument("--small", default="local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--large", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--api-base", help="a server that has both models")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "escalation")
    options = parser.parse_args(arguments)
    small, large = (redraft.connect(name, api_base=options.api_base) for name in (options.small, options.large))
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.sets:
        found = measure(SIX_SETS[name](options.datasets), small, large)
        write_text(options.out / f"{name}.json", json.dumps(found, indent=1) + "\n")
        report(name, found)


if __name__ == "__main__":
    main()
