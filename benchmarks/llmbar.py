"""Align a judge on LLMBar's pairs (Zeng et al. 2024), beside MLflow's `judge.align`, and print the table of targets.

    python benchmarks/llmbar.py --datasets DIR [--arms ours mlflow] [--max-calls N]

A finished arm is skipped and an unfinished one resumes from the journal, so stop it whenever you like. Each arm
leaves ARM.json, with scores and no text.
"""

import argparse
import json
import logging
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

import redraft
from redraft import Budget, Task
from redraft.alignment.agreement import agreements
from redraft.alignment.ratings import read_ratings
from redraft.cli.terminal import progress
from redraft.core.errors import InputError, RedraftError
from redraft.core.files import write_text
from redraft.evaluation.stats import mean_interval, paired
from redraft.evaluation.verdicts import points
from redraft.jobs.align import ALIGNED, UNTUNED
from redraft.jobs.evaluate import job
from redraft.models.metered import MeteredLM

MODEL = "local:HuggingFaceTB/SmolLM3-3B"
RESULTS = Path(__file__).parent / "results" / "llmbar"
TASK = Task("llmbar", "Follow the instruction.", ["instruction"])
PEER = "MLflow's judge.align, with GEPA"
# The least lead over each other judge.
TARGETS = {UNTUNED: 0.10, PEER: 0.0}

Result = dict[str, Any]


def ours(folder: Path, model: MeteredLM, options: argparse.Namespace) -> Result:
    with progress("calls") as show:
        budget = Budget(max_calls=options.max_calls)
        aligned = redraft.align(TASK, folder, model, budget=budget, threads=options.threads, on_progress=show)
    found = {"chosen": aligned.chosen, "dev": aligned.dev, "notes": aligned.notes}
    return found | {"usage": aligned.usage.model_dump(), "test": aligned.test}


def mlflow_align(folder: Path, model: MeteredLM, options: argparse.Namespace) -> Result:
    """It learns from the train and dev pairs, each as a good text and a bad one."""
    from mlflow_judge import aligned_verdicts  # MLflow takes a while to import.

    ratings = read_ratings(TASK.definition, folder)
    texts = sum(map(len, ratings.test))
    search_calls = options.max_calls and options.max_calls - 2 * texts
    with job([model], None, options.threads) as meter:
        verdicts = aligned_verdicts(TASK, ratings, model, meter, search_calls)
    silent = sum(verdict is None for pair in verdicts for verdict in pair)
    notes = [f"{PEER} gave no verdict on {silent} test texts, whose pairs count as ties."] * bool(silent)
    return {
        "notes": notes,
        "usage": meter.usage.model_dump(),
        "test": {PEER: agreements("pairs", ratings.test, verdicts, 0)},
    }


ARMS = {"ours": ours, "mlflow": mlflow_align}


def run(arm: str, options: argparse.Namespace) -> None:
    path, setup = options.out / f"{arm}.json", {"model": options.model, "max_calls": options.max_calls}
    if path.exists():
        stored = json.loads(path.read_text("utf-8"))
        if any(stored[key] != value for key, value in setup.items()):
            raise InputError(f"{path} is of {stored['model']} with a cap of {stored['max_calls']}. Name another --out.")
        return
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=Path(__file__).parent, capture_output=True, text=True, check=False).stdout
    # GEPA prints, and standard output is for the table.
    with redirect_stdout(sys.stderr):
        result = ARMS[arm](
            options.datasets / "llmbar", redraft.connect(options.model, api_base=options.api_base), options
        )
    options.out.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps({"format": 1, **setup, "commit": commit.strip(), **result}) + "\n")


def table(folder: Path) -> str:
    results = {arm: json.loads(path.read_text("utf-8")) for arm in ARMS if (path := folder / f"{arm}.json").exists()}
    if "ours" not in results:
        return "Not measured: run the arm `ours`."
    test = {name: each for result in results.values() for name, each in result["test"].items()}
    lines = ["| Judge | Pairs | Agreement | Aligned over this | Target |", "|---|---|---|---|---|"]
    for name, each in test.items():
        (low, high), lead = mean_interval(each), paired(test[ALIGNED], each)
        target = ""
        if name in TARGETS:
            target = f"{100 * TARGETS[name]:+.0f}: {'met' if round(lead.mean, 9) >= TARGETS[name] else 'missed'}"
        agreement = f"{100 * fmean(each):.1f} [{100 * low:.1f}, {100 * high:.1f}]"
        lines.append(f"| {name} | {len(each)} | {agreement} | {'' if name == ALIGNED else points(lead)} | {target} |")
    if PEER not in test:
        lines.append(f"| {PEER} | | | | not measured |")
    lines += ["", f"Chosen on dev: {results['ours']['chosen']}."]
    for arm, result in results.items():
        spent = f"{result['usage']['calls']} calls to {result['model']}, at commit {result['commit']}"
        lines += [f"The arm `{arm}` took {spent}.", *result["notes"]]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, help="the folder of public data; without it, only print the table")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--out", type=Path, default=RESULTS, help="use another for another model or cap")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--api-base")
    parser.add_argument("--max-calls", type=int, help="a cap on ours, test included; the peer then searches as long")
    parser.add_argument("--threads", type=int, default=8, help="calls in flight")
    options = parser.parse_args()
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # It warns of each reply that runs past its verdict.
    try:
        for arm in options.arms if options.datasets else ():
            run(arm, options)
    except RedraftError as error:
        sys.exit(str(error))
    print(table(options.out))


if __name__ == "__main__":
    main()
